use std::cell::{Cell, RefCell};

use proptest::{collection::vec, prelude::*, test_runner::RngSeed};
use spokegate_frame::Decoder;

use crate::{
    agent::Agent,
    early_eof::{RESPONSE_TICKS, SILENT_TICKS},
    filter::{Connection, Filter, HttpStream, Start, Status, start_of},
    hub::{Hub, IDLE_TICKS},
    stall::STALL_TICKS,
};

const SWITCH: &[u8] = b"HTTP/1.1 101 Switching Protocols\r\nUpgrade: websocket\r\n\r\n";
const END: &[u8] = &[0; 4];

/// A filter, and what it has done to its connection. Each output is the bytes, and whether they ended.
#[derive(Default)]
struct Mock<F> {
    filter: F,
    input: Cell<Vec<u8>>,
    read: RefCell<(Vec<u8>, bool)>,
    written: RefCell<(Vec<u8>, bool)>,
    http_stream: Cell<Option<HttpStream>>,
    backpressure: Cell<bool>,
    half_close: Cell<bool>,
    close_disabled: Cell<bool>,
    flushed: Cell<bool>,
    closed: Cell<bool>,
    has_timer: Cell<bool>,
}

fn append(output: &RefCell<(Vec<u8>, bool)>, data: &[u8], end: bool) {
    let mut output = output.borrow_mut();
    assert!(!output.1, "data follows the end");
    output.0.extend(data);
    output.1 = end;
}

impl<F> Connection for Mock<F> {
    fn peek_read(&self) -> Start {
        let input = self.input.take();
        let start = start_of(&input);
        self.input.set(input);
        start
    }
    fn peek_write(&self) -> Start {
        self.peek_read()
    }
    fn take_read(&self) -> Vec<u8> {
        self.input.take()
    }
    fn take_write(&self) -> Vec<u8> {
        self.input.take()
    }
    fn inject_read(&self, data: &[u8], end: bool) {
        append(&self.read, data, end);
    }
    fn inject_write(&self, data: &[u8], end: bool) {
        append(&self.written, data, end);
    }
    fn http_stream(&self) -> Option<HttpStream> {
        self.http_stream.get()
    }
    fn is_reading(&self) -> bool {
        !self.backpressure.get()
    }
    fn set_half_close(&self, enabled: bool) {
        self.half_close.set(enabled);
    }
    fn disable_close(&self) {
        self.close_disabled.set(true);
    }
    fn is_flushed(&self) -> bool {
        self.flushed.get()
    }
    fn close(&self) {
        self.closed.set(true);
    }
    fn start_timer(&self) {
        self.has_timer.set(true);
    }
}

impl<F: Filter> Mock<F> {
    fn read(&self, data: &[u8], end: bool) -> Status {
        self.input.set(data.into());
        self.filter.on_read(self, end)
    }

    fn write(&self, data: &[u8], end: bool) -> Status {
        self.input.set(data.into());
        self.filter.on_write(self, end)
    }

    fn wait(&self, ticks: u32) {
        (0..ticks).filter(|_| self.has_timer.get()).for_each(|_| self.filter.on_tick(self));
    }
}

fn upgraded_hub() -> Mock<Hub> {
    let hub = Mock::<Hub>::default();
    hub.http_stream.set(Some(HttpStream::Open));
    assert_eq!(hub.write(SWITCH, false), Status::Continue);
    assert!(hub.half_close.get());
    hub
}

fn upgraded_agent() -> Mock<Agent> {
    let agent = Mock::<Agent>::default();
    agent.write(SWITCH, false);
    agent
}

#[test]
fn a_response_body_that_looks_like_an_upgrade_changes_nothing() {
    let hub = Mock::<Hub>::default();
    for data in [SWITCH, END] {
        assert_eq!((hub.write(data, false), hub.read(data, false)), (Status::Continue, Status::Continue));
        assert_eq!(hub.input.take(), data);
    }
    assert!(!hub.half_close.get() && !hub.has_timer.get());
}

fn new_hub() -> Mock<Hub> {
    let hub = Mock::<Hub>::default();
    hub.filter.on_new_connection(&hub);
    hub.flushed.set(true);
    hub
}

