use std::collections::BTreeSet;

use serde_json::{from_value, json};
use spokegate_api::{format, spoke::SUSPENDED_BY_ANNOTATION};

use super::{
    observed::Observed,
    snapshot::{self, LOCKS, SPOKES, Snapshot, Timed},
};

const SAMPLE: &str = r#"{"version":1,"listed":["locks.spokegate.io"],"objects":{"locks.spokegate.io":{"bob":{
    "uid":"a","events":["b"],"suspended":false,"generation":0,
    "deletion":{"id":"c","event":"unlocked","resource":"locks.spokegate.io","name":"bob"}}}}}"#;

fn kinds(events: &[Timed]) -> Vec<&str> {
    events.iter().map(|(event, _)| event.event.as_str()).collect()
}

fn lock(uid: &str, generation: i64) -> Option<Snapshot> {
    let metadata = json!({"name": "bob", "uid": uid, "generation": generation});
    snapshot::of_lock(from_value(json!({"metadata": metadata, "spec": {"users": ["bob"]}})).unwrap())
}

fn spoke(generation: i64, version: u32, suspended: bool, by: Option<&str>) -> Option<Snapshot> {
    let annotations = by.map(|by| json!({SUSPENDED_BY_ANNOTATION: by}));
    let metadata = json!({
        "name": "a", "uid": "u", "generation": generation, "resourceVersion": version.to_string(), "annotations": annotations,
    });
    snapshot::of_spoke(from_value(json!({"metadata": metadata, "spec": {"suspended": suspended}})).unwrap())
}

#[test]
fn a_lock_is_recorded_once_for_each_generation_and_when_it_is_replaced() {
    let mut observed = Observed::default();
    assert_eq!(kinds(&observed.update(LOCKS, "bob", lock("a", 1))), ["locked"]);
    let mut observed: Observed = format::read(&format::write(&observed)).unwrap();
    assert!(observed.update(LOCKS, "bob", lock("a", 1)).is_empty() && !observed.is_unsaved);
    assert_eq!(kinds(&observed.update(LOCKS, "bob", lock("a", 2))), ["locked"]);
    assert_eq!(kinds(&observed.update(LOCKS, "bob", lock("b", 2))), ["unlocked", "locked"]);
}

#[test]
fn a_deletion_while_the_replica_was_down_is_found_from_a_state_of_version_1() {
    let mut observed: Observed = format::read(SAMPLE.as_bytes()).unwrap();
    assert!(observed.retain(LOCKS, &["bob".into()].into()).is_empty());
    assert_eq!(kinds(&observed.retain(LOCKS, &BTreeSet::new())), ["unlocked"]);
    assert!(observed.retain(LOCKS, &BTreeSet::new()).is_empty());
}

#[test]
fn replicas_agree_on_a_suspension_whether_they_saw_it_or_came_later() {
    let [mut live, mut restarted, mut new] = [(); 3].map(|()| Observed::default());
    for observed in [&mut live, &mut restarted] {
        assert!(observed.update(SPOKES, "a", spoke(1, 10, false, None)).is_empty());
    }
    let seen = live.update(SPOKES, "a", spoke(2, 11, true, None));
    assert_eq!(kinds(&seen), ["suspended"]);
    assert!(live.update(SPOKES, "a", spoke(2, 12, true, None)).is_empty());
    assert_eq!(restarted.update(SPOKES, "a", spoke(2, 12, true, None)), seen);
    assert!(new.update(SPOKES, "a", spoke(2, 12, true, None)).is_empty());
    let resumed = live.update(SPOKES, "a", spoke(3, 13, false, None));
    assert_eq!((kinds(&resumed), &new.update(SPOKES, "a", spoke(3, 13, false, None))), (vec!["resumed"], &resumed));
}

#[test]
fn each_suspension_by_the_annotation_has_an_id_of_its_own() {
    let mut observed = Observed::default();
    observed.retain(SPOKES, &BTreeSet::new());
    let by = |version: u32| version.is_multiple_of(2).then_some("ocm");
    let events: Vec<_> = (0..4).flat_map(|it| observed.update(SPOKES, "a", spoke(1, it, false, by(it)))).collect();
    assert_eq!(kinds(&events), ["suspended", "resumed", "suspended", "resumed"]);
    assert_eq!(events.iter().map(|(event, _)| &event.id).collect::<BTreeSet<_>>().len(), 4);
}

#[test]
fn a_request_has_events_only_if_the_gateway_wrote_its_status() {
    let mut sample: serde_json::Value =
        serde_json::from_str(include_str!("../../../api/src/access/request-v1.json")).unwrap();
    let approved = snapshot::of_request(from_value(sample.clone()).unwrap()).unwrap();
    assert_eq!(kinds(&approved.events), ["accessRequested", "accessApproved", "accessGranted"]);
    assert_eq!(approved.deletion.unwrap().event, "accessRevoked");
    sample["metadata"]["uid"] = json!("a copy");
    assert!(snapshot::of_request(from_value(sample).unwrap()).is_none());
}
