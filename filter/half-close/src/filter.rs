//! The callbacks of the network filters, and the connection that they act on.

/// The callbacks of one downstream connection. Envoy may call one from within another, so state is in cells.
pub trait Filter {
    fn on_new_connection(&self, _: &dyn Connection) {}
    fn on_read(&self, connection: &dyn Connection, end: bool) -> Status;
    fn on_write(&self, connection: &dyn Connection, end: bool) -> Status;
    fn on_tick(&self, connection: &dyn Connection);
}

/// Envoy's `FilterStatus`.
#[derive(Debug, PartialEq)]
#[repr(u32)]
pub enum Status {
    Continue = 0,
    StopIteration = 1,
}

/// The state of this connection's framed stream, as the wasm filter set it in filter state.
#[derive(Clone, Copy, PartialEq)]
pub enum HttpStream {
    Open,
    Ended,
}

/// The first bytes of a buffer, padded with zeros.
pub type Start = [u8; 13];

pub fn start_of<'a>(bytes: impl IntoIterator<Item = &'a u8>) -> Start {
    let mut bytes = bytes.into_iter().copied();
    std::array::from_fn(|_| bytes.next().unwrap_or_default())
}

pub trait Connection {
    /// Of the buffer of the running `on_read`.
    fn peek_read(&self) -> Start;
    /// Of the buffer of the running `on_write`.
    fn peek_write(&self) -> Start;
    /// Empties the buffer of the running `on_read`.
    fn take_read(&self) -> Vec<u8>;
    /// Empties the buffer of the running `on_write`.
    fn take_write(&self) -> Vec<u8>;
    /// Passes data to the next read filter.
    fn inject_read(&self, data: &[u8], end: bool);
    /// Passes data to the socket.
    fn inject_write(&self, data: &[u8], end: bool);
    fn http_stream(&self) -> Option<HttpStream>;
    /// False while backpressure keeps Envoy from reading.
    fn is_reading(&self) -> bool;
    fn set_half_close(&self, enabled: bool);
    /// From now on only `close` closes the connection, which reads no more.
    fn disable_close(&self);
    /// Whether the socket has taken all that was written. Reads get slow from the first call on.
    fn is_flushed(&self) -> bool;
    /// Closes at once.
    fn close(&self);
    /// Has `on_tick` called each second from now on.
    fn start_timer(&self);
}
