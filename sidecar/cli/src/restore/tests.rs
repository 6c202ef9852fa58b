use std::time::SystemTime;

use base64::{Engine, prelude::BASE64_STANDARD};
use proptest::prelude::*;
use serde_json::{Value, json};
use spokegate_api::fixtures::{DAY, seeded_with};
use spokegate_pki::issue::{CertificateAuthority, PrivateKey};
use spokegate_storage::fleet_ca::{self, FleetCa, RetiredCa};

use super::{
    plan::plan,
    step::{Action, Stage},
};
use crate::backup::{Backup, Kind, Objects};

fn generate_ca() -> CertificateAuthority {
    CertificateAuthority::generate("ca", SystemTime::now(), DAY).unwrap()
}

fn secret(name: &str, uid: &str, pairs: &[(&str, String)]) -> Value {
    let data: Value = pairs.iter().map(|(key, text)| (*key, BASE64_STANDARD.encode(text))).collect();
    json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": name, "uid": uid}, "data": data})
}

fn fleet_ca(uid: &str, ca: &FleetCa) -> Value {
    let mut state = json!(ca);
    state["version"] = json!(1);
    secret("spokegate-fleet-ca", uid, &[("state.json", state.to_string())])
}

fn serving_ca(ca: &CertificateAuthority) -> Value {
    let pairs = [("tls.crt", ca.certificate().pem()), ("tls.key", ca.key().pem())];
    secret("spokegate-serving-ca", &fleet_ca::id(ca.certificate()), &pairs)
}

fn enrolment(ca: &FleetCa) -> Value {
    enrolment_of_join(ca, "0a", "2027-01-02T00:00:00Z")
}

fn enrolment_of_join(ca: &FleetCa, id: &str, at: &str) -> Value {
    let key = PrivateKey::generate().unwrap().public();
    let stored = json!({"version": 1, "id": id.repeat(16), "key": key, "origin": ca.origin, "spokeUid": "first", "enrolledAt": at});
    let mut secret = secret("spokegate-enrolment.edge", id, &[("enrolment.json", stored.to_string())]);
    secret["metadata"]["labels"] = json!({"spokegate.io/kind": "enrolment", "spokegate.io/cluster": "edge"});
    secret
}

fn spoke(uid: &str, spec: Value) -> Value {
    json!({"apiVersion": "spokegate.io/v1alpha1", "kind": "Spoke", "metadata": {"name": "edge", "uid": uid}, "spec": spec})
}

/// Each name maps to its generation and digests.
fn record(entries: impl IntoIterator<Item = (String, (u8, Vec<String>))>) -> Value {
    let entry = |(generation, digests)| json!({"generation": generation, "certificates": {}, "undated": digests});
    let revocations: Value = entries.into_iter().map(|(name, state)| (name, entry(state))).collect();
    let text = json!({"version": 1, "revocations": revocations, "enforcedBy": {}}).to_string();
    secret("spokegate-revocations", "any", &[("revocations.json", text)])
}

fn read(bytes: impl AsRef<[u8]>) -> Backup {
    let mut backup = Backup::default();
    backup.read(bytes.as_ref()).unwrap();
    backup
}

fn objects(items: &[Value]) -> Objects {
    read(json!({"kind": "List", "items": items}).to_string()).objects
}

/// What the API server would hold.
fn live(items: &[Value]) -> Objects {
    let mut live = objects(items);
    live.0.values_mut().for_each(|object| object.metadata.resource_version = Some("1".into()));
    live
}

fn verb(saved: &[Value], current: &[Value], name: &str) -> &'static str {
    plan(&objects(saved), &live(current)).unwrap().iter().find(|step| step.name == name).unwrap().action.verb()
}

fn restored(saved: &Objects, live: Objects) -> Objects {
    restored_up_to(Stage::AccessPolicies, saved, live)
}

