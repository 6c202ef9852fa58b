//! Finds the items of a YAML list, even if some of them have syntax errors.

use serde_json::Value;
use serde_saphyr::Spanned;

use super::error::InvalidEntry;

pub(super) struct Item {
    /// Where it begins, counted from 1.
    pub line: usize,
    pub value: Result<Value, InvalidEntry>,
}

pub(super) fn items(text: &str) -> Box<dyn ExactSizeIterator<Item = Item>> {
    let text = text.replace("\r\n", "\n").replace('\r', "\n");
    let error = match parse(&text) {
        Ok(items) => {
            let item = |item: Spanned<Value>| Item { line: item.referenced.line() as usize, value: Ok(item.value) };
            return Box::new(items.into_iter().map(item));
        }
        Err(error) => error,
    };
    let chunks = split(&text);
    if chunks.is_empty() {
        let line = error.location().map_or(1, |location| location.line() as usize);
        let reason = InvalidEntry::NotAList(cause(&error));
        return Box::new(std::iter::once(Item { line, value: Err(reason) }));
    }
    // The valid items that may define anchors, for the later ones that may use them.
    let mut anchors = String::new();
    Box::new(chunks.into_iter().map(move |(line, chunk)| {
        let context = if chunk.contains('*') { anchors.as_str() } else { "" };
        let value = match parse(&format!("{context}{chunk}")) {
            Ok(mut items) => Ok(items.pop().map_or(Value::Null, |item| item.value)),
            Err(error) => Err(InvalidEntry::Syntax(cause(&error))),
        };
        if value.is_ok() && chunk.contains('&') && anchors.len() + chunk.len() <= MAX_ANCHOR_BYTES {
            anchors.push_str(&chunk);
        }
        Item { line, value }
    }))
}

/// Anchors are parsed again for each item that uses one, so their size bounds the work.
const MAX_ANCHOR_BYTES: usize = 8 << 10;

fn parse(text: &str) -> Result<Vec<Spanned<Value>>, Box<serde_saphyr::Error>> {
    // A Service may be called `no` or `007`.
    let options =
        serde_saphyr::options! { strict_booleans: true, leading_zero_numbers_as_strings: true, with_snippet: false };
    let documents: Vec<Option<Vec<_>>> = serde_saphyr::from_multiple_with_options(text, options)?;
    Ok(documents.into_iter().flatten().flatten().collect())
}

/// The parser's message without its position, which counts from the start of a chunk.
fn cause(error: &serde_saphyr::Error) -> String {
    let text = error.to_string();
    text.split(" at line ").next().unwrap_or_default().chars().take(200).collect()
}

/// Splits a block list before each dash at the indentation of the first. Every other line stays with
/// the item above it, so a misindented restriction invalidates its entry instead of being dropped.
fn split(text: &str) -> Vec<(usize, String)> {
    let mut chunks: Vec<(usize, String)> = Vec::new();
    let mut list_indent = None;
    for (index, line) in text.lines().enumerate() {
        let content = line.trim_start_matches(' ');
        let indent = line.len() - content.len();
        let dash = content == "-" || content.starts_with("- ") || content.starts_with("-\t");
        let blank = content.trim().is_empty() || content.starts_with('#') || matches!(line.trim_end(), "---" | "...");
        if dash && *list_indent.get_or_insert(indent) == indent {
            chunks.push((index + 1, String::new()));
        }
        match chunks.last_mut() {
            Some((_, chunk)) => chunk.extend([line, "\n"]),
            None if blank => {}
            // Text that begins with anything else is not a block list.
            None => return Vec::new(),
        }
    }
    chunks
}
