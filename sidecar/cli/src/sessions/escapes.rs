//! Keeps a recording's output from driving the terminal that shows it.
//!
//! Only sequences that draw pass, by a list, and each is written whole once it is complete. So none passes that makes a
//! terminal answer, which would be typed into the reader's shell, or that sets its clipboard, title, keys or mouse.

use spokegate_types::terminal_controls::is_control;

/// Longer parameters are none that a program sends.
const MAX_PARAMETER_BYTES: usize = 64;
/// What follows is shown as text, so that a string with no end hides little.
const MAX_STRING_CHARS: usize = 1024;
/// Wrapping, and the cursor's visibility.
const DRAWING_MODES: [&str; 2] = ["7", "25"];
const ALTERNATE_SCREENS: [&str; 3] = ["47", "1047", "1049"];

#[derive(Clone, Copy, PartialEq)]
pub enum Keep {
    /// Colours and movements of the cursor too.
    Drawing,
    /// No sequence, and nothing that overwrites what was printed. A control string could hide a file, so its text stays.
    Text,
}

enum State {
    Ground,
    /// With its intermediate bytes.
    Escape(String),
    /// With its parameters and intermediate bytes.
    Csi(String),
    /// OSC, DCS, SOS, PM or APC, with its length.
    ControlString(usize),
}

pub struct EscapeFilter {
    keep: Keep,
    state: State,
    is_on_alternate_screen: bool,
    is_at_line_start: bool,
    /// For [`Keep::Text`]: a carriage return, which becomes a new line if text follows.
    has_returned: bool,
}

impl EscapeFilter {
    pub fn new(keep: Keep) -> Self {
        Self { keep, state: State::Ground, is_on_alternate_screen: false, is_at_line_start: true, has_returned: false }
    }

    /// A sequence may be split between calls.
    pub fn apply(&mut self, output: &str) -> String {
        let mut safe = String::with_capacity(output.len());
        for c in output.chars() {
            let state = std::mem::replace(&mut self.state, State::Ground);
            self.state = self.next_state(state, c, &mut safe);
        }
        safe
    }

    /// Undoes all that may have passed.
    pub fn reset(&self) -> String {
        let screen = if self.is_on_alternate_screen { "\x1b[?1049l" } else { "" };
        let line = if self.is_at_line_start { "" } else { "\n" };
        format!("{screen}\x1b7\x1b[r\x1b8\x1b[0m\x1b(B\x1b[4l\x1b[?7h\x1b[?25h{line}")
    }

    fn next_state(&mut self, state: State, c: char, safe: &mut String) -> State {
        match (state, c) {
            (_, '\x1b') => return State::Escape(String::new()),
            (State::ControlString(length), _) if length < MAX_STRING_CHARS && !c.is_control() => {
                if self.keep == Keep::Text {
                    self.text(c, safe);
                }
                return State::ControlString(length + 1);
            }
            (State::Escape(before), '[') if before.is_empty() => return State::Csi(before),
            (State::Escape(before), ']' | 'P' | 'X' | '^' | '_') if before.is_empty() => {
                return State::ControlString(0);
            }
            (State::Escape(before), ' '..='/') if before.len() < 2 => return State::Escape(format!("{before}{c}")),
            (State::Csi(mut before), ' '..='?') if before.len() < MAX_PARAMETER_BYTES => {
                before.push(c);
                return State::Csi(before);
            }
            (State::Escape(_), '0'..='~') | (State::Csi(_), '@'..='~') if self.keep == Keep::Text => {}
            (State::Escape(before), '0'..='~') => {
                // Saving the cursor, moving it by a line, and the characters for boxes.
                if matches!((before.as_str(), c), ("", '7' | '8' | 'D' | 'E' | 'M') | ("(", '0' | 'B')) {
                    safe.push_str(&format!("\x1b{before}{c}"));
                }
            }
            (State::Csi(parameters), '@'..='~') => self.csi(&parameters, c, safe),
            _ => self.text(c, safe),
        }
        State::Ground
    }

    fn text(&mut self, c: char, safe: &mut String) {
        match (c, self.keep) {
            ('\r', Keep::Text) => self.has_returned = !self.is_at_line_start,
            ('\r' | '\x08', Keep::Drawing) => safe.push(c),
            _ if is_control(c) && c != '\n' && c != '\t' => {}
            _ => {
                safe.extend((std::mem::take(&mut self.has_returned) && c != '\n').then_some('\n'));
                safe.push(c);
                self.is_at_line_start = c == '\n';
            }
        }
    }

