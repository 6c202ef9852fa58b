//! The envelope of every stored format and control message: a JSON object with a `version`.
//!
//! Unknown fields are ignored. An incompatible change increments the version.

use encoding_rs::UTF_8;
use serde::{Deserialize, Serialize, de::DeserializeOwned};

const VERSION: u32 = 1;

/// Never quotes the input, which may contain a private key.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum FormatError {
    #[error("it is damaged near line {line}, column {column}")]
    Malformed { line: usize, column: usize },
    #[error("it is in format {0}, and this release reads format {VERSION}; upgrade it")]
    Version(u32),
}

pub fn write<T: Serialize>(value: &T) -> Vec<u8> {
    #[derive(Serialize)]
    struct Envelope<'a, T> {
        version: u32,
        #[serde(flatten)]
        value: &'a T,
    }
    serde_json::to_vec(&Envelope { version: VERSION, value }).expect("our formats are structs with string keys")
}

pub fn read<T: DeserializeOwned>(bytes: &[u8]) -> Result<T, FormatError> {
    #[derive(Deserialize)]
    struct Envelope {
        version: u32,
    }
    let malformed = |error: serde_json::Error| FormatError::Malformed { line: error.line(), column: error.column() };
    let (text, _, had_errors) = UTF_8.decode(bytes);
    // A replacement character would hide invalid bytes from the parser.
    let bytes = if had_errors { bytes } else { text.as_bytes() };
    match serde_json::from_slice::<Envelope>(bytes).map_err(malformed)?.version {
        VERSION => serde_json::from_slice(bytes).map_err(malformed),
        other => Err(FormatError::Version(other)),
    }
}
