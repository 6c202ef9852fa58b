//! The entry points of `tests/fuzz`. The first byte of an input says how the rest is split, and which side sent it.

use std::{collections::BTreeMap, time::Duration};

use spokegate_types::recording::{Channel, Encoding};

use super::{
    decode::{Decoder, Notice, Spdy, WebSocket},
    transcript::Transcript,
};

pub fn websocket(input: &[u8]) -> bool {
    let [binary, base64] = [Encoding::Binary, Encoding::Base64]
        .map(|encoding| check(|notice| Decoder::WebSocket(WebSocket::new(encoding, notice)), input));
    binary || base64
}

pub fn spdy(input: &[u8]) -> bool {
    check(|notice| Decoder::Spdy(Spdy::new(notice)), input)
}

/// The channels' bytes do not depend on where the input is split, and every event is one line of JSON.
fn check(decoder: impl Fn(Option<Notice>) -> Decoder, input: &[u8]) -> bool {
    let Some((&choice, bytes)) = input.split_first() else { return false };
    let decode = |size: usize| {
        let mut decoder = decoder(Some(Notice { channel: Channel::Stdout, line: "notice".into() }));
        let (mut channels, mut transcript) = (BTreeMap::<_, Vec<u8>>::new(), Transcript::new(true, true, None));
        let sink = &mut |channel, bytes: &[u8]| {
            transcript.add(Duration::ZERO, channel, bytes);
            channels.entry(channel).or_default().extend(bytes);
        };
        if choice & 0x80 == 0 {
            bytes.chunks(size).try_for_each(|chunk| decoder.client(chunk, sink)).ok()?;
        } else {
            bytes.chunks(size).try_for_each(|chunk| decoder.server(chunk, sink).map(drop)).ok()?;
        }
        let lines = String::from_utf8(transcript.cast.take()).expect("a recording is UTF-8");
        assert!(lines.lines().all(|line| serde_json::from_str::<(f64, String, String)>(line).is_ok()), "{lines}");
        channels.retain(|_, bytes| !bytes.is_empty());
        Some(channels)
    };
    let whole = decode(usize::MAX);
    assert_eq!(whole, decode(usize::from(choice & 0x7f) + 1));
    whole.is_some_and(|channels| !channels.is_empty())
}