    fn csi(&mut self, parameters: &str, last: char, safe: &mut String) {
        if let (Some(modes), 'h' | 'l') = (parameters.strip_prefix('?'), last) {
            for mode in modes.split(';') {
                if ALTERNATE_SCREENS.contains(&mode) {
                    self.is_on_alternate_screen = last == 'h';
                } else if !DRAWING_MODES.contains(&mode) {
                    continue;
                }
                safe.push_str(&format!("\x1b[?{mode}{last}"));
            }
            return;
        }
        // A count of millions keeps some terminals busy for minutes.
        let numbers = || parameters.split([';', ':']);
        let is_numeric = numbers().all(|number| number.len() <= 4 && number.bytes().all(|b| b.is_ascii_digit()));
        let draws = match last {
            'm' => true,
            'H' | 'f' | 'r' => numbers().count() <= 2,
            // With more parameters, `T` starts tracking the mouse.
            '@' | 'A'..='G' | 'I' | 'K'..='M' | 'P' | 'S' | 'T' | 'X' | 'Z' | '`' | 'a' | 'b' | 'd' | 'e' => {
                numbers().count() == 1
            }
            // 3 would erase the reader's scrollback.
            'J' => matches!(parameters, "" | "0" | "1" | "2"),
            's' | 'u' => parameters.is_empty(),
            'h' | 'l' => parameters == "4",
            _ => false,
        };
        if is_numeric && draws {
            safe.push_str(&format!("\x1b[{parameters}{last}"));
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::{collection::vec, prelude::*, sample::select};
    use spokegate_api::fixtures::seeded;

    use super::*;

    const DRAWING: &[&str] = &[
        "\x1b[1;31m",
        "\x1b[38:2::1:2:3m",
        "\x1b[2J",
        "\x1b[3;4H",
        "\x1b[K",
        "\x1b[?25l",
        "\x1b(0",
        "\x1bM",
        "\u{e9}",
    ];
    /// The clipboard, the title, a link, queries, the mouse, the keyboard, the window, the printer and a full reset.
    const DRIVING: &[&str] = &[
        "\x1b]52;c;cm0gLXJmCg==\x07",
        "\x1b]52;c;?\x1b\\",
        "\x1b]0;title\x07",
        "\x1b]8;;https://example.com\x1b\\",
        "\x1bP$qm\x1b\\",
        "\x1b_Ga=q\x1b\\",
        "\x1b[6n",
        "\x1b[c",
        "\x1b[>0q",
        "\x1b[?u",
        "\x1b[?4m",
        "\x1b[?25$p",
        "\x1b[21t",
        "\x1bZ",
        "\x05",
        "\x1b[?1000;1004;2004h",
        "\x1b[1;1;1;1;1T",
        "\x1b[>4;2m",
        "\x1b[5i",
        "\x1b[3J",
        "\x1b[99999999b",
        "\x1bc",
        "\x1b%@",
        "\u{9b}",
        "\u{9d}",
        "\u{202e}",
    ];

    fn in_pieces(keep: Keep, text: &str, length: usize) -> String {
        let (mut filter, chars) = (EscapeFilter::new(keep), Vec::from_iter(text.chars()));
        chars.chunks(length).map(|piece| filter.apply(&String::from_iter(piece))).collect()
    }

    #[test]
    fn what_was_overwritten_or_put_into_a_control_string_is_not_hidden() {
        let text = "\x1b[1mrm -rf /\x1b[0m\rls\x08\r\n\r\x1b]0;title\nnext\r\r\n";
        assert_eq!(in_pieces(Keep::Text, text, 3), "rm -rf /\nls\n0;title\nnext\n");
        assert!(in_pieces(Keep::Drawing, &format!("\x1b]{}", "a".repeat(2000)), 7).len() > 900);
    }

    #[test]
    fn the_reset_leaves_the_alternate_screen() {
        let mut filter = EscapeFilter::new(Keep::Drawing);
        assert!(!filter.reset().contains("1049"));
        assert_eq!(filter.apply("\x1b[?1000;1049h"), "\x1b[?1049h");
        assert!(filter.reset().starts_with("\x1b[?1049l"));
    }

    proptest! {
        #![proptest_config(seeded(1024))]

        #[test]
        fn what_draws_passes_and_what_drives_does_not_however_it_is_split(
            pairs in vec((select(DRAWING), select(DRIVING)), 1..8),
            length in 1..20usize,
        ) {
            let mixed: String = pairs.iter().flat_map(|(draws, drives)| [*drives, *draws]).collect();
            let drawing: String = pairs.iter().map(|(draws, _)| *draws).collect();
            prop_assert_eq!(in_pieces(Keep::Drawing, &mixed, length), drawing);
        }

        /// Leaving a sequence out must not join its neighbours into a new one.
        #[test]
        fn no_input_gives_a_sequence_that_is_not_on_the_list(text in "(\x1b|\x1b\\[|[\\]\\[P(?>$;6nctm\\\\\x07\x18\r\u{9b}]){0,24}") {
            let safe = in_pieces(Keep::Drawing, &text, 5);
            for sequence in safe.split('\x1b').skip(1) {
                let after = sequence.strip_prefix('[').map(|rest| rest.trim_start_matches(['6', ';']));
                prop_assert!(after.is_some_and(|after| after.starts_with(['m', 'P'])), "{safe:?}");
            }
            prop_assert!(!safe.contains(['\x07', '\x18', '\u{9b}']), "{safe:?}");
            prop_assert!(!in_pieces(Keep::Text, &text, 5).contains(|c: char| c.is_control() && c != '\n'));
        }
    }
}
