//! Output for people: colour and progress on a terminal, and plain text anywhere else.

use std::{
    io::{self, IsTerminal, Write},
    pin::pin,
    time::{Duration, Instant},
};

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
        let wanted = std::env::var_os("NO_COLOR").is_none_or(|value| value.is_empty());
        if wanted && is_screen(&io::stdout()) { format!("\x1b[{}m{text}\x1b[0m", self as u8) } else { text.into() }
    }
}

/// Whether `stream` understands escape sequences.
pub fn is_screen(stream: &impl IsTerminal) -> bool {
    stream.is_terminal() && std::env::var_os("TERM").is_none_or(|term| term != "dumb")
}

/// Text from a cluster must not steer the terminal, or forge a line of ours.
pub fn printable(text: &str) -> String {
    text.chars().map(|c| if c.is_control() { ' ' } else { c }).collect()
}

/// In the largest unit of which there are two or more.
pub fn span(seconds: i64) -> String {
    let units = [(86_400, 'd'), (3_600, 'h'), (60, 'm')];
    let (length, unit) = units.into_iter().find(|(length, _)| seconds >= 2 * length).unwrap_or((1, 's'));
    format!("{}{unit}", seconds.max(0) / length)
}

/// Writes to standard output. A reader that has had enough, as `head` does, ends the program quietly.
pub fn print(text: &str) -> io::Result<()> {
    if !is_read(text)? {
        std::process::exit(0);
    }
    Ok(())
}

/// As [`print`], for a credential: if standard output is a file, only its owner can read it.
pub fn print_secret(text: &str) -> io::Result<()> {
    crate::private_file::restrict_stdout()?;
    print(text)
}

/// For a command whose exit code is still to come: it goes on when its reader has gone.
pub fn narrate(text: &str) -> io::Result<()> {
    is_read(text).map(drop)
}

fn is_read(text: &str) -> io::Result<bool> {
    let mut stdout = io::stdout().lock();
    match stdout.write_all(text.as_bytes()).and_then(|()| stdout.flush()) {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(false),
        outcome => outcome.map(|()| true),
    }
}

/// Says on standard error what is being waited for, once the wait is long enough to notice.
pub async fn progress<T>(label: &str, work: impl Future<Output = T>) -> T {
    let (mut work, started, screen) = (pin!(work), Instant::now(), is_screen(&io::stderr()));
    let mut shown = false;
    loop {
        let outcome = tokio::time::timeout(Duration::from_secs(1), &mut work).await;
        match (outcome, screen) {
            (Ok(value), _) => {
                eprint!("{}", if shown && screen { ERASE_LINE } else { "" });
                return value;
            }
            (Err(_), true) => eprint!("{ERASE_LINE}{label}... {} s", started.elapsed().as_secs()),
            (Err(_), false) if !shown => eprintln!("{label}..."),
            (Err(_), false) => {}
        }
        shown = true;
    }
}
