//! The spool from end to end, with a writer that acts as Envoy's access log does.

use std::{
    collections::HashSet,
    fs::{self, File},
    io::Write,
    path::PathBuf,
    time::{Duration, SystemTime},
};

use futures::TryStreamExt;
use object_store::ObjectStoreExt;
use proptest::{prelude::*, test_runner::RngSeed};
use serde_json::{Value, json};
use tempfile::TempDir;

use super::{batch::Batch, cursor::BatchName, reader::Reader, started::MAX_REQUESTS, *};
use crate::{
    HubEvent, Store,
    layout::{Hour, RECORDS, compress},
};

const BOUND: u64 = 4000;
const SAMPLE: &str = include_str!("records-v1.jsonl");

struct Replica {
    root: TempDir,
    dir: SpoolDir,
    store: Store,
    rotation: Rotation,
    envoy: File,
    counters: Counters,
}

impl Replica {
    fn new(store: &Store) -> Self {
        let root = tempfile::tempdir().unwrap();
        let (dir, link) = (SpoolDir::at(root.path()).unwrap(), root.path().join("link"));
        let rotation = Rotation::open(dir.clone(), link.clone(), BOUND).unwrap();
        Self { root, dir, store: store.clone(), rotation, envoy: open_log(link), counters: Counters::default() }
    }

    fn link(&self) -> PathBuf {
        self.root.path().join("link")
    }

    fn write(&mut self, text: impl AsRef<[u8]>) {
        self.envoy.write_all(text.as_ref()).unwrap();
    }

    fn rotate(&mut self) -> f64 {
        let usage = self.rotation.check().unwrap();
        if usage.needs_reopen {
            self.envoy = open_log(self.link());
        }
        usage.ratio
    }

    /// Each is a new process.
    fn uploader(&self) -> Uploader {
        Uploader::open(&self.dir, self.store.clone(), self.counters.clone()).unwrap()
    }
}

fn open_log(link: PathBuf) -> File {
    File::options().create(true).append(true).open(link).unwrap()
}

fn line(id: usize) -> String {
    format!("{{\"time\":\"2027-01-05T0{}:30:12.104Z\",\"stage\":\"end\",\"id\":\"{id}\",\"user\":\"zoë\"}}\n", id % 3)
}

fn start(id: usize) -> String {
    line(id).replace("end", "start")
}

/// Checks that each is in the folder of its time.
async fn stored(store: &Store) -> Vec<Value> {
    let mut records = Vec::new();
    for object in store.objects().list(Some(&RECORDS.into())).try_collect::<Vec<_>>().await.unwrap() {
        let bytes = store.objects().get(&object.location).await.unwrap().bytes().await.unwrap();
        for line in String::from_utf8(zstd::decode_all(&bytes[..]).unwrap()).unwrap().lines() {
            assert!(object.location.prefix_matches(&Hour::of_record(line.as_bytes()).unwrap().folder()), "{line}");
            records.push(serde_json::from_str(line).unwrap());
        }
    }
    records
}

async fn stored_ids(store: &Store) -> Vec<usize> {
    let records = stored(store).await;
    let ended = records.iter().filter(|record| record["stage"] == "end");
    let mut ids: Vec<usize> = ended.map(|record| record["id"].as_str().unwrap().parse().unwrap()).collect();
    ids.sort();
    ids
}

#[derive(Clone, Debug)]
enum Step {
    /// Envoy writes so many bytes of a line, the step runs, and Envoy writes the rest.
    During(usize, Box<Step>),
    Write(usize),
    /// Envoy is killed after so many bytes of a line, and restarts.
    Tear(usize),
    Rotate,
    /// The sidecar points the link at the next segment, and is killed before it tells Envoy.
    KillSidecar,
    NewPod,
    Upload,
    /// The fleet API is killed after so many objects of a batch.
    KillUpload(usize),
}

fn step() -> impl Strategy<Value = Step> {
    let others = || prop_oneof![Just(Step::Upload), Just(Step::KillSidecar), (0..4usize).prop_map(Step::KillUpload)];
    prop_oneof![
        3 => (1..12usize).prop_map(Step::Write),
        1 => (1..60usize).prop_map(Step::Tear),
        2 => Just(Step::Rotate),
        1 => Just(Step::NewPod),
        3 => others(),
        1 => (1..60usize, others()).prop_map(|(at, step)| Step::During(at, Box::new(step))),
    ]
}

