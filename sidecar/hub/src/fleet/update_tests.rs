//! Tests of the fleet index across updates.

use std::{
    sync::Arc,
    time::{Duration, SystemTime},
};

use proptest::{collection::vec, option, prelude::*};
use serde_json::{Value, json};
use spokegate_api::{
    fixtures::{reporting, seeded},
    spoke::{CLUSTER_SET_LABEL, Spoke},
};
use spokegate_k8s::ObjectMap;
use spokegate_pki::issue::{PrivateKey, PublicKey};
use spokegate_services::ExposedServices;
use spokegate_storage::{
    enrolment::Enrolment,
    hub_secret::{HubSecret, enrolment_name, enrolment_secret},
};
use spokegate_supervisor::Cursor;
use spokegate_tunnel::Transport;

use super::{index::FleetIndex, parsed_spoke::ParsedSpoke, tests::parse};

#[derive(Default)]
struct Hub {
    spokes: ObjectMap<ParsedSpoke>,
    secrets: ObjectMap<HubSecret>,
    exposed: Arc<ExposedServices>,
    index: FleetIndex,
    cursor: Cursor,
}

impl Hub {
    fn set_spoke(&mut self, name: &str, set: &str, spec: Option<Value>) {
        let metadata = json!({"name": name, "uid": name, "labels": {CLUSTER_SET_LABEL: set}});
        self.spokes.set(name.into(), spec.map(|spec| parse(json!({"metadata": metadata, "spec": spec}))));
    }

    /// The agent reports `keys` at this second.
    fn set_enrolment(&mut self, name: &str, key: &PublicKey, keys: Option<&[u8]>, second: u64) {
        let (cluster, mut spoke) = (name.parse().unwrap(), Spoke::new(name, Default::default()));
        spoke.metadata.uid = Some(name.into());
        let secret = keys.and_then(|keys| {
            let mut enrolment = Enrolment::new([1; 16].into(), key.clone(), String::new(), &spoke, None);
            enrolment.update_agent_info(reporting(name, keys), SystemTime::UNIX_EPOCH + Duration::from_secs(second));
            enrolment.secret_uid = Some(name.into());
            let mut secret = enrolment_secret(None, &cluster, &enrolment);
            (secret.metadata.uid, secret.metadata.resource_version) = (Some(name.into()), Some(second.to_string()));
            HubSecret::read(secret)
        });
        self.secrets.set(enrolment_name(&cluster), secret.map(Arc::new));
    }

    /// Returns the entries that count as changed.
    fn update(&mut self) -> Vec<String> {
        self.index.update(&Default::default(), &self.exposed, &self.spokes, &self.secrets);
        self.index
            .entries
            .changed_keys(&mut self.cursor, self.index.entries.keys())
            .iter()
            .map(ToString::to_string)
            .collect()
    }
}

#[test]
fn a_change_reaches_only_the_entries_that_depend_on_it() {
    let mut hub = Hub::default();
    for number in 0..200 {
        hub.set_spoke(&format!("c{number}"), if number == 9 { "prod" } else { "test" }, Some(json!({})));
    }
    assert_eq!(hub.update().len(), 200);
    hub.set_spoke("c1", "test", Some(json!({"suspended": true, "extraIdentifiers": "host=db"})));
    hub.set_spoke("c2", "test", Some(json!({"extraIdentifiers": "host=db"})));
    assert_eq!(hub.update(), ["c1", "c2"]);
    hub.set_spoke("c1", "", None);
    assert_eq!(hub.update(), ["c1", "c2"]);

    let entry =
        |set: Value| serde_json::from_value(json!({"namespace": "n", "service": "s", "clusterSet": set})).unwrap();
    hub.exposed = Arc::new(ExposedServices { services: vec![entry(json!("prod"))] });
    assert_eq!(hub.update(), ["c9"]);
    hub.exposed = Arc::new(ExposedServices { services: vec![entry(Value::Null), entry(json!("prod"))] });
    assert_eq!(hub.update().len(), 100);
    hub.set_spoke("c99", "test", Some(json!({"suspended": true})));
    assert_eq!(hub.update().len(), 99);
    assert!(hub.index.entries["c99"].tunnel_route().suspended && !hub.index.has_outdated_entries());
    assert!(hub.update().is_empty());
}

#[test]
fn an_unreadable_field_keeps_its_last_good_value_and_the_others_apply() {
    let mut hub = Hub::default();
    let mut update = |spec| {
        hub.set_spoke("edge", "", Some(spec));
        hub.update();
        let entry = &hub.index.entries["edge"];
        (entry.transport.clone(), entry.spoke.spec.suspended, entry.problem.is_some())
    };
    for _ in 0..2 {
        assert_eq!(update(json!({"transport": "mesh"})), (Transport::Unusable, false, true));
    }
    let (direct, transport) = (json!({"address": "a:1"}), Transport::Direct("a:1".parse().unwrap()));
    assert_eq!(update(json!({"transport": "direct", "direct": direct})), (transport.clone(), false, false));
    assert_eq!(
        update(json!({"transport": "mesh", "direct": direct, "suspended": true})),
        (transport.clone(), true, true)
    );
    assert_eq!(update(json!({"transport": "mesh", "direct": 7, "suspended": "no"})), (transport, true, true));
}

proptest! {
    #![proptest_config(seeded(100))]

    #[test]
    fn a_sequence_of_updates_ends_as_one_update_would(
        steps in vec(("[abc]", option::weighted(0.8, ("[xy]", any::<bool>())), option::weighted(0.8, vec(1..3u8, 0..3)), 0..3), 1..12),
    ) {
        let (mut hub, key) = (Hub::default(), PrivateKey::generate().unwrap().public());
        for (second, (name, spoke, keys, changed)) in (0..).zip(steps) {
            if changed != 0 {
                let (set, suspended) = spoke.unzip();
                hub.set_spoke(&name, &set.unwrap_or_default(), suspended.map(|it| json!({"suspended": it})));
            }
            if changed != 1 {
                hub.set_enrolment(&name, &key, keys.as_deref(), second);
            }
            hub.update();
            let mut anew = FleetIndex::default();
            anew.update(&Default::default(), &hub.exposed, &hub.spokes, &hub.secrets);
            prop_assert!(hub.index.entries == anew.entries && hub.index.orphans == anew.orphans);
            prop_assert_eq!((&hub.index.summary, hub.index.had_ca()), (&anew.summary, anew.had_ca()));
        }
    }
}
