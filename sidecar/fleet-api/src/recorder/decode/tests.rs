//! Both decoders, on frames that are split at any byte.

use std::collections::BTreeMap;

use base64::{Engine, prelude::BASE64_STANDARD};
use flate2::{Compress, Compression, FlushCompress};
use http::{HeaderMap, HeaderName};
use proptest::{collection::vec, prelude::*, sample::select, test_runner::RngSeed};
use spokegate_types::recording::Channel::{self, *};

use super::{Decoder, Notice, output::Undecodable, spdy_headers::DICTIONARY};
use crate::recorder::fuzz;

type Channels = BTreeMap<Channel, Vec<u8>>;
type Messages = Vec<(Channel, Vec<u8>)>;

const STREAMS: [(Channel, &str); 5] =
    [(Error, "error"), (Stdin, "stdin"), (Stdout, "stdout"), (Stderr, "stderr"), (Resize, "resize")];
const SPDY: [(&str, &str); 2] = [("upgrade", "SPDY/3.1"), ("x-stream-protocol-version", "v4.channel.k8s.io")];

fn negotiated(headers: &[(&'static str, &str)]) -> Result<Decoder, Undecodable> {
    let pair = |(name, value): &(&'static str, &str)| (HeaderName::from_static(name), value.parse().unwrap());
    let headers: HeaderMap = headers.iter().map(pair).collect();
    Decoder::negotiated(&headers, Some(Notice { channel: Stderr, line: "notice\n".into() }))
}

fn websocket(subprotocol: &str) -> Decoder {
    negotiated(&[("upgrade", "websocket"), ("sec-websocket-protocol", subprotocol)]).unwrap()
}

fn by_channel(messages: Messages) -> Channels {
    let mut channels = Channels::new();
    messages.into_iter().filter(|it| !it.1.is_empty()).for_each(|it| channels.entry(it.0).or_default().extend(it.1));
    channels
}

fn from_client(decoder: &mut Decoder, bytes: &[u8], size: usize) -> Result<Channels, Undecodable> {
    let mut seen = Vec::new();
    bytes.chunks(size).try_for_each(|chunk| decoder.client(chunk, &mut |it, data| seen.push((it, data.into()))))?;
    Ok(by_channel(seen))
}

/// The channels, and the bytes that the client gets.
fn from_server(decoder: &mut Decoder, bytes: &[u8], size: usize) -> (Channels, Vec<u8>) {
    let (mut seen, mut relayed) = (Vec::new(), Vec::new());
    for chunk in [&[][..]].into_iter().chain(bytes.chunks(size)) {
        let insertion = decoder.server(chunk, &mut |it, data| seen.push((it, data.into()))).unwrap();
        let (at, frame) = insertion.map(|it| (it.at, it.frame)).unwrap_or_default();
        relayed.extend([&chunk[..at], &frame, &chunk[at..]].concat());
    }
    (by_channel(seen), relayed)
}

fn frame(first: u8, mask: Option<[u8; 4]>, payload: &[u8]) -> Vec<u8> {
    let mut frame = match payload.len() {
        length @ ..126 => vec![first, length as u8],
        length @ ..300 => [&[first, 126][..], &(length as u16).to_be_bytes()].concat(),
        length => [&[first, 127][..], &(length as u64).to_be_bytes()].concat(),
    };
    frame[1] |= u8::from(mask.is_some()) << 7;
    frame.extend(mask.iter().flatten());
    frame.extend(payload.iter().zip(mask.unwrap_or_default().iter().cycle()).map(|(byte, key)| byte ^ key));
    frame
}

fn message(is_base64: bool, channel: Channel, data: &[u8]) -> (u8, Vec<u8>) {
    match is_base64 {
        true => (1, format!("{}{}", channel as u8, BASE64_STANDARD.encode(data)).into()),
        false => (2, [&[channel as u8], data].concat()),
    }
}

fn control(kind: u8, body: &[u8]) -> Vec<u8> {
    [&[0x80, 3, 0, kind], &(body.len() as u32).to_be_bytes(), body].concat()
}

fn stream_of(channel: Channel) -> [u8; 4] {
    (STREAMS.iter().position(|it| it.0 == channel).unwrap() as u32 * 2 + 1).to_be_bytes()
}

fn data(channel: Channel, bytes: &[u8]) -> Vec<u8> {
    [&stream_of(channel), &(bytes.len() as u32).to_be_bytes(), bytes].concat()
}

struct Blocks(Compress);

impl Blocks {
    fn new() -> Self {
        let mut zlib = Compress::new(Compression::best(), true);
        // The checksum that every SPDY/3 stream begins with.
        assert_eq!(zlib.set_dictionary(&DICTIONARY).unwrap(), 0xe3c6_a7c2);
        Self(zlib)
    }

    fn next(&mut self, headers: &[(&str, &str)], excess: &[u8]) -> Vec<u8> {
        let strings = headers.iter().flat_map(|(name, value)| [name, value]);
        let strings = strings.flat_map(|text| [&(text.len() as u32).to_be_bytes(), text.as_bytes()].concat());
        let block = [(headers.len() as u32).to_be_bytes().into(), strings.collect::<Vec<u8>>(), excess.into()].concat();
        let mut compressed = Vec::with_capacity(4096);
        self.0.compress_vec(&block, &mut compressed, FlushCompress::Sync).unwrap();
        compressed
    }

    fn syn_stream(&mut self, stream: [u8; 4], headers: &[(&str, &str)], excess: &[u8]) -> Vec<u8> {
        control(1, &[&stream[..], &[0; 6], &self.next(headers, excess)].concat())
    }

    /// With a HEADERS frame after each, which the next block refers back to.
    fn all_streams(&mut self) -> Vec<u8> {
        let open = |(channel, name)| {
            let opening =
                self.syn_stream(stream_of(channel), &[("user-agent", "gzip,deflate"), ("streamtype", name)], &[]);
            [opening, control(8, &[&stream_of(channel)[..], &self.next(&[("streamtype", "error")], &[])].concat())]
                .concat()
        };
        STREAMS.map(open).concat()
    }
}

fn messages(channels: &'static [Channel]) -> impl Strategy<Value = Messages> {
    vec((select(channels), vec(any::<u8>(), 0..400)), 0..6)
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(7), failure_persistence: None, cases: 128, ..ProptestConfig::default() })]

    #[test]
    fn websocket_gives_each_channel_its_bytes_and_the_client_one_more_message(
        subprotocol in "((v[2-5]\\.)?(base64\\.)?channel\\.k8s\\.io)?",
        input in messages(&[Stdin, Resize]),
        output in messages(&[Stdout, Stderr, Error]),
        mask: [u8; 4],
        size in 1..40usize,
    ) {
        let (mut decoder, is_base64) = (websocket(&subprotocol), subprotocol.contains("base64"));
        let sent = input.iter().flat_map(|(channel, data)| {
            let (opcode, payload) = message(is_base64, *channel, data);
            [frame(0x80 | opcode, Some(mask), &payload), frame(0x89, Some(mask), b"\0ping"), frame(0x82, Some(mask), &[255, 0])].concat()
        });
        prop_assert_eq!(from_client(&mut decoder, &sent.collect::<Vec<_>>(), size), Ok(by_channel(input)));

        let in_fragments = |(channel, data): &(Channel, Vec<u8>)| {
            let (opcode, payload) = message(is_base64, *channel, data);
            let (first, second) = payload.split_at(payload.len() / 3);
            [frame(opcode, None, first), frame(0x8a, None, b"\x01pong"), frame(0x80, None, second)].concat()
        };
        let sent: Vec<u8> = output.iter().flat_map(in_fragments).collect();
        let (opcode, notice) = message(is_base64, Stderr, b"notice\n");
        let expected = [frame(0x80 | opcode, None, &notice), sent.clone()].concat();
        prop_assert_eq!(from_server(&mut decoder, &sent, size), (by_channel(output), expected));
    }

    #[test]
    fn spdy_gives_each_channel_its_bytes_and_the_client_one_more_frame(
        input in messages(&[Stdin, Resize]),
        output in messages(&[Stdout, Stderr, Error]),
        size in 1..40usize,
    ) {
        let frames = |messages: &Messages| -> Vec<u8> {
            messages.iter().flat_map(|(channel, bytes)| [data(*channel, bytes), control(6, &[0, 0, 0, 1])].concat()).collect()
        };
        let mut decoder = negotiated(&SPDY).unwrap();
        let settings = control(4, &[0, 0, 0, 1, 0, 0, 0, 7, 0, 1, 0, 0]);
        let sent = [settings, Blocks::new().all_streams(), frames(&input)].concat();
        prop_assert_eq!(from_client(&mut decoder, &sent, size), Ok(by_channel(input)));

        let mut blocks = Blocks::new();
        let replies = STREAMS.map(|(channel, _)| control(2, &[&stream_of(channel)[..], &blocks.next(&[], &[])].concat()));
        let (before, after) = (replies[..4].concat(), [replies[4].clone(), frames(&output)].concat());
        let expected = [&before[..], &data(Stderr, b"notice\n"), &after].concat();
        prop_assert_eq!(from_server(&mut decoder, &[before, after].concat(), size), (by_channel(output), expected));
    }

    #[test]
    fn a_damaged_stream_has_one_reading_wherever_it_is_split(choice: u8, damage in vec(any::<(usize, u8)>(), 1..4)) {
        let damaged = |mut bytes: Vec<u8>| {
            let length = bytes.len();
            damage.iter().for_each(|(at, byte)| bytes[at % length] = *byte);
            [vec![choice], bytes].concat()
        };
        fuzz::spdy(&damaged([Blocks::new().all_streams(), data(Stdin, "größe".as_bytes())].concat()));
        fuzz::websocket(&damaged([frame(0x81, Some([1, 2, 3, 4]), b"0aGk="), frame(0x82, None, b"\x01\xe2\x82")].concat()));
    }
}

