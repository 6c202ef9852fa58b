//! Reads a URL's query as Go's `net/url` does, so that we and the API server see the same parameters.

use std::borrow::Cow;

use percent_encoding::percent_decode_str;

/// The values of a parameter, in order. `query` is empty or begins with `?`.
pub(crate) fn values<'a>(query: &'a str, name: &'a str) -> impl Iterator<Item = Cow<'a, str>> {
    let pairs = query.get(1..).unwrap_or_default().split('&').map(|pair| pair.split_once('=').unwrap_or((pair, "")));
    pairs.filter(move |(key, _)| decode(key).as_deref() == Some(name)).filter_map(|(_, value)| decode(value))
}

/// The API server uses the first value of a parameter that is not a list.
pub(crate) fn first<'a>(query: &'a str, name: &'a str) -> Option<Cow<'a, str>> {
    values(query, name).next()
}

/// The API server treats all but `0` and `false` as true.
pub(crate) fn is_set(query: &str, flag: &str) -> bool {
    first(query, flag).is_some_and(|value| value != "0" && !value.eq_ignore_ascii_case("false"))
}

/// Go skips a pair that has a semicolon or a malformed escape.
fn decode(text: &str) -> Option<Cow<'_, str>> {
    if !text.bytes().any(|b| matches!(b, b'%' | b'+' | b';')) {
        return Some(text.into());
    }
    let is_valid = !text.contains(';') && has_valid_escapes(text);
    is_valid.then(|| percent_decode_str(&text.replace('+', " ")).decode_utf8_lossy().into_owned().into())
}

/// Whether two hexadecimal digits follow each `%`.
pub(crate) fn has_valid_escapes(text: &str) -> bool {
    text.split('%').skip(1).all(|after| after.get(..2).is_some_and(|hex| hex.bytes().all(|b| b.is_ascii_hexdigit())))
}
