//! Searches and playbacks of a store in memory.

use std::time::{Duration, SystemTime};

use object_store::path::Path;
use proptest::{collection::vec, prelude::*, test_runner::RngSeed};
use serde_json::{Value, json};
use spokegate_api::recording::RecordingId;
use tokio::sync::mpsc;

use super::{
    found::Output,
    matcher::{Matcher, Matches},
    *,
};
use crate::{Store, layout::compress, recording::paths};

#[derive(Debug, Default)]
struct Answer {
    lines: Vec<Value>,
    gaps: Vec<String>,
    warnings: Vec<String>,
}

async fn answer<F: Future<Output = Result<(), ReadError>>>(read: impl FnOnce(Output) -> F) -> Answer {
    let ((output, mut found), mut answer) = (mpsc::channel(1), Answer::default());
    let gather = async {
        while let Some(found) = found.recv().await {
            match found {
                Found::Lines(lines) => answer.lines.extend(parsed(&lines)),
                Found::Gap(gap) => answer.gaps.push(gap),
                Found::Warning(warning) => answer.warnings.push(warning),
            }
        }
    };
    tokio::join!(read(output), gather).0.unwrap();
    answer
}

fn parsed(lines: &[u8]) -> Vec<Value> {
    str::from_utf8(lines).unwrap().lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

async fn put(store: &Store, path: &str, content: impl Into<bytes::Bytes>) {
    store.create(&Path::from(path), content.into()).await.unwrap();
}

fn compressed(lines: &[Value]) -> bytes::Bytes {
    compress(lines.iter().map(|line| format!("{line}\n")).collect::<String>().as_bytes()).unwrap()
}

fn record(time: &str, stage: &str, user: &str) -> Value {
    json!({"time": format!("2027-01-{time}:00.000Z"), "stage": stage, "user": user, "cluster": "a"})
}

fn of_bob() -> Terms {
    Terms { user: Some("bob".into()), ..Terms::default() }
}

/// A JSON string, with the characters that `mask` picks as `\uXXXX`.
fn spelled(text: &str, mask: u8) -> String {
    let spell = |(at, c): (usize, char)| match mask >> (at % 8) & 1 == 1 {
        true => c.encode_utf16(&mut [0; 2]).iter().map(|unit| format!("\\u{unit:04X}")).collect(),
        false => json!(c).to_string().strip_prefix('"').unwrap().strip_suffix('"').unwrap().to_owned(),
    };
    format!("\"{}\"", text.chars().enumerate().map(spell).collect::<String>())
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(20), failure_persistence: None, ..Default::default() })]

    #[test]
    fn a_match_is_found_however_it_is_escaped_and_nothing_else_is(
        names in vec("[ab\"\\\\/\n\u{9b}\u{1f600}]{1,3}", 2..4),
        rows in vec((0..4usize, 0..4usize, prop_oneof![3 => Just(0), 1 => any::<u8>()]), 0..30),
        by_name: bool,
    ) {
        let rows: Vec<_> = [(0, 1, 0)].into_iter().chain(rows).collect();
        let text = |index: usize| &names[index % names.len()];
        let line = |(at, &(user, name, mask)): (usize, &(usize, usize, u8))| {
            let (user, name) = (spelled(text(user), mask), spelled(text(name), mask.rotate_left(1)));
            format!(r#"{{"time":"{at:02}","stage":"end","details":{{"user":{name}}},"user":{user},"name":{name}}}"#)
        };
        let batch = rows.iter().enumerate().map(line).collect::<Vec<_>>().join("\n");
        let terms = Terms { user: Some(text(0).clone()), name: by_name.then(|| text(1).clone()), ..Terms::default() };
        let mut matches = Matches::default();
        prop_assert_eq!(Matcher::new(terms).scan(batch.as_bytes(), &mut matches), 0);
        let mut expected = parsed(batch.as_bytes());
        expected.retain(|record| record["user"] == **text(0) && (!by_name || record["name"] == **text(1)));
        prop_assert!(!expected.is_empty());
        prop_assert_eq!(parsed(&matches.take_sorted()), expected);
    }
}

#[tokio::test]
async fn records_come_in_the_order_of_time_from_the_hours_of_the_range() {
    let store = Store::in_memory();
    let wanted = [("05T09:30", "start"), ("05T09:30", "end"), ("05T09:45", "end"), ("06T00:10", "end")];
    let [start, end, later, next_day] = wanted.map(|(time, stage)| record(time, stage, "bob"));
    let others = [record("05T09:29", "end", "bob"), record("05T09:40", "end", "bobby")];
    put(&store, "records/v1/date=2027-01-05/hour=09/a.jsonl.zst", compressed(&[later.clone(), end.clone()])).await;
    put(&store, "records/v1/date=2027-01-05/hour=09/b.jsonl.zst", compressed(std::slice::from_ref(&start))).await;
    put(&store, "records/v1/date=2027-01-05/hour=09/c.jsonl.zst", compressed(&others)).await;
    put(&store, "records/v1/date=2027-01-06/hour=00/a.jsonl.zst", compressed(std::slice::from_ref(&next_day))).await;
    for unread in
        ["date=2027-01-04/hour=09/a.jsonl.zst", "date=2027-01-05/hour=08/a.jsonl.zst", "date=2027-01-06/hour=00/x"]
    {
        put(&store, &format!("records/v1/{unread}"), "damaged").await;
    }
    let time = TimeRange::parse(Some("2027-01-05T09:30:00Z"), None, SystemTime::now()).unwrap();
    let found = answer(|output| search_records(store.clone(), Terms { time, ..of_bob() }, output)).await;
    assert_eq!((found.lines, found.gaps, found.warnings), (vec![start, end, later, next_day], vec![], vec![]));
}

