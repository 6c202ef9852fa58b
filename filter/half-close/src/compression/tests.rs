use std::{cell::RefCell, collections::BTreeMap};

use flate2::{Compress, Compression, FlushCompress};
use proptest::{
    collection::vec,
    prelude::*,
    test_runner::{Config, RngSeed},
};

use super::{
    codec::{BURST_BYTES, Deflater, Error, Inflater, MAX_RATIO},
    filter::{DEFLATED, Filter, Headers, OFFER, Role, Stream},
};

struct MockStream {
    is_offered: bool,
    headers: RefCell<BTreeMap<String, Vec<u8>>>,
    body: RefCell<Vec<u8>>,
}

impl Stream for MockStream {
    fn header(&self, of: Headers, name: &str) -> Option<Vec<u8>> {
        match of {
            Headers::Request => (self.is_offered && name == OFFER).then(Vec::new),
            Headers::Response => self.headers.borrow().get(name).cloned(),
        }
    }

    fn set_response_header(&self, name: &str, value: Option<&[u8]>) {
        self.headers.borrow_mut().remove(name);
        self.headers.borrow_mut().extend(value.map(|value| (name.into(), value.into())));
    }

    fn take_body(&self) -> Vec<u8> {
        self.body.take()
    }

    fn put_body(&self, chunk: &[u8]) {
        self.body.borrow_mut().extend(chunk);
    }
}

impl MockStream {
    fn new(headers: &[(&str, &str)], body: &[u8]) -> Self {
        let all = [(":status", "200")].iter().chain(headers);
        let headers = all.map(|(name, value)| (name.to_string(), value.as_bytes().into())).collect();
        Self { is_offered: true, headers: RefCell::new(headers), body: body.to_vec().into() }
    }

    fn pass(&self, role: Role) -> Result<(), Error> {
        let mut filter = Filter::AwaitingRequest(role);
        filter.on_request_headers(self);
        filter.on_response_headers(self, false)?;
        filter.on_response_body(self, true)
    }

    fn content(&self) -> (BTreeMap<String, Vec<u8>>, Vec<u8>) {
        (self.headers.borrow().clone(), self.body.borrow().clone())
    }
}

fn unpadded(data: &[u8]) -> Vec<u8> {
    let mut output = Vec::with_capacity(data.len() + 1024);
    Compress::new(Compression::default(), false).compress_vec(data, &mut output, FlushCompress::Sync).unwrap();
    output
}

#[test]
fn the_caller_gets_the_servers_headers_and_body() {
    for headers in [&[("etag", "\"1\"")][..], &[("content-length", "2000")]] {
        let stream = MockStream::new(headers, &[b'a'; 2000]);
        let original = stream.content();
        stream.pass(Role::Agent).unwrap();
        assert!(stream.body.borrow().len() < 100 && !stream.headers.borrow().contains_key("content-length"));
        stream.pass(Role::Hub).unwrap();
        assert_eq!(stream.content(), original);
    }
}

#[test]
fn errors_short_bodies_and_encoded_ones_pass_as_they_are_and_a_server_cannot_mark_them() {
    for header in [(":status", "403"), (":status", "206"), ("content-length", "511"), ("content-encoding", "gzip")] {
        let stream = MockStream::new(&[header, (DEFLATED, "-")], &[b'a'; 511]);
        stream.pass(Role::Agent).unwrap();
        assert_eq!(stream.content(), MockStream::new(&[header], &[b'a'; 511]).content());
    }
}

#[test]
fn neither_side_acts_without_the_offer() {
    let stream = MockStream { is_offered: false, ..MockStream::new(&[(DEFLATED, "-")], &unpadded(&[b'a'; 2000])) };
    let original = stream.content();
    for role in [Role::Agent, Role::Hub] {
        stream.pass(role).unwrap();
        assert_eq!(stream.content(), original);
    }
}

#[test]
fn the_hub_refuses_a_wrong_length_and_a_malformed_answer() {
    let outcome = |headers: &[(&str, &str)], body: &[u8]| MockStream::new(headers, body).pass(Role::Hub);
    let body = unpadded(b"12345");
    assert_eq!(outcome(&[(DEFLATED, "5")], &body), Ok(()));
    for length in ["0", "4", "6"] {
        assert_eq!(outcome(&[(DEFLATED, length)], &body), Err(Error::Length));
    }
    for length in ["", "+5", "5,5", "99999999999999999999"] {
        assert_eq!(outcome(&[(DEFLATED, length)], &body), Err(Error::Malformed));
    }
    assert_eq!(outcome(&[(DEFLATED, "5"), (":status", "304")], &body), Err(Error::Malformed));
    assert_eq!(outcome(&[(DEFLATED, "-")], &[0xff; 8]), Err(Error::Malformed));
}

#[test]
fn data_that_inflates_little_earns_no_right_to_inflate_more() {
    let mut inflater = Inflater::default();
    for _ in 0..100 {
        assert_eq!(inflater.inflate(&[0, 0, 0, 0xff, 0xff].repeat(1000)), Ok(Vec::new()));
    }
    assert_eq!(inflater.inflate(&unpadded(&[0; 2 * BURST_BYTES])), Err(Error::Ratio));
}

#[test]
fn a_chunk_refers_to_earlier_chunks_of_its_own_body_only() {
    let event: Vec<u8> = (0..1000u32).flat_map(|n| n.wrapping_mul(2_654_435_761).to_be_bytes()).collect();
    let mut deflater = Deflater::default();
    let [first, second] = [(); 2].map(|()| deflater.deflate(&event).unwrap());
    assert!(second.len() * 10 < first.len());
    assert_eq!(Deflater::default().deflate(&event).unwrap(), first);
}

/// From incompressible to far past the ratio.
fn chunk() -> impl Strategy<Value = Vec<u8>> {
    prop_oneof![vec(any::<u8>(), 0..5000), (vec(any::<u8>(), 0..20), 0..10_000usize).prop_map(|(it, n)| it.repeat(n))]
}

proptest! {
    #![proptest_config(Config { rng_seed: RngSeed::Fixed(1951), failure_persistence: None, cases: 48, ..Config::default() })]

    #[test]
    fn each_chunk_arrives_whole_however_the_network_splits_it(chunks in vec(chunk(), 1..6), split in 1..3000usize) {
        let (mut deflater, mut inflater) = (Deflater::default(), Inflater::default());
        for chunk in chunks {
            let sent = deflater.deflate(&chunk).unwrap();
            let received: Result<Vec<_>, _> = sent.chunks(split).map(|part| inflater.inflate(part)).collect();
            prop_assert!(received.unwrap().concat() == chunk);
        }
    }

    #[test]
    fn an_unpadded_body_is_cut_exactly_when_it_passes_the_ratio(length in 0..3 * BURST_BYTES) {
        let sent = unpadded(&vec![0; length]);
        let expected = if length > sent.len() * MAX_RATIO + BURST_BYTES { Err(Error::Ratio) } else { Ok(length) };
        prop_assert_eq!(Inflater::default().inflate(&sent).map(|body| body.len()), expected);
    }

    #[test]
    fn corrupt_input_never_panics_or_passes_the_ratio(chunk in chunk(), at: prop::sample::Index, byte: u8) {
        let mut sent = unpadded(&chunk);
        *at.get_mut(&mut sent) = byte;
        let length = Inflater::default().inflate(&sent).map_or(0, |body| body.len());
        prop_assert!(length <= sent.len() * MAX_RATIO + BURST_BYTES);
    }
}
