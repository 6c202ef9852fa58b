//! Turns a 1xx response into a bare `100 Continue`. Envoy shows its headers to no HTTP filter, so a cookie or a preload
//! link in it would escape the authorized prefix. The codec writes each head by itself.

use crate::filter::{Connection, Status};

const END_OF_HEAD: &[u8] = b"\r\n\r\n";
const VERSION_BYTES: usize = "HTTP/1.1 ".len();

pub fn on_write(connection: &dyn Connection, end: bool) -> Status {
    match connection.peek_write() {
        [.., b'1', b'0', b'1', b' '] => return Status::Continue,
        [b'H', b'T', b'T', b'P', b'/', b'1', b'.', _, b' ', b'1', _, _, b' '] => {}
        _ => return Status::Continue,
    }
    let mut data = connection.take_write();
    let head = data.windows(END_OF_HEAD.len()).position(|window| window == END_OF_HEAD);
    // A piece of a body could look the same. So the length stays, and with it the framing of the connection.
    if let Some(head) = head.filter(|head| head + END_OF_HEAD.len() == data.len()) {
        let blank = b"100 Continue".iter().chain(std::iter::repeat(&b' '));
        data.iter_mut().take(head).skip(VERSION_BYTES).zip(blank).for_each(|(byte, new)| *byte = *new);
    }
    connection.inject_write(&data, end);
    Status::StopIteration
}