#[tokio::test]
async fn a_search_by_cluster_leaves_out_the_records_that_have_none() {
    let store = Store::in_memory();
    let (in_a, mut in_b, mut in_none) = [(); 3].map(|()| record("05T09:30", "end", "bob")).into();
    (in_b["cluster"], in_none["cluster"], in_none["name"]) = ("b".into(), Value::Null, "a".into());
    put(&store, "records/v1/date=2027-01-05/hour=09/a.jsonl.zst", compressed(&[in_a.clone(), in_b, in_none])).await;
    for names in [&["a"][..], &["a", "c"]] {
        let terms = Terms { clusters: Some(names.iter().map(|name| name.to_string()).collect()), ..Terms::default() };
        assert_eq!(
            answer(|output| search_records(store.clone(), terms, output)).await.lines,
            std::slice::from_ref(&in_a)
        );
    }
}

#[tokio::test]
async fn what_is_unreadable_or_lost_is_named_and_all_else_is_found() {
    let store = Store::in_memory();
    let (good, torn) = (record("05T09:30", "end", "bob"), record("05T09:31", "damaged", ""));
    let batches = [
        compressed(&[good.clone(), torn]),
        compressed(std::slice::from_ref(&good)).slice(..20),
        bytes::Bytes::new(),
        compress(&vec![b'\n'; 10 << 20]).unwrap(),
        vec![0; 10 << 20].into(),
        compress(b"{\"user\":\"bob\",\n").unwrap(),
        compressed(std::slice::from_ref(&good)),
    ];
    for (name, batch) in batches.into_iter().enumerate() {
        put(&store, &format!("records/v1/date=2027-01-05/hour=09/{name}.jsonl.zst"), batch).await;
    }
    let found = answer(|output| search_records(store.clone(), of_bob(), output)).await;
    assert_eq!(found.lines, [good.clone(), good]);
    assert_eq!(found.gaps.len(), 5, "{:?}", found.gaps);
    assert!(found.gaps.iter().zip(1..).all(|(gap, name)| gap.contains(&format!("hour=09/{name}.jsonl.zst"))));
    assert!(found.warnings[0].contains("were lost"));
}

async fn put_recording(store: &Store, second: u64, user: &str, end: Option<Value>) -> RecordingId {
    let id: RecordingId = format!("{second}-0000000000000001").parse().unwrap();
    let time = humantime::format_rfc3339(SystemTime::UNIX_EPOCH + Duration::from_secs(second)).to_string();
    let start = json!({
        "id": id, "recordID": "r", "time": time, "cluster": "a", "user": user, "namespace": "n", "pod": "p",
        "subresource": "exec", "tty": true, "keystrokes": false,
    });
    put(store, &paths::start(id), start.to_string()).await;
    if let Some(Value::Object(more)) = end {
        let mut end = json!({"id": id, "time": time, "milliseconds": second, "parts": 0, "bytesIn": 0, "bytesOut": 0});
        end.as_object_mut().unwrap().extend(more);
        put(store, &paths::end(id), end.to_string()).await;
    }
    id
}

#[tokio::test]
async fn each_listed_recording_has_its_own_end_or_none() {
    let store = Store::in_memory();
    for (second, user, has_end) in [(9, "bob", true), (10, "eve", true), (11, "bob", false), (90_000, "bob", true)] {
        put_recording(&store, second, user, has_end.then(|| json!({}))).await;
    }
    let found = answer(|output| list_recordings(store.clone(), of_bob(), output)).await;
    let ends: Vec<_> = found.lines.iter().map(|line| line["end"]["milliseconds"].as_u64()).collect();
    assert_eq!((ends, found.gaps), (vec![Some(9), None, Some(90_000)], vec![]));
}

#[tokio::test]
async fn a_recording_says_which_of_it_is_missing() {
    let store = Store::in_memory();
    let id = put_recording(&store, 1, "bob", Some(json!({"parts": 13, "missed": "the spool was full"}))).await;
    let numbers = || (0..12).filter(|number| *number != 5);
    for number in numbers() {
        put(&store, &paths::part(id, number), compressed(&[json!(number)])).await;
    }
    let found = answer(|output| read_recording(store.clone(), id, output)).await;
    assert_eq!(found.lines, numbers().map(Value::from).collect::<Vec<_>>());
    assert!(found.gaps[0].contains("lacks 2 of its 13 parts") && found.warnings[0].contains("the spool was full"));

    let open = put_recording(&store, 2, "bob", None).await;
    let found = answer(|output| read_recording(store.clone(), open, output)).await;
    assert!(found.gaps.is_empty() && found.warnings[0].contains("has no end"));
}
