//! Finds where a server's upgraded stream begins.

/// `?` is any digit, and `#` a digit of the status code.
const STATUS: &[u8] = b"HTTP/1.? ###";

/// The parser's state. Envoy's codec reads the response next, and the two must agree on whether it is a 101. So any
/// unusual status line is `Invalid`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Response {
    /// `at` bytes of `STATUS` have passed.
    Status {
        at: usize,
        code: u16,
    },
    /// Within the head of a 1xx.
    Head {
        code: u16,
        at_line_start: bool,
    },
    /// The head of a 101 has passed.
    Switched,
    /// The server has refused the upgrade.
    Refused,
    Invalid,
}

impl Default for Response {
    fn default() -> Self {
        Self::Status { at: 0, code: 0 }
    }
}

impl Response {
    /// Splits `input` into HTTP and the upgraded stream.
    pub fn split<'a>(&mut self, input: &'a [u8]) -> (&'a [u8], &'a [u8]) {
        for (index, &byte) in input.iter().enumerate() {
            *self = match *self {
                Self::Status { at, code } => Self::in_status(at, code, byte),
                Self::Head { code: 101, at_line_start: true } if byte == b'\n' => Self::Switched,
                Self::Head { at_line_start: true, .. } if byte == b'\n' => Self::default(),
                Self::Head { code, at_line_start } => {
                    Self::Head { code, at_line_start: byte == b'\n' || (at_line_start && byte == b'\r') }
                }
                Self::Switched => return input.split_at(index),
                Self::Refused | Self::Invalid => break,
            };
        }
        (input, &[])
    }

    fn in_status(at: usize, code: u16, byte: u8) -> Self {
        match (STATUS.get(at), byte, code) {
            (Some(b'#'), b'0'..=b'9', _) => Self::Status { at: at + 1, code: code * 10 + u16::from(byte - b'0') },
            (Some(b'?'), b'0'..=b'9', _) => Self::Status { at: at + 1, code },
            (Some(b'#' | b'?'), ..) => Self::Invalid,
            (Some(&expected), ..) if expected == byte => Self::Status { at: at + 1, code },
            (None, b' ' | b'\r' | b'\n', 100..200) => Self::Head { code, at_line_start: byte == b'\n' },
            (None, b' ' | b'\r' | b'\n', 200..) => Self::Refused,
            _ => Self::Invalid,
        }
    }
}
