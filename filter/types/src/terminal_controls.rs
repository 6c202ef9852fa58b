//! The characters that a terminal would obey, or that reorder its text.

pub fn is_control(c: char) -> bool {
    c.is_control()
        || matches!(c, '\u{61c}' | '\u{200e}' | '\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// At most `max_chars` of it, with a space for each control.
pub fn blank(text: &str, max_chars: usize) -> String {
    text.chars().take(max_chars).map(|c| if is_control(c) { ' ' } else { c }).collect()
}

/// For JSON with no whitespace between its tokens. It may hold DEL, C1 controls and bidirectional overrides as they are.
pub fn escape_in_json(json: &str) -> String {
    let mut escaped = String::with_capacity(json.len());
    for c in json.chars() {
        if is_control(c) {
            escaped.push_str(&format!("\\u{:04x}", u32::from(c)));
        } else {
            escaped.push(c);
        }
    }
    escaped
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn escapes_and_bidirectional_overrides_become_spaces() {
        assert_eq!(blank("größe\u{1b}[2J\u{202e}a\u{9b}b", 12), "größe [2J a ");
    }
}