fn restored_up_to(last: Stage, saved: &Objects, mut live: Objects) -> Objects {
    for step in plan(saved, &live).unwrap().into_iter().filter(|step| step.stage <= last) {
        if let Action::Write(object) = step.action {
            live.insert(step.kind, *object);
        }
    }
    live
}

#[test]
fn fleet_ca_is_replaced_only_if_unused_or_predecessor_of_saved() {
    let (first, other, successor) = (FleetCa::new(generate_ca()), FleetCa::new(generate_ca()), generate_ca());
    let cross_certificate = first.signer.cross_sign(successor.certificate(), SystemTime::now()).unwrap();
    let retired = vec![RetiredCa { certificate: first.signer.certificate().clone(), cross_certificate }];
    let rotated = FleetCa { signer: successor, retired, ..first.clone() };
    let forced = FleetCa { signer: generate_ca(), ..first.clone() };
    let published = |ca: &FleetCa| {
        let data = json!({"ca.crt": ca.signer.certificate().pem()});
        json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "spokegate-fleet-ca"}, "data": data})
    };
    for (saved, current, expected) in [
        (&first, vec![], "create"),
        (&first, vec![fleet_ca("a", &first)], "unchanged"),
        (&first, vec![secret("spokegate-fleet-ca", "a", &[])], "update"),
        (&first, vec![secret("spokegate-fleet-ca", "a", &[("state.json", r#"{"version":2}"#.into())])], "fail"),
        (&first, vec![fleet_ca("b", &other), enrolment(&first)], "update"),
        (&first, vec![fleet_ca("b", &other), enrolment(&other)], "fail"),
        (&first, vec![fleet_ca("a", &rotated)], "keep"),
        (&first, vec![fleet_ca("a", &forced)], "keep"),
        (&rotated, vec![fleet_ca("a", &forced)], "keep"),
        (&rotated, vec![fleet_ca("a", &first)], "update"),
        (&first, vec![published(&first), enrolment(&first)], "create"),
        (&first, vec![published(&forced), enrolment(&first)], "fail"),
    ] {
        let actual = verb(&[fleet_ca("a", saved)], &current, "spokegate-fleet-ca");
        assert_eq!(actual, expected, "{} objects", current.len());
    }
}

#[test]
fn serving_ca_is_replaced_only_on_new_hub() {
    let (ca, old, new) = (FleetCa::new(generate_ca()), serving_ca(&generate_ca()), serving_ca(&generate_ca()));
    for (current, expected) in [
        (vec![fleet_ca("a", &ca)], "create"),
        (vec![fleet_ca("a", &ca), old.clone()], "unchanged"),
        (vec![fleet_ca("b", &ca), new.clone()], "update"),
        (vec![fleet_ca("a", &ca), new.clone()], "keep"),
        (vec![fleet_ca("b", &ca), new.clone(), enrolment(&ca)], "keep"),
    ] {
        assert_eq!(verb(&[fleet_ca("a", &ca), old.clone()], &current, "spokegate-serving-ca"), expected);
    }
}

#[test]
fn recreated_spoke_adopts_saved_enrolment_and_suspension_only_on_new_hub() {
    let ca = FleetCa::new(generate_ca());
    let saved = [fleet_ca("a", &ca), enrolment(&ca), spoke("first", json!({"suspended": true}))];
    let recreated = spoke("second", json!({"passThrough": "none"}));
    assert_eq!(verb(&saved, &[fleet_ca("a", &ca), recreated.clone()], "spokegate-enrolment.edge"), "keep");
    let after = restored(&objects(&saved), live(&[fleet_ca("b", &ca), recreated]));
    let spoke = json!(after.get(Kind::Spoke, "edge"));
    assert_eq!(spoke["metadata"]["annotations"]["spokegate.io/enrolment"], "0a".repeat(16));
    assert_eq!((&spoke["spec"]["suspended"], &spoke["spec"]["passThrough"]), (&json!(true), &json!("none")));
}

fn joined(mut spoke: Value, id: &str) -> Value {
    spoke["metadata"]["annotations"] = json!({"spokegate.io/joined": "true", "spokegate.io/enrolment": id.repeat(16)});
    spoke
}

fn damaged_enrolment(ca: &FleetCa) -> Value {
    let mut secret = enrolment(ca);
    secret["data"] = json!({});
    secret
}

#[test]
fn resumed_restore_keeps_suspension_and_takes_key_only_from_later_enrolment() {
    let ca = FleetCa::new(generate_ca());
    let saved_spoke = joined(spoke("first", json!({"suspended": true, "agentPublicKey": "saved"})), "0a");
    let saved = objects(&[fleet_ca("a", &ca), enrolment(&ca), saved_spoke]);
    let with_key = |uid| spoke(uid, json!({"agentPublicKey": "live"}));
    let older = enrolment_of_join(&ca, "09", "2027-01-01T00:00:00Z");
    for (current, key) in [
        (vec![fleet_ca("b", &ca), with_key("second")], "live"),
        (vec![fleet_ca("a", &ca), older, joined(with_key("first"), "09")], "saved"),
        (vec![fleet_ca("a", &ca), damaged_enrolment(&ca), with_key("first")], "live"),
    ] {
        let steps = plan(&saved, &live(&current)).unwrap();
        assert_eq!(steps.iter().any(|step| step.reason.contains("agentPublicKey")), key == "saved");
        for stage in steps.iter().map(|step| step.stage) {
            let after = restored(&saved, restored_up_to(stage, &saved, live(&current)));
            let spoke = json!(after.get(Kind::Spoke, "edge"));
            assert_eq!(spoke["metadata"]["annotations"]["spokegate.io/enrolment"], "0a".repeat(16), "{stage:?}");
            assert_eq!(spoke["spec"], json!({"suspended": true, "agentPublicKey": key}), "{stage:?}");
        }
    }
}

#[test]
fn invalidated_enrolment_is_not_restored() {
    let (ca, serving) = (FleetCa::new(generate_ca()), serving_ca(&generate_ca()));
    let (first, recreated) = (spoke("first", json!({})), spoke("second", json!({})));
    let saved = objects(&[fleet_ca("a", &ca), serving.clone(), enrolment(&ca), first.clone()]);
    let mut restored_hub = restored(&saved, live(&[]));
    restored_hub.0.remove(&(Kind::Secret, "spokegate-enrolment.edge".into())).unwrap();
    restored_hub.0.extend(live(std::slice::from_ref(&recreated)).0);
    for current in [
        live(&[serving.clone(), recreated.clone()]),
        live(&[serving.clone(), fleet_ca("b", &ca), recreated.clone()]),
        live(&[serving.clone(), enrolment(&ca), recreated.clone()]),
        live(&[serving.clone(), damaged_enrolment(&ca), recreated]),
        live(&[serving, damaged_enrolment(&ca), joined(first, "0b")]),
        restored_hub,
    ] {
        let after = restored(&saved, current.clone());
        for (kind, name) in [(Kind::Spoke, "edge"), (Kind::Secret, "spokegate-enrolment.edge")] {
            assert_eq!(after.get(kind, name), current.get(kind, name));
        }
    }
}

const SAMPLE: &str = include_str!("backup-v1.json");

#[test]
fn backup_format_v1_round_trips() {
    let backup = read(SAMPLE);
    assert_eq!(Kind::ALL.map(|kind| backup.objects.of_kind(kind).count()), [1, 1, 1, 1, 0, 0]);
    assert_eq!(backup.namespace.as_deref(), Some("spokegate"));
    assert_eq!(backup.objects.revocations().unwrap().digests().collect::<Vec<_>>(), ["0b"]);
    let written = backup.to_json(humantime::parse_rfc3339("2027-01-05T09:30:12Z").unwrap());
    assert_eq!(serde_json::from_str::<Value>(&written).unwrap(), serde_json::from_str::<Value>(SAMPLE).unwrap());
    let later = Backup::default().read(SAMPLE.replace("\"version\": 1", "\"version\": 2").as_bytes());
    assert!(later.unwrap_err().to_string().contains("not in format 1"));
}

#[test]
fn locks_are_restored_first_and_policies_last() {
    let mut backup = read(SAMPLE);
    backup.read(include_bytes!("backup-v1-access.json")).unwrap();
    let steps = plan(&backup.objects, &live(&[])).unwrap();
    assert_eq!((steps[0].kind, steps[steps.len() - 1].kind), (Kind::Lock, Kind::AccessPolicy));
}

#[test]
fn a_lock_that_holds_less_than_the_saved_one_gets_a_copy_beside_it() {
    let lock = |spec| json!({"apiVersion": "spokegate.io/v1alpha1", "kind": "Lock", "metadata": {"name": "bob"}, "spec": spec});
    let saved = objects(&[lock(json!({"users": ["bob"], "groups": ["temps"]}))]);
    for (spec, locks) in [
        (json!({"users": ["eve", "bob"], "groups": ["temps"], "message": "later"}), 1),
        (json!({"users": ["bob"]}), 2),
        (json!({"users": ["bob"], "groups": ["temps"], "until": "2027-01-05T09:30:12Z"}), 2),
        (json!({"users": ["bob"], "groups": ["temps"], "clusterSelector": {"matchLabels": {"env": "prod"}}}), 2),
    ] {
        let after = restored(&saved, live(&[lock(spec.clone())]));
        assert_eq!(
            (after.of_kind(Kind::Lock).count(), &after.get(Kind::Lock, "bob").unwrap().data["spec"]),
            (locks, &spec)
        );
        assert!(plan(&saved, &after).unwrap().iter().all(|step| step.action.verb() == "unchanged"));
    }
}

#[test]
fn utf16_crlf_backup_is_readable() {
    let text = format!("\u{feff}{}", SAMPLE.replace('\n', "\r\n"));
    let utf16 = read(text.encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<_>>());
    assert!(read(SAMPLE).objects == utf16.objects);
}

#[test]
fn unquoted_label_stays_string_and_invalid_name_is_rejected() {
    let text =
        "apiVersion: spokegate.io/v1alpha1\nkind: Spoke\nmetadata: {name: edge, labels: {commit: 12e4567}}\nspec: {}";
    let mut backup = read(text);
    assert_eq!(json!(backup.objects.get(Kind::Spoke, "edge"))["metadata"]["labels"]["commit"], "12e4567");
    assert!(backup.read(text.replace("edge", "Édge").as_bytes()).unwrap_err().to_string().contains("has the name"));
}

proptest! {
    #![proptest_config(seeded_with(8, 64))]

    #[test]
    fn restore_unions_revocations_and_is_idempotent(
        [saved, current] in prop::array::uniform2(
            prop::collection::btree_map("[abc]", (0..3u8, prop::collection::vec("[0-3]", 0..3)), 0..4),
        ),
    ) {
        let (saved, current) = (objects(&[record(saved)]), live(&[record(current)]));
        let after = restored(&saved, current.clone());
        let digests = |objects: &Objects| -> std::collections::BTreeSet<String> {
            objects.revocations().unwrap().digests().cloned().collect()
        };
        prop_assert_eq!(digests(&after), &digests(&saved) | &digests(&current));
        prop_assert!(plan(&saved, &after).unwrap().iter().all(|step| step.action.verb() == "unchanged"));
    }

    #[test]
    fn truncated_backup_is_rejected_without_quoting_contents(length in 0..SAMPLE.trim_end().len()) {
        prop_assert!(Backup::default().read(SAMPLE.as_bytes()).is_ok());
        let error = Backup::default().read(&SAMPLE.as_bytes()[..length]).unwrap_err().to_string();
        prop_assert!(error.starts_with("it is cut off") || error == "it is empty", "{error}");
    }
}