/// Returns how many lines were torn.
async fn run(replica: &mut Replica, step: Step, written: &mut usize) -> u64 {
    match step {
        Step::During(at, step) => {
            let line = line(*written);
            replica.write(&line.as_bytes()[..at]);
            Box::pin(run(replica, *step, written)).await;
            replica.write(&line.as_bytes()[at..]);
            *written += 1;
        }
        Step::Write(count) => {
            (*written..*written + count).for_each(|id| replica.write(line(id)));
            *written += count;
        }
        Step::Tear(at) => {
            replica.write(&line(*written).as_bytes()[..at]);
            replica.envoy = open_log(replica.link());
            return 1;
        }
        Step::Rotate => _ = replica.rotate(),
        Step::KillSidecar => {
            replica.rotation.check().unwrap();
            replica.rotation = Rotation::open(replica.dir.clone(), replica.link(), BOUND).unwrap();
        }
        Step::NewPod => {
            fs::remove_file(replica.link()).unwrap();
            replica.rotation = Rotation::open(replica.dir.clone(), replica.link(), BOUND).unwrap();
            replica.envoy = open_log(replica.link());
        }
        Step::Upload => replica.uploader().upload().await.unwrap(),
        Step::KillUpload(objects) => {
            let Some(pending) = Reader::open(replica.dir.clone()).unwrap().pending().unwrap() else { return 0 };
            for (hour, lines) in pending.batch.lines.iter().take(objects) {
                replica.store.create(&hour.batch(&pending.name.to_string()), compress(lines).unwrap()).await.unwrap();
            }
        }
    }
    0
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 48, ..ProptestConfig::default() })]

    #[test]
    fn each_whole_line_is_stored_once_whatever_is_killed_and_when(steps in prop::collection::vec(step(), 1..30)) {
        tokio::runtime::Builder::new_current_thread().build().unwrap().block_on(async {
            let (store, mut written, mut torn) = (Store::in_memory(), 0, 0);
            let mut replica = Replica::new(&store);
            for step in steps.into_iter().chain([Step::NewPod, Step::Upload]) {
                torn += run(&mut replica, step, &mut written).await;
            }
            assert_eq!(stored_ids(&store).await, Vec::from_iter(0..written));
            let damaged = stored(&store).await.len() as u64 - written as u64;
            assert!(damaged <= torn && (damaged == 0) == (torn == 0), "{damaged} of {torn}");
            assert_eq!((replica.counters.damaged.get(), replica.rotate()), (damaged, 0.0));
        });
    }

    #[test]
    fn any_bytes_become_valid_lines_and_spoil_no_record(garbage in any::<Vec<u8>>(), user in r#"(.|\{"time":"|\n){0,20}"#) {
        let record = format!(r#"{{"time":"2027-01-05T09:30:12.104Z","stage":"end","id":"a","user":{}}}"#, json!(user));
        let range = [&garbage, record.as_bytes(), b"\n", &garbage].concat();
        let batch = Batch::read(&range, BatchName::new(SystemTime::UNIX_EPOCH), &HashSet::new());
        let text = String::from_utf8(batch.lines.into_values().flatten().collect()).unwrap();
        prop_assert!(text.lines().all(|line| serde_json::from_str::<Value>(line).is_ok_and(|it| it["id"].is_string())));
        prop_assert_eq!((batch.records, text.lines().last()), (1, Some(record.as_str())));
    }
}

#[tokio::test]
async fn a_spool_of_version_1_is_stored_as_the_sample_of_version_1() {
    let (store, root) = (Store::in_memory(), tempfile::tempdir().unwrap());
    let file = |path: &str, content: &str| {
        fs::create_dir_all(root.path().join(path).parent().unwrap()).unwrap();
        fs::write(root.path().join(path), content).unwrap();
    };
    let segment = format!("stored already\n{SAMPLE}");
    file("records/1799141400000.jsonl", &segment);
    file(&format!("cursor/v1-1799141400000-15-{}-1799141415000-5f0c1e7a9b3d2c48", segment.len()), "");
    let uploader = Uploader::open(&SpoolDir::at(root.path()).unwrap(), store.clone(), Counters::default()).unwrap();
    uploader.upload().await.unwrap();
    let path = "records/v1/date=2027-01-05/hour=09/1799141415000-5f0c1e7a9b3d2c48.jsonl.zst";
    let bytes = store.objects().get(&path.into()).await.unwrap().bytes().await.unwrap();
    assert_eq!(zstd::decode_all(&bytes[..]).unwrap(), SAMPLE.as_bytes());
    assert_eq!(stored(&store).await.len(), SAMPLE.lines().count());
}

#[tokio::test]
async fn a_retried_request_has_one_start_and_a_record_without_an_id_gets_one() {
    let store = Store::in_memory();
    let mut replica = Replica::new(&store);
    let (uploader, start) = (replica.uploader(), start(0));
    let no_id = "{\"time\":\"2027-01-05T09:30:12.104Z\",\"stage\":\"end\",\"status\":400}\n";
    for lines in [format!("{start}{start}{no_id}{no_id}"), format!("{start}{no_id}")] {
        replica.write(lines);
        uploader.upload().await.unwrap();
    }
    let records = stored(&store).await;
    let ids: HashSet<_> = records.iter().map(|record| record["id"].as_str().unwrap()).collect();
    assert_eq!((records.len(), ids.len()), (4, 4), "{records:?}");
}

