//! Finds the name that a field selector requires, which the API server authorizes and audits as the request's name.

/// `None` if the selector is malformed, or does not require a name that could be a path segment.
pub(crate) fn required_name(selector: &str) -> Option<String> {
    let mut is_escaped = false;
    let is_separator = |c| {
        let is_separator = c == ',' && !is_escaped;
        is_escaped = c == '\\' && !is_escaped;
        is_separator
    };
    let mut terms: Vec<&str> = selector.split(is_separator).filter(|term| !term.is_empty()).collect();
    // Of two names, the API server takes the first in this order.
    terms.sort_unstable();
    let mut name = None;
    for term in terms {
        let (field, value) = term.split_once('=')?;
        let value = if field.ends_with('!') { value } else { value.strip_prefix('=').unwrap_or(value) };
        let value = unescape(value)?;
        if field == "metadata.name" {
            name.get_or_insert(value);
        }
    }
    name.filter(|name| name != "." && name != ".." && !name.contains(['/', '%']))
}

fn unescape(value: &str) -> Option<String> {
    let (mut plain, mut chars) = (String::new(), value.chars());
    while let Some(c) = chars.next() {
        plain.push(match c {
            '\\' => chars.next().filter(|escaped| matches!(escaped, '\\' | ',' | '='))?,
            '=' => return None,
            c => c,
        });
    }
    Some(plain)
}