#[test]
fn a_clients_fragment_is_input_if_the_rfc_or_the_api_server_reads_it_so() {
    let fragments = |first: &[u8], second: &[u8]| {
        let sent = [frame(0x02, Some([9; 4]), first), frame(0x80, Some([7; 4]), second)].concat();
        let mut decoder = websocket("v5.channel.k8s.io");
        (from_client(&mut decoder, &sent, 1).unwrap().remove(&Stdin), decoder.has_ambiguous_input())
    };
    assert_eq!(fragments(b"\0l", b"s"), (Some(b"ls".into()), true));
    assert_eq!(fragments(b"\x04", b"\0ls"), (Some(b"ls".into()), false));
    assert_eq!(fragments(b"\x04{", b"}"), (None, false));
}

#[test]
fn what_the_api_server_could_read_otherwise_is_undecodable() {
    let stdin = [("streamtype", "stdin")];
    let twice = [Blocks::new().all_streams(), control(1, &[0, 0, 0, 3, 0, 0, 0, 0, 0, 0])].concat();
    let hidden = data(Stdin, b"hidden");
    for sent in [
        control(6, &[&[0, 0, 0, 1], &hidden[..]].concat()),
        control(4, &[&[0, 0, 0, 0], &hidden[..]].concat()),
        control(3, &[0; 4]),
        control(77, &[]),
        control(6, &[0; 20_000]),
        Blocks::new().syn_stream([0, 0, 0, 1], &stdin, &[0; 4]),
        Blocks::new().syn_stream([0, 0, 0, 1], &[("a", &"b".repeat(100_000))], &[]),
        Blocks::new().syn_stream([0x80, 0, 0, 1], &stdin, &[]),
        Blocks::new().syn_stream([0, 0, 0, 1], &[("streamtype", "error"), ("StreamType", "stdout")], &[]),
        Blocks::new().syn_stream([0, 0, 0, 1], &[("streamtype", "stderr\0x")], &[]),
        hidden.clone(),
        twice,
    ] {
        assert!(from_client(&mut negotiated(&SPDY).unwrap(), &sent, 7).is_err(), "{:?}", &sent[..8]);
    }
    for sent in [frame(0xc2, None, b"\0a"), frame(0x83, None, b"\0a"), vec![0x82, 127, 0x80, 0, 0, 0, 0, 0, 0, 1]] {
        assert!(from_client(&mut websocket(""), &sent, 1).is_err(), "{sent:?}");
    }
    let with = |header| negotiated(&[("upgrade", "websocket"), header]).is_ok();
    assert!(!with(("sec-websocket-protocol", "v6.channel.k8s.io")));
    assert!(!with(("sec-websocket-protocol", "SPDY/3.1+portforward.k8s.io")));
    assert!(!with(("sec-websocket-extensions", "permessage-deflate")));
    assert!(with(("sec-websocket-extensions", "")));
}
