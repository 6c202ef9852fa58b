//! Human-readable output: colour and progress on a terminal, plain text elsewhere.

use std::{
    io::{self, IsTerminal, Read, Write},
    path::Path,
    pin::pin,
    time::{Duration, Instant},
};

use spokegate_types::terminal_controls::{blank, escape_in_json};

const ERASE_LINE: &str = "\r\x1b[K";

#[derive(Clone, Copy)]
pub enum Colour {
    Red = 31,
    Green = 32,
    Yellow = 33,
}

impl Colour {
    /// For standard output.
    pub fn paint(self, text: &str) -> String {
        let enabled = std::env::var_os("NO_COLOR").is_none_or(|value| value.is_empty());
        if enabled && supports_ansi(&io::stdout()) { format!("\x1b[{}m{text}\x1b[0m", self as u8) } else { text.into() }
    }
}

/// Whether `stream` understands escape sequences.
pub fn supports_ansi(stream: &impl IsTerminal) -> bool {
    stream.is_terminal() && std::env::var_os("TERM").is_none_or(|term| term != "dumb")
}

/// Replaces control characters, so that untrusted text cannot inject escape sequences or lines, or reorder a line.
pub fn sanitize(text: &str) -> String {
    blank(text, usize::MAX)
}

/// One line of JSON, in which all that [`sanitize`] would replace is escaped. serde escapes only the C0 controls.
pub fn json_line(value: &serde_json::Value) -> String {
    escape_json(&value.to_string()) + "\n"
}

/// The same for text that is valid JSON. A raw tab or line break can only be white space between its tokens.
pub fn escape_json(json: &str) -> String {
    escape_in_json(&json.replace(['\t', '\n', '\r'], ""))
}

/// Sanitizes each cell, and pads it to the width of its column.
pub fn align<const N: usize>(rows: &[[String; N]]) -> Vec<[String; N]> {
    let widths: [usize; N] = std::array::from_fn(|i| rows.iter().map(|row| row[i].chars().count()).max().unwrap_or(0));
    let pad = |cell: &str, width: usize| sanitize(cell) + &" ".repeat(width - cell.chars().count());
    rows.iter().map(|row| std::array::from_fn(|i| pad(&row[i], widths[i]))).collect()
}

/// Formats in the largest unit that gives a value of at least 2.
pub fn format_age(seconds: i64) -> String {
    let units = [(86_400, 'd'), (3_600, 'h'), (60, 'm')];
    let (length, unit) = units.into_iter().find(|(length, _)| seconds >= 2 * length).unwrap_or((1, 's'));
    format!("{}{unit}", seconds.max(0) / length)
}

/// Reads a file argument, where `-` is standard input.
pub fn read_input(path: &Path) -> io::Result<Vec<u8>> {
    if path.as_os_str() != "-" {
        return std::fs::read(path);
    }
    let mut bytes = Vec::new();
    io::stdin().read_to_end(&mut bytes).map(|_| bytes)
}

/// Writes to standard output. Exits with 0 on a broken pipe, as with `| head`.
pub fn print(text: &str) -> io::Result<()> {
    if !write_stdout(text)? {
        std::process::exit(0);
    }
    Ok(())
}

/// As [`print`], for a credential: if standard output is a file, only its owner can read it.
pub fn print_secret(text: &str) -> io::Result<()> {
    crate::private_file::restrict_stdout()?;
    print(text)
}

/// As [`print`], but continues on a broken pipe, for commands whose exit code is not yet known.
pub fn print_ignoring_epipe(text: &str) -> io::Result<()> {
    write_stdout(text).map(drop)
}

/// Returns false on a broken pipe.
fn write_stdout(text: &str) -> io::Result<bool> {
    let mut stdout = io::stdout().lock();
    match stdout.write_all(text.as_bytes()).and_then(|()| stdout.flush()) {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(false),
        outcome => outcome.map(|()| true),
    }
}

/// Shows `label` on standard error once `work` has taken a second.
pub async fn progress<T>(label: &str, work: impl Future<Output = T>) -> T {
    let (mut work, started, ansi) = (pin!(work), Instant::now(), supports_ansi(&io::stderr()));
    let mut shown = false;
    loop {
        let outcome = tokio::time::timeout(Duration::from_secs(1), &mut work).await;
        match (outcome, ansi) {
            (Ok(value), _) => {
                eprint!("{}", if shown && ansi { ERASE_LINE } else { "" });
                return value;
            }
            (Err(_), true) => eprint!("{ERASE_LINE}{label}... {} s", started.elapsed().as_secs()),
            (Err(_), false) if !shown => eprintln!("{label}..."),
            (Err(_), false) => {}
        }
        shown = true;
    }
}
