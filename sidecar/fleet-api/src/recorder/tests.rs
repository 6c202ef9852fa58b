//! A recording and its writer, on a spool that fills up or is slow. The clock is paused.

use std::{fs, sync::Arc, time::Duration};

use serde_json::json;
use spokegate_api::recording::{RecordingEnd, RecordingStart};
use spokegate_audit::{Outbox, Store, recording::RecordingSpool};
use spokegate_types::recording::Encoding;
use tokio::time::sleep;

use super::{
    decode::{Decoder, WebSocket},
    recording::{Recording, Side},
    transcript::Transcript,
    writer,
};

/// Longer than a part takes to become due.
const WHILE: Duration = Duration::from_secs(5);

fn recording(is_required: bool) -> Recording {
    let decoder = Decoder::WebSocket(WebSocket::new(Encoding::Binary, None));
    Recording::new(is_required, decoder, Transcript::new(false, true, None), Arc::default())
}

fn start() -> RecordingStart {
    let start = json!({
        "id": "1798760354-9f2c0a41d7b3e655", "recordID": "1", "time": "2026-12-31T23:39:14Z", "cluster": "one",
        "namespace": "demo", "pod": "web", "subresource": "exec", "tty": true, "keystrokes": false,
    });
    serde_json::from_value(start).unwrap()
}

async fn print(recording: &Recording, text: &str) -> bool {
    let frame = [&[0x82, 127][..], &(text.len() as u64 + 1).to_be_bytes(), &[1], text.as_bytes()].concat();
    recording.add(Side::Server, &frame).await.is_ok()
}

/// The first part fills the spool.
async fn record(is_required: bool, session: impl AsyncFnOnce(&Recording, &Outbox)) -> RecordingEnd {
    let (dir, recording) = (tempfile::tempdir().unwrap(), recording(is_required));
    let outbox = Outbox::open(dir.path(), 1).unwrap();
    let spool = RecordingSpool::new(outbox.clone());
    let run = async {
        assert!(print(&recording, "first").await);
        sleep(WHILE).await;
        assert!(outbox.is_full());
        session(&recording, &outbox).await;
        recording.close();
    };
    tokio::join!(writer::run(&recording, start(), false, &spool), run).0
}

#[tokio::test(start_paused = true)]
async fn a_start_that_was_not_written_is_written_while_its_session_lasts() {
    let (dir, recording) = (tempfile::tempdir().unwrap(), recording(false));
    let spool = RecordingSpool::new(Outbox::open(dir.path(), u64::MAX).unwrap());
    let run = async {
        for text in ["first", "second"] {
            assert!(print(&recording, text).await);
            sleep(WHILE).await;
            let files = fs::read_dir(dir.path()).unwrap().map(|file| fs::read(file.unwrap().path()).unwrap());
            assert_eq!(files.filter(|file| String::from_utf8_lossy(file).contains(".start.json\n")).count(), 1);
        }
        recording.close();
    };
    tokio::join!(writer::run(&recording, start(), true, &spool), run);
}

#[tokio::test(start_paused = true)]
async fn under_required_a_session_waits_for_room_in_the_spool_and_ends_without_it() {
    let end = record(true, async |recording, outbox| {
        let upload = async {
            sleep(WHILE).await;
            assert_eq!(recording.state().transcript.bytes_out, 5);
            outbox.upload(&Store::in_memory()).await.unwrap();
        };
        assert!(tokio::join!(print(recording, "second"), upload).0);
        sleep(WHILE).await;
        assert!(!print(recording, "third").await);
    });
    let RecordingEnd { parts, bytes_out, missed, ended, .. } = end.await;
    assert_eq!((parts, bytes_out, missed, ended.as_deref()), (2, 11, None, Some("the audit spool is full")));
}

#[tokio::test(start_paused = true)]
async fn under_best_effort_a_session_outlasts_a_full_spool_and_the_gap_is_marked() {
    let end = record(false, async |recording, _| {
        assert!(print(recording, "second").await);
        sleep(WHILE).await;
        assert!(String::from_utf8(recording.state().transcript.cast.take()).unwrap().contains(r#","m","missed: "#));
        assert!(print(recording, "third").await);
    });
    let RecordingEnd { parts, missed, ended, .. } = end.await;
    assert_eq!((parts, missed.as_deref(), ended), (2, Some("the audit spool is full"), None));
}

#[tokio::test(start_paused = true)]
async fn under_best_effort_a_hung_disk_delays_a_session_once_and_its_buffer_stays_bounded() {
    let (recording, began, text) = (recording(false), tokio::time::Instant::now(), "x".repeat(256 << 10));
    for _ in 0..16 {
        assert!(print(&recording, &text).await);
        assert!(recording.state().transcript.cast.buffered() < 2 << 20);
    }
    assert!(began.elapsed() < WHILE);
    assert_eq!(recording.state().missed.as_deref(), Some("the audit spool's disk is too slow"));
}
