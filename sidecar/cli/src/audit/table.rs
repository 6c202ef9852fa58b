//! A table that is printed as its rows arrive, and whose cells hold other people's text.

use std::io;

use crate::terminal;

/// So that one cell cannot fill a terminal's line, and pass for the next.
const MAX_CELL_CHARS: usize = 80;
/// These many are aligned with each other.
const ROWS_AT_ONCE: usize = 500;

/// One word, or else quoted with escapes: so no text can pass for another column, or drive the terminal.
pub fn cell(text: &str) -> String {
    let is_plain = |c: char| (c.is_ascii_graphic() && c != '"') || (c.is_alphanumeric() && c.escape_debug().len() == 1);
    let (kept, rest) = text.split_at(text.char_indices().nth(MAX_CELL_CHARS).map_or(text.len(), |(end, _)| end));
    let mark = if rest.is_empty() { "" } else { "..." };
    match kept {
        "" => "-".into(),
        _ if kept != "-" && kept.chars().all(is_plain) => format!("{kept}{mark}"),
        _ => format!("{kept:?}{mark}"),
    }
}

pub struct Table<const N: usize> {
    /// Until it is printed, with the first row.
    heading: Option<[&'static str; N]>,
    rows: Vec<[String; N]>,
    widths: [usize; N],
}

impl<const N: usize> Table<N> {
    pub fn new(heading: [&'static str; N]) -> Self {
        Self { heading: Some(heading), rows: Vec::new(), widths: [0; N] }
    }

    pub fn is_empty(&self) -> bool {
        self.heading.is_some()
    }

    /// What is untrusted in `row` has been through [`cell`].
    pub fn push(&mut self, row: [String; N]) -> io::Result<()> {
        self.rows.extend(self.heading.take().map(|heading| heading.map(String::from)));
        self.rows.push(row);
        if self.rows.len() < ROWS_AT_ONCE { Ok(()) } else { self.flush() }
    }

    pub fn flush(&mut self) -> io::Result<()> {
        for (column, width) in self.widths.iter_mut().enumerate() {
            *width = self.rows.iter().map(|row| row[column].chars().count()).fold(*width, usize::max);
        }
        let mut text = String::new();
        for row in self.rows.drain(..) {
            let line: String = row.iter().zip(self.widths).map(|(cell, width)| format!("{cell:width$}   ")).collect();
            text.extend([line.trim_end(), "\n"]);
        }
        terminal::print(&text)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use spokegate_api::fixtures::seeded;

    use super::*;

    #[test]
    fn a_plain_word_stays_as_it_is() {
        let cells = ["oidc:j\u{fc}rgen@example.com", "", "-", "a b", "a\nb\u{1b}[2J"].map(cell);
        assert_eq!(cells, ["oidc:j\u{fc}rgen@example.com", "-", "\"-\"", "\"a b\"", r#""a\nb\u{1b}[2J""#]);
    }

    proptest! {
        #![proptest_config(seeded(512))]

        #[test]
        fn no_text_leaves_its_cell(text in "[a \"\\\\\n\r\t\u{1b}\u{7f}\u{85}\u{9b}\u{a0}\u{200b}\u{2028}\u{202e}\u{2066}]{0,100}") {
            let cell = cell(&text);
            prop_assert!(cell.chars().all(|c| c == ' ' || c.is_ascii_graphic()));
            prop_assert!(!cell.contains(' ') || cell.starts_with('"'));
            prop_assert!(cell.replace("\\\\", "").replace("\\\"", "").matches('"').count() <= 2);
        }
    }
}