#[test]
fn a_get_outlives_an_eof_until_its_response_is_late_or_silent() {
    for (is_answered, ticks) in [(false, RESPONSE_TICKS), (true, SILENT_TICKS)] {
        let hub = new_hub();
        assert_eq!(
            (hub.read(b"GET / HTTP/1.1\r\n\r\n", false), hub.read(b"", true)),
            (Status::Continue, Status::StopIteration)
        );
        if is_answered {
            hub.wait(RESPONSE_TICKS - 1);
            hub.write(b"HTTP/1.1 200 OK\r\n\r\n", false);
        }
        hub.wait(ticks - 1);
        assert!(hub.half_close.get() && !hub.closed.get());
        hub.wait(1);
        assert!(hub.closed.get());
    }
}

#[test]
fn an_eof_after_a_write_or_a_response_is_a_disconnect() {
    let (posted, answered) = (new_hub(), new_hub());
    assert_eq!(posted.read(b"POST / HTTP/1.1\r\n\r\n", true), Status::StopIteration);
    answered.read(b"GET / HTTP/1.1\r\n\r\n", false);
    answered.write(b"HTTP/1.1 200 OK\r\n\r\n", false);
    assert!(posted.closed.get() && !answered.half_close.get());
}

#[test]
fn an_eof_before_the_101_reaches_the_server() {
    let hub = new_hub();
    hub.read(b"GET / HTTP/1.1\r\n\r\n", true);
    hub.http_stream.set(Some(HttpStream::Open));
    hub.write(SWITCH, false);
    hub.wait(2 * RESPONSE_TICKS);
    assert_eq!((hub.read.take(), hub.closed.get()), ((END.into(), false), false));
}

#[test]
fn only_a_half_closed_stream_has_an_idle_timeout_and_data_resets_it() {
    let (downstream_ended, upstream_ended) = (upgraded_hub(), upgraded_hub());
    downstream_ended.wait(2 * IDLE_TICKS);
    downstream_ended.read(b"", true);
    upstream_ended.write(END, false);
    let both = [&downstream_ended, &upstream_ended];
    both.iter().for_each(|hub| hub.wait(IDLE_TICKS - 1));
    downstream_ended.write(b"\0\0\0\x01a", false);
    upstream_ended.read(b"a", false);
    for hub in both {
        hub.wait(IDLE_TICKS - 1);
        assert!(!hub.closed.get() && !hub.close_disabled.get());
        hub.wait(1);
        assert!(hub.closed.get());
    }
}

fn closes_after_a_silent_stall<F: Filter>(it: Mock<F>) {
    const FRAME: &[u8] = b"\0\0\0\x01a";
    it.backpressure.set(true);
    it.read(FRAME, false);
    it.wait(STALL_TICKS - 1);
    it.write(FRAME, false);
    it.wait(STALL_TICKS - 1);
    it.backpressure.set(false);
    it.wait(2 * STALL_TICKS);
    it.backpressure.set(true);
    it.wait(STALL_TICKS - 1);
    assert!(!it.closed.get());
    it.wait(1);
    assert!(it.closed.get());
}

#[test]
fn a_stalled_stream_is_closed_at_the_stall_timeout() {
    closes_after_a_silent_stall(upgraded_hub());
    closes_after_a_silent_stall(upgraded_agent());
}

#[test]
fn the_hub_closes_once_both_peers_have_everything() {
    for (stream, flushed, closes) in
        [(HttpStream::Open, true, false), (HttpStream::Ended, false, false), (HttpStream::Ended, true, true)]
    {
        let hub = upgraded_hub();
        hub.read(b"", true);
        hub.write(END, false);
        hub.http_stream.set(Some(stream));
        hub.flushed.set(flushed);
        hub.wait(1);
        assert_eq!((hub.close_disabled.get(), hub.closed.get()), (true, closes));
    }
}