#[tokio::test]
async fn a_retry_has_no_start_of_its_own_after_other_batches_and_restarts() {
    let store = Store::in_memory();
    let mut replica = Replica::new(&store);
    fs::write(replica.root.path().join("started-v1.json"), r#"["7"]"#).unwrap();
    for lines in [start(0), line(1), start(2) + &line(2), start(0) + &start(7), line(0)] {
        replica.write(lines);
        replica.uploader().upload().await.unwrap();
    }
    let starts = stored(&store).await.into_iter().filter(|record| record["stage"] == "start");
    assert_eq!(Vec::from_iter(starts.map(|record| record["id"].clone())), ["0", "2"]);
    assert_eq!(stored_ids(&store).await, [0, 1, 2]);
}

#[tokio::test]
async fn requests_that_have_ended_and_the_oldest_beyond_the_bound_are_forgotten() {
    let mut replica = Replica::new(&Store::in_memory());
    let uploader = replica.uploader();
    for lines in [start(0) + &start(1), line(1), (2..MAX_REQUESTS + 2).map(start).collect(), line(2), start(1)] {
        replica.write(lines);
        uploader.upload().await.unwrap();
    }
    let kept: HashSet<String> = serde_json::from_slice(&fs::read(replica.dir.started()).unwrap()).unwrap();
    assert_eq!(kept, (3..MAX_REQUESTS + 2).chain([1]).map(|id| id.to_string()).collect());
}

#[tokio::test]
async fn a_segment_longer_than_a_batch_is_cut_between_lines() {
    let store = Store::in_memory();
    let mut replica = Replica::new(&store);
    replica.write((0..50).map(|id| line(id).replace("zoë", &"x".repeat(100_000))).collect::<String>());
    replica.uploader().upload().await.unwrap();
    assert_eq!((stored_ids(&store).await, replica.counters.damaged.get()), (Vec::from_iter(0..50), 0));
}

#[tokio::test]
async fn what_is_dropped_beyond_the_bound_is_counted_and_the_rest_is_stored() {
    let store = Store::in_memory();
    let (mut replica, mut written) = (Replica::new(&store), 0);
    for step in [Step::Write(10), Step::KillUpload(1)] {
        run(&mut replica, step, &mut written).await;
    }
    while replica.rotate() < 2.0 {
        run(&mut replica, Step::Write(10), &mut written).await;
    }
    replica.uploader().drop_beyond(BOUND).await.unwrap();
    assert!((0.5..=1.0).contains(&replica.rotate()));
    replica.uploader().upload().await.unwrap();
    let dropped = replica.counters.dropped.get();
    assert_eq!(stored_ids(&store).await, Vec::from_iter(0..written - dropped as usize));
    let events: Vec<_> = stored(&store).await.into_iter().filter(|record| record["stage"] == "event").collect();
    assert_eq!((events.len(), &events[0]["details"]), (1, &json!({"records": dropped})));
}

#[tokio::test]
async fn a_segment_that_is_removed_under_envoy_is_followed_by_a_new_one() {
    let store = Store::in_memory();
    let mut replica = Replica::new(&store);
    for id in 0..2 {
        replica.write(line(id));
        replica.rotate();
        replica.uploader().upload().await.unwrap();
        fs::remove_file(fs::read_link(replica.link()).unwrap()).unwrap();
        replica.rotate();
    }
    assert_eq!(stored_ids(&store).await, [0, 1]);
}

#[tokio::test]
async fn an_event_that_replicas_see_on_different_days_is_stored_once() {
    let (store, time) = (Store::in_memory(), Hour::of_timestamp(b"2027-01-05T23").unwrap().start());
    let event = HubEvent::new("unlocked", &["uid"]).about("locks.spokegate.io", "b\u{9b}ob");
    for delay in [0, 3600] {
        let replica = Replica::new(&store);
        EventQueue::open(&replica.dir).unwrap().add(&event, time + Duration::from_secs(delay)).unwrap();
        replica.uploader().upload().await.unwrap();
        assert_eq!(fs::read_dir(replica.dir.events()).unwrap().count(), 0);
    }
    let expected = json!({
        "time": "2027-01-05T23:00:00.000Z", "stage": "event", "id": event.id, "event": "unlocked",
        "resource": "locks.spokegate.io", "name": "b\u{9b}ob",
    });
    assert_eq!(stored(&store).await, [expected]);
    assert!(event.line(time).is_ascii());
}

#[test]
fn an_events_id_names_no_file_outside_the_queue() {
    let replica = Replica::new(&Store::in_memory());
    let queue = EventQueue::open(&replica.dir).unwrap();
    for id in ["../outside", "0a"] {
        queue.add(&HubEvent { id: id.into(), ..HubEvent::new("unlocked", &[]) }, SystemTime::now()).unwrap();
    }
    assert!(replica.dir.events().join("0a.json").exists() && !replica.dir.records().join("outside.json").exists());
}
