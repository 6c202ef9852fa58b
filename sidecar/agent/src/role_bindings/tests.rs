//! The reconciler against a cluster in memory, whose writes can fail.

use std::sync::{Arc, Mutex};

use futures::executor::block_on;
use proptest::{
    collection::{btree_set, vec},
    prelude::*,
    test_runner::TestRunner,
};
use serde_json::{Value, json};
use spokegate_api::{access::Role, fixtures::seeded, settings::AgentSettings};
use spokegate_control::roles::{PolicyRole, Roles};
use spokegate_storage::role_report::{RoleReason, RoleReport};
use tokio::sync::watch;

use super::{objects::Objects, reconciler::Reconciler, *};

const NAMESPACES: [&str; 5] = ["shop", "team-a", "kube-system", "kube-public", "spokegate-agent"];

#[derive(Default)]
struct MemoryStore {
    bindings: Mutex<Vec<StoredBinding>>,
    /// As with a finalizer.
    ignores_deletes: bool,
    refuses_creates: bool,
}

impl BindingStore for MemoryStore {
    async fn observe(&self) -> Result<Observed, StoreError> {
        Ok(Observed { bindings: self.bindings.lock().unwrap().clone(), namespaces: NAMESPACES.map(Into::into).into() })
    }

    async fn create(&self, binding: &Binding) -> Result<(), StoreError> {
        if self.refuses_creates {
            return Err(StoreError::Forbidden("no".into()));
        }
        let stored = StoredBinding { binding: binding.clone(), uid: String::new(), is_intact: true, is_deleted: false };
        self.bindings.lock().unwrap().push(stored);
        Ok(())
    }

    async fn delete(&self, stored: &StoredBinding) -> Result<(), StoreError> {
        self.bindings.lock().unwrap().retain(|it| self.ignores_deletes || it != stored);
        Ok(())
    }

    async fn changed(&mut self) {
        std::future::pending().await
    }
}

fn reconciler(values: Value) -> Reconciler<MemoryStore> {
    let settings: AgentSettings = serde_json::from_value(values).unwrap();
    Reconciler {
        settings: Arc::new(settings),
        store: MemoryStore::default(),
        roles: watch::channel(None).1,
        places: Default::default(),
    }
}

/// With no namespace, cluster-wide.
fn reconcile(reconciler: &mut Reconciler<MemoryStore>, uid: &str, role: &str, namespaces: Vec<String>) -> RoleReport {
    let role = Role { cluster_role: role.into(), cluster_wide: namespaces.is_empty(), namespaces };
    let roles = Roles([("p".into(), PolicyRole { id: role.binding_id(uid), role })].into());
    block_on(reconciler.reconcile(&roles)).unwrap().unwrap().report
}

#[test]
fn the_subject_is_the_group_as_the_filter_maps_it() {
    let bound = |identity| {
        let mut reconciler = reconciler(json!({"access": {"clusterWideRoles": ["view"]}, "identity": identity}));
        let problem = reconcile(&mut reconciler, "1", "view", Vec::new()).policies["p"].problem.clone();
        let groups = reconciler.store.bindings.into_inner().unwrap().pop().map(|it| it.binding.group);
        groups.ok_or_else(|| problem.unwrap().reason)
    };
    assert_eq!(bound(json!({})).unwrap(), "spokegate:access:p");
    let narrowed = |group| json!({"prefix": "hub:", "impersonateOnly": {"groups": [group]}});
    assert_eq!(bound(narrowed("hub:spokegate:access:p")).unwrap(), "hub:spokegate:access:p");
    for identity in [narrowed("hub:dev"), json!({"prefix": "system:"}), json!({"deniedGroups": ["spokegate:*"]})] {
        assert_eq!(bound(identity), Err(RoleReason::NotAllowed));
    }
}

#[test]
fn an_object_is_the_agents_only_by_both_name_and_label_and_any_edit_of_what_it_grants_shows() {
    let id = spokegate_types::access::BindingId("1".into());
    let binding = Binding { policy: "p".into(), namespace: None, id, cluster_role: "view".into(), group: "g".into() };
    let is_as_made = |pointer: &str, value: Value| {
        let mut object = json!(Objects("own".into()).write(&binding, "owner".into()));
        object["metadata"]["uid"] = json!("uid");
        *object.pointer_mut(pointer).unwrap() = value;
        let stored = Objects("own".into()).read(&serde_json::from_value(object).unwrap())?;
        Some(stored.is_intact && stored.binding == binding)
    };
    assert_eq!(is_as_made("/metadata/uid", json!("any")), Some(true));
    assert_eq!(is_as_made("/metadata/name", json!("copy")), None);
    assert_eq!(is_as_made("/metadata/labels", json!({"spokegate.io/bound-by": "other"})), None);
    for pointer in ["/subjects/0/kind", "/subjects/0/name", "/roleRef/kind", "/metadata/ownerReferences/0/name"] {
        assert_eq!(is_as_made(pointer, json!("other")), Some(false), "{pointer}");
    }
}

#[test]
fn only_what_the_values_allow_is_bound_and_an_id_is_reported_only_once_older_bindings_are_gone() {
    let roles = || btree_set("view|edit", 0..3);
    let values = (roles(), btree_set("\\*|shop|team-\\*|kube-\\*|kube-public|spokegate-agent", 0..4), roles());
    let places = btree_set("shop|team-a|team-missing|kube-system|kube-public|spokegate-agent", 0..3);
    let steps = vec(("1|2", "view|edit", places, prop::bool::weighted(0.2), prop::bool::weighted(0.2)), 1..6);
    let counts = Mutex::new([0, 0]);
    let check = TestRunner::new(seeded(500)).run(&(values, steps), |((roles, patterns, wide), steps)| {
        let access = json!({"clusterRoles": roles, "namespaces": patterns, "clusterWideRoles": wide});
        let mut reconciler = reconciler(json!({"access": access}));
        for (uid, role, places, ignores_deletes, refuses_creates) in steps {
            (reconciler.store.ignores_deletes, reconciler.store.refuses_creates) = (ignores_deletes, refuses_creates);
            let is_allowed = |place: &&String| match place.as_str() {
                "shop" => patterns.contains("*") || patterns.contains("shop"),
                "team-a" => patterns.contains("*") || patterns.contains("team-*"),
                "kube-public" => patterns.contains("kube-public"),
                _ => false,
            };
            let expected: Vec<_> = match places.is_empty() {
                true => wide.contains(&role).then_some(None).into_iter().collect(),
                false => {
                    places.iter().filter(is_allowed).filter(|_| roles.contains(&role)).cloned().map(Some).collect()
                }
            };
            let report = reconcile(&mut reconciler, &uid, &role, places.into_iter().collect());
            let (status, stored) = (&report.policies["p"], reconciler.store.bindings.lock().unwrap().clone());
            let is_current = |it: &StoredBinding| it.binding.id == status.id && it.binding.cluster_role == role;
            prop_assert_eq!(report.leftovers.is_empty(), stored.iter().all(is_current));
            prop_assert_eq!(status.is_bound(), !stored.is_empty() && stored.iter().all(is_current));
            if !ignores_deletes && !refuses_creates {
                prop_assert_eq!(Vec::from_iter(stored.into_iter().map(|it| it.binding.namespace)), expected);
            }
            counts.lock().unwrap()[usize::from(status.is_bound())] += 1;
        }
        Ok(())
    });
    check.unwrap();
    assert!(counts.into_inner().unwrap().iter().all(|count| *count > 100));
}
