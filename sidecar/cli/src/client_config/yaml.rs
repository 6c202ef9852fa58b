//! Reads YAML or JSON as kubectl does: only the first document, in which the last of two equal keys wins.

use encoding_rs::UTF_8;
use serde_json::Value;
use serde_saphyr::{DuplicateKeyPolicy, Error};

/// No variant quotes the input, which may hold a token.
#[derive(Debug, PartialEq, thiserror::Error)]
pub enum YamlError {
    #[error("it is neither UTF-8, nor UTF-16 with a byte order mark; save it as UTF-8")]
    Encoding,
    #[error("it is not valid YAML or JSON near line {line}, column {column}")]
    Syntax { line: u64, column: u64 },
}

/// Null if there is no document.
pub fn first_document(bytes: &[u8]) -> Result<Value, YamlError> {
    let (text, _, is_malformed) = UTF_8.decode(bytes);
    if is_malformed {
        return Err(YamlError::Encoding);
    }
    let mut text = text.into_owned();
    loop {
        let error = match read(&text) {
            Ok(document) => return Ok(document),
            Err(error) => error,
        };
        text = quote_overflowing_number(&text, &error).ok_or_else(|| {
            let (line, column) = error.location().map_or((1, 1), |at| (at.line(), at.column()));
            YamlError::Syntax { line, column }
        })?;
    }
}

fn read(text: &str) -> Result<Value, Box<Error>> {
    let options = serde_saphyr::options! {
        // The default budget is too small for thousands of contexts. Its limit on depth stays.
        budget: serde_saphyr::budget! { max_events: usize::MAX, max_nodes: usize::MAX, enforce_alias_anchor_ratio: false },
        duplicate_keys: DuplicateKeyPolicy::LastWins,
        bom_inside_document_as_content: true,
    };
    let mut bytes = text.as_bytes();
    let first = serde_saphyr::read_with_options(&mut bytes, options).next();
    first.unwrap_or(Ok(Value::Null)).map_err(Box::new)
}

/// To kubectl a commit id such as `12e4567` is a string, so it writes one without quotes.
fn quote_overflowing_number(text: &str, error: &Error) -> Option<String> {
    let Error::NonFiniteFloat { value, location } = error.without_snippet() else { return None };
    let (start, _) = text.char_indices().nth(location.span().offset().try_into().ok()?)?;
    let (before, rest) = text.split_at(start);
    let after = rest.strip_prefix(value.as_str()).filter(|_| !before.ends_with(['"', '\'']))?;
    Some(format!("{before}\"{value}\"{after}"))
}
