//! Parses the PROXY protocol header. The client address is used only for logging.

use std::{io, net::SocketAddr};

use bytes::{Bytes, BytesMut};
use ppp::{v1, v2};
use tokio::io::{AsyncRead, AsyncReadExt};

/// Several times what cloud load balancers send, with all their extensions.
const MAX_HEADER: usize = 4096;
/// Version 2 gives the length of the rest in the last two of these bytes.
const V2_FIXED: usize = 16;

/// The agent's address unless the header withholds it, and the bytes that came after the header.
pub(crate) async fn read(io: &mut (impl AsyncRead + Unpin)) -> io::Result<(Option<SocketAddr>, Bytes)> {
    let mut buffer = BytesMut::with_capacity(256);
    loop {
        if let Some(length) = length(&buffer)?.filter(|length| *length <= buffer.len()) {
            let header = buffer.split_to(length);
            return Ok((source(&header).ok_or_else(|| invalid("its PROXY header is malformed"))?, buffer.freeze()));
        }
        if io.read_buf(&mut buffer).await? == 0 {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
    }
}

fn invalid(text: &str) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, text)
}

/// The length of the header, once enough of it is there to tell.
fn length(buffer: &[u8]) -> io::Result<Option<usize>> {
    let may_start = |prefix: &[u8]| buffer.iter().zip(prefix).all(|(a, b)| a == b);
    let length = if may_start(v2::PROTOCOL_PREFIX) {
        buffer.get(V2_FIXED - 2..V2_FIXED).map(|rest| V2_FIXED + usize::from(u16::from_be_bytes([rest[0], rest[1]])))
    } else if may_start(v1::PROTOCOL_PREFIX.as_bytes()) {
        buffer.iter().position(|byte| *byte == b'\n').map(|end| end + 1)
    } else {
        return Err(invalid("it sent no PROXY header, but proxyServer.proxyProtocol is on"));
    };
    if length.unwrap_or(buffer.len()) > MAX_HEADER { Err(invalid("its PROXY header is too long")) } else { Ok(length) }
}

fn source(header: &[u8]) -> Option<Option<SocketAddr>> {
    Some(if header.starts_with(v2::PROTOCOL_PREFIX) {
        match v2::Header::try_from(header).ok()?.addresses {
            v2::Addresses::IPv4(ip) => Some((ip.source_address, ip.source_port).into()),
            v2::Addresses::IPv6(ip) => Some((ip.source_address, ip.source_port).into()),
            _ => None,
        }
    } else {
        match v1::Header::try_from(header).ok().filter(|parsed| parsed.header.len() == header.len())?.addresses {
            v1::Addresses::Tcp4(ip) => Some((ip.source_address, ip.source_port).into()),
            v1::Addresses::Tcp6(ip) => Some((ip.source_address, ip.source_port).into()),
            v1::Addresses::Unknown => None,
        }
    })
}

#[cfg(test)]
mod tests {
    use futures::executor::block_on;
    use proptest::{collection::vec, prelude::*, sample::Index};

    use super::*;

    const HEADERS: [(&[u8], Option<&str>); 5] = [
        (b"PROXY TCP4 192.0.2.7 192.0.2.1 4000 8091\r\n", Some("192.0.2.7:4000")),
        (b"PROXY TCP6 fd00::7 fd00::1 4000 8091\r\n", Some("[fd00::7]:4000")),
        (b"PROXY UNKNOWN\r\n", None),
        (
            b"\r\n\r\n\0\r\nQUIT\n\x21\x11\0\x10\xc0\0\x02\x07\xc0\0\x02\x01\x0f\xa0\x1f\x9b\x04\0\x01\0",
            Some("192.0.2.7:4000"),
        ),
        (b"\r\n\r\n\0\r\nQUIT\n\x20\0\0\0", None),
    ];

    #[test]
    fn a_missing_or_oversized_header_is_refused_without_waiting_for_more() {
        assert!(length(b"\x16").unwrap_err().to_string().contains("no PROXY header"));
        assert!(length(b"\r\n\r\n\0\r\nQUIT\n\x21\x11\xff\xff").unwrap_err().to_string().contains("too long"));
        assert!(length(&[b"PROXY ", &[b'a'; MAX_HEADER][..]].concat()).is_err());
    }

    proptest! {
        #![proptest_config(crate::proptest_config())]

        #[test]
        fn parses_v1_and_v2_split_at_any_byte(which: Index, payload in vec(any::<u8>(), 0..40), split: Index) {
            let (header, expected) = *which.get(&HEADERS);
            let bytes = [header, &payload].concat();
            let (first, second) = bytes.split_at(split.index(bytes.len()));
            let mut io = first.chain(second);
            let (source, rest) = block_on(read(&mut io)).unwrap();
            let mut rest = rest.to_vec();
            block_on(io.read_to_end(&mut rest)).unwrap();
            prop_assert_eq!(source, expected.map(|text| text.parse().unwrap()));
            prop_assert_eq!(rest, payload);
        }

        #[test]
        fn corrupt_header_is_rejected_or_leaves_a_suffix_of_the_input(which: Index, at: Index, byte: u8) {
            let mut bytes = which.get(&HEADERS).0.to_vec();
            *at.get_mut(&mut bytes) = byte;
            let outcome = block_on(read(&mut bytes.as_slice()));
            prop_assume!(outcome.is_ok());
            let (_, rest) = outcome.unwrap();
            prop_assert!(bytes.ends_with(&rest));
        }
    }
}
