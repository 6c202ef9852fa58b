//! Writes asciicast v2: a line of JSON for the header, and one for each event.

use std::{borrow::Cow, io::Write, time::Duration};

use serde_json::json;
use spokegate_api::recording::RecordingStart;

/// For a session that reports no size in its first seconds.
const DEFAULT_SIZE: (u16, u16) = (80, 24);

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Stream {
    Stdin,
    Stdout,
    Stderr,
}

/// The events that are in no part yet.
#[derive(Default)]
pub struct Cast {
    lines: Vec<u8>,
    /// For each stream, the first bytes of a character whose others have yet to come.
    partial: [Vec<u8>; 3],
    first_size: Option<(u16, u16)>,
}

impl Cast {
    /// Bytes that are not UTF-8 become U+FFFD.
    pub fn text(&mut self, at: Duration, stream: Stream, bytes: &[u8]) {
        let partial = std::mem::take(&mut self.partial[stream as usize]);
        let bytes = if partial.is_empty() { Cow::from(bytes) } else { [&partial, bytes].concat().into() };
        let (whole, partial) = bytes.split_at(bytes.len() - partial_length(&bytes));
        self.partial[stream as usize] = partial.into();
        // This check is several times as fast as the lossy conversion.
        let text = std::str::from_utf8(whole).map_or_else(|_| String::from_utf8_lossy(whole), Cow::from);
        self.event(at, code(stream), &text);
    }

    pub fn resize(&mut self, at: Duration, width: u16, height: u16) {
        self.first_size.get_or_insert((width, height));
        self.event(at, "r", &format!("{width}x{height}"));
    }

    pub fn marker(&mut self, at: Duration, label: &str) {
        self.event(at, "m", label);
    }

    /// Writes the characters that the end of the session has cut short.
    pub fn finish(&mut self, at: Duration) {
        for stream in [Stream::Stdin, Stream::Stdout, Stream::Stderr] {
            let partial = std::mem::take(&mut self.partial[stream as usize]);
            self.event(at, code(stream), &String::from_utf8_lossy(&partial));
        }
    }

    pub fn buffered(&self) -> usize {
        self.lines.len()
    }

    pub fn take(&mut self) -> Vec<u8> {
        std::mem::take(&mut self.lines)
    }

    pub fn first_size(&self) -> (u16, u16) {
        self.first_size.unwrap_or(DEFAULT_SIZE)
    }

    fn event(&mut self, at: Duration, code: &str, text: &str) {
        if text.is_empty() {
            return;
        }
        // Writing to a `Vec` cannot fail.
        let _ = write!(self.lines, "[{}.{:06},\"{code}\",", at.as_secs(), at.subsec_micros());
        let _ = serde_json::to_writer(&mut self.lines, text);
        self.lines.extend(b"]\n");
    }
}

fn code(stream: Stream) -> &'static str {
    if stream == Stream::Stdin { "i" } else { "o" }
}

/// How many of the last bytes may still become a character.
fn partial_length(bytes: &[u8]) -> usize {
    let is_partial = |length: &usize| {
        std::str::from_utf8(&bytes[bytes.len() - length..])
            .is_err_and(|it| it.valid_up_to() == 0 && it.error_len().is_none())
    };
    (1..=bytes.len().min(3)).find(is_partial).unwrap_or(0)
}

/// The first line of a recording.
pub fn header(start: &RecordingStart, (width, height): (u16, u16)) -> Vec<u8> {
    let RecordingStart { subresource, cluster, namespace, pod, .. } = start;
    let mut header = json!({
        "version": 2,
        "width": width,
        "height": height,
        "timestamp": start.time.unix_timestamp(),
        "title": format!("{subresource} {cluster}/{namespace}/{pod}"),
    });
    if !start.command.is_empty() {
        header["command"] = start.command.join(" ").into();
    }
    format!("{header}\n").into()
}

#[cfg(test)]
mod tests {
    use proptest::{collection::vec, prelude::*, test_runner::RngSeed};

    use super::*;

    fn bytes() -> impl Strategy<Value = Vec<u8>> {
        let piece = prop_oneof![any::<char>().prop_map(|c| c.to_string().into_bytes()), vec(any::<u8>(), 0..3)];
        vec(piece, 0..20).prop_map(|pieces| pieces.concat())
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(7), failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn each_stream_has_the_same_text_wherever_it_is_split(input in bytes(), output in bytes(), size in 1..6usize) {
            let (mut cast, at) = (Cast::default(), Duration::from_millis(1500));
            let (mut inputs, mut outputs) = (input.chunks(size), output.chunks(size));
            for _ in 0..input.len().max(output.len()) {
                cast.text(at, Stream::Stdin, inputs.next().unwrap_or_default());
                cast.text(at, Stream::Stdout, outputs.next().unwrap_or_default());
            }
            cast.finish(at);
            let lines = String::from_utf8(cast.take()).unwrap();
            let events: Vec<(f64, String, String)> = lines.lines().map(|it| serde_json::from_str(it).unwrap()).collect();
            let text = |code| events.iter().filter(|it| it.0 == 1.5 && it.1 == code).map(|it| &*it.2).collect::<String>();
            prop_assert_eq!(text("i"), String::from_utf8_lossy(&input));
            prop_assert_eq!(text("o"), String::from_utf8_lossy(&output));
        }
    }
}
