//! Finds the items of a YAML list, even if some of them are not YAML.

use serde_json::Value;
use serde_saphyr::Spanned;

pub(super) struct Item {
    /// Where it begins, counted from 1.
    pub line: usize,
    pub value: Result<Value, String>,
}

pub(super) fn items(text: &str) -> Box<dyn Iterator<Item = Item>> {
    let text = text.replace("\r\n", "\n").replace('\r', "\n");
    let error = match parse(&text) {
        Ok(items) => {
            let item = |item: Spanned<Value>| Item { line: item.referenced.line() as usize, value: Ok(item.value) };
            return Box::new(items.into_iter().map(item));
        }
        Err(error) => error,
    };
    let pieces = split(&text);
    if pieces.is_empty() {
        let line = error.location().map_or(1, |location| location.line() as usize);
        let reason = format!("a key must hold a YAML list, each entry beginning with \"- \": {}", cause(&error));
        return Box::new(std::iter::once(Item { line, value: Err(reason) }));
    }
    // The good items that may define anchors, for the later ones that may use them.
    let mut anchors = String::new();
    Box::new(pieces.into_iter().map(move |(line, piece)| {
        let context = if piece.contains('*') { anchors.as_str() } else { "" };
        let value = match parse(&format!("{context}{piece}")) {
            Ok(mut items) => Ok(items.pop().map_or(Value::Null, |item| item.value)),
            Err(error) => Err(format!("it is not valid YAML: {}", cause(&error))),
        };
        if value.is_ok() && piece.contains('&') && anchors.len() + piece.len() <= MOST_ANCHOR_BYTES {
            anchors.push_str(&piece);
        }
        Item { line, value }
    }))
}

/// They are parsed again for each item that uses one, so their size bounds the work.
const MOST_ANCHOR_BYTES: usize = 8 << 10;

fn parse(text: &str) -> Result<Vec<Spanned<Value>>, Box<serde_saphyr::Error>> {
    // A Service may be called `no` or `007`.
    let options =
        serde_saphyr::options! { strict_booleans: true, leading_zero_numbers_as_strings: true, with_snippet: false };
    let documents: Vec<Option<Vec<_>>> = serde_saphyr::from_multiple_with_options(text, options)?;
    Ok(documents.into_iter().flatten().flatten().collect())
}

/// The parser's words without its position, which counts from the start of a piece.
fn cause(error: &serde_saphyr::Error) -> String {
    let text = error.to_string();
    text.split(" at line ").next().unwrap_or_default().chars().take(200).collect()
}

/// Cuts a block list before each dash at the indentation of the first. Every other line stays with
/// the item above it, so a restriction that slipped out of place spoils its entry instead of vanishing.
fn split(text: &str) -> Vec<(usize, String)> {
    let mut pieces: Vec<(usize, String)> = Vec::new();
    let mut margin = None;
    for (index, line) in text.lines().enumerate() {
        let content = line.trim_start_matches(' ');
        let indent = line.len() - content.len();
        let dash = content == "-" || content.starts_with("- ") || content.starts_with("-\t");
        let blank = content.trim().is_empty() || content.starts_with('#') || matches!(line.trim_end(), "---" | "...");
        if dash && *margin.get_or_insert(indent) == indent {
            pieces.push((index + 1, String::new()));
        }
        match pieces.last_mut() {
            Some((_, piece)) => piece.extend([line, "\n"]),
            None if blank => {}
            // What begins otherwise is no block list, whatever dashes it holds.
            None => return Vec::new(),
        }
    }
    pieces
}