#[test]
fn an_ambiguous_status_line_never_reaches_envoys_codec() {
    for line in
        ["HTTP/1.1  101", "\r\nHTTP/1.1 101", "HTTP/1.1 0101", "HTTP/1.1 1010", "HTTP/1.1 101\t", "http/1.1 101"]
    {
        let agent = Mock::<Agent>::default();
        agent.write(format!("{line}\r\n\r\n").as_bytes(), false);
        assert_eq!(agent.written.take(), (Vec::new(), true), "{line:?}");
    }
}

#[test]
fn a_reset_closes_the_connection_to_the_server_at_once() {
    let agent = upgraded_agent();
    agent.read(b"", true);
    assert!(agent.closed.get());
}

fn seeded() -> ProptestConfig {
    ProptestConfig { rng_seed: RngSeed::Fixed(101), failure_persistence: None, ..Default::default() }
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn what_the_caller_sends_reaches_the_server(
        reads in vec(vec(0u8..3, 0..300), 0..6),
        size in 1usize..400,
        end: bool,
    ) {
        let (hub, agent) = (upgraded_hub(), upgraded_agent());
        reads.iter().for_each(|data| _ = hub.read(data, false));
        hub.read(b"", end);
        let (frames, ended) = hub.read.take();
        frames.chunks(size).for_each(|chunk| _ = agent.read(chunk, false));
        prop_assert_eq!((ended, agent.read.take()), (false, (reads.concat(), end)));
    }

    #[test]
    fn what_the_server_sends_reaches_the_caller(
        head in "(HTTP/1\\.1 10[023] x\r\n(a: b\r\n)?\r\n){0,2}HTTP/1\\.[01] 101( OK)?\r?\n(a: b\r?\n){0,2}\r?\n",
        data in vec(any::<u8>(), 0..600),
        sizes in (1usize..99, 1usize..99),
        end: bool,
    ) {
        let (hub, agent) = (upgraded_hub(), Mock::<Agent>::default());
        [head.as_bytes(), &data].concat().chunks(sizes.0).for_each(|chunk| _ = agent.write(chunk, false));
        agent.write(b"", end);
        let (written, ended) = agent.written.take();
        written.strip_prefix(head.as_bytes()).unwrap().chunks(sizes.1).for_each(|chunk| _ = hub.write(chunk, false));
        prop_assert_eq!((ended, hub.written.take()), (false, (data, end)));
    }

    #[test]
    fn only_a_whole_1xx_head_is_blanked_and_its_length_stays(
        code in prop_oneof![100..105, 100..600],
        fields in "[A-Za-z]{8,12}\r\n([a-z-]{1,9}: [ -~]{0,20}\r\n){0,3}",
        rest in "|[a-z]{1,9}",
    ) {
        let (hub, sent) = (new_hub(), format!("HTTP/1.1 {code} {fields}\r\n{rest}"));
        let passed = hub.write(sent.as_bytes(), false) == Status::Continue;
        let written = if passed { hub.input.take() } else { hub.written.take().0 };
        let blank = format!("{:1$}\r\n\r\n", "HTTP/1.1 100 Continue", sent.len() - 4);
        let expected = if code < 200 && code != 101 && rest.is_empty() { blank } else { sent };
        prop_assert_eq!(String::from_utf8(written).unwrap(), expected);
    }

    #[test]
    fn a_refused_upgrade_passes_unchanged(code in 200..600, request: Vec<u8>, size in 1usize..99) {
        let agent = Mock::<Agent>::default();
        let response = [format!("HTTP/1.1 {code} No\r\n\r\n").as_bytes(), SWITCH, END].concat();
        response.chunks(size).for_each(|chunk| _ = agent.write(chunk, false));
        agent.write(b"", true);
        agent.read(&request, false);
        prop_assert_eq!((agent.read.take(), agent.written.take()), ((request, false), (response, true)));
    }

    #[test]
    fn any_bytes_decode_alike_however_they_are_split(
        input in vec(prop_oneof![4 => Just(0), 1 => any::<u8>()], 0..64),
        size in 1usize..9,
    ) {
        let (mut whole, mut split) = (Decoder::default(), Decoder::default());
        let pieces: Vec<u8> = input.chunks(size).flat_map(|chunk| split.decode(chunk)).collect();
        prop_assert_eq!((whole.decode(&input), whole.has_ended()), (pieces, split.has_ended()));
    }
}
