//! Compiles a pattern of `matches` with the meaning that it has in RE2.
//!
//! In the `regex` crate, `\w` and its like match beyond ASCII, and a class has set operators. A rule such as
//! `claims.sub.matches('^\\w+$')` would then let in names that the API server refuses.

use regex::Regex;

pub fn compile(pattern: &str) -> Result<Regex, regex::Error> {
    Regex::new(&translate(pattern))
}

fn translate(pattern: &str) -> String {
    let (mut translated, mut rest) = (String::new(), pattern.chars());
    // Where the members of the open class begin. A `]` there is a member.
    let mut class_start: Option<usize> = None;
    while let Some(next) = rest.next() {
        match (next, class_start) {
            ('\\', _) => match rest.next() {
                Some('d') => translated.push_str("[0-9]"),
                Some('D') => translated.push_str("[^0-9]"),
                Some('w') => translated.push_str("[0-9A-Za-z_]"),
                Some('W') => translated.push_str("[^0-9A-Za-z_]"),
                Some('s') => translated.push_str(r"[\t\n\f\r ]"),
                Some('S') => translated.push_str(r"[^\t\n\f\r ]"),
                Some('b') => translated.push_str(r"(?-u:\b)"),
                Some('B') => translated.push_str(r"(?-u:\B)"),
                Some(literal @ ('<' | '>')) => translated.push(literal),
                other => translated.extend(['\\'].into_iter().chain(other)),
            },
            ('[', None) => {
                translated.push('[');
                if rest.as_str().starts_with('^') {
                    translated.extend(rest.next());
                }
                class_start = Some(translated.len());
            }
            ('[', Some(_)) if rest.as_str().starts_with(':') && rest.as_str().contains(":]") => {
                translated.push('[');
                translated.extend(rest.by_ref().take_while(|&c| c != ']').chain([']']));
            }
            (']', Some(start)) if translated.len() > start => {
                translated.push(']');
                class_start = None;
            }
            ('[' | ']' | '&' | '~', Some(_)) => translated.extend(['\\', next]),
            // Of `--`, one is a range's end or start, and never a difference of sets.
            ('-', Some(_)) if rest.as_str().starts_with('-') => {
                rest.next();
                let is_first = class_start == Some(translated.len());
                translated.push_str(if is_first { r"\--" } else { r"-\-" });
            }
            _ => translated.push(next),
        }
    }
    translated
}
