use std::{collections::BTreeSet, sync::Arc, time::SystemTime};

use base64::{Engine, prelude::BASE64_STANDARD};
use kube::ResourceExt;
use proptest::{prelude::*, test_runner::RngSeed};
use serde_json::{Value, json};
use spokegate_api::spoke::{PassThrough, SUSPENDED_BY_ANNOTATION, Spoke};
use spokegate_k8s::ObjectMap;
use spokegate_pki::issue::PrivateKey;

use super::{
    addon_status::{self, WriteErrors},
    agent_chart::HubValues,
    config_references::ReferenceError,
    deployment_config::{self, ConfigError},
    manifest_work::Work,
    plan::{Objects, Plan, RenderError, Shared, WorkWrite},
    resources::{AddOn, Cluster, Config, MANAGED_CLUSTER, condition},
    settings::ValuesBySet,
    spoke::{DELETING, SpokeWrite},
};
use crate::{object::Object, settings::Settings};

fn settings() -> Settings {
    let ocm = json!({"enabled": true, "image": {"repository": "quay.io/acme/spokegate", "tag": "1"}});
    let off = json!({"enabled": false});
    let all = json!({"namespace": "glue", "hubNamespace": "gate", "ocm": ocm, "clusterProfiles": off, "argocd": off});
    serde_json::from_value(all).unwrap()
}

fn object(value: Value) -> Object {
    serde_json::from_value(value).unwrap()
}

/// An accepted cluster whose turn has come.
fn installed() -> Objects {
    let status = json!({"conditions": [{"type": "Configured", "status": "True"}]});
    Objects {
        name: "edge".into(),
        cluster: Some(Arc::new(Cluster { is_accepted: true, ..Cluster::default() })),
        addon: Some(Arc::new(AddOn { status, ..AddOn::default() })),
        ..Objects::default()
    }
}

fn spoke(suspended: bool, joined: &str) -> Option<Arc<Spoke>> {
    let time = "2026-01-01T00:00:00Z";
    let joined = json!({"type": "Joined", "status": joined, "reason": "R", "message": "", "lastTransitionTime": time});
    let owners = [MANAGED_CLUSTER.owner("edge", "")];
    let metadata = json!({"name": "edge", "labels": {"spokegate.io/managed-by": "ocm"}, "ownerReferences": owners});
    let spoke = json!({"metadata": metadata, "spec": {"suspended": suspended}, "status": {"conditions": [joined]}});
    Some(Arc::new(serde_json::from_value(spoke).unwrap()))
}

/// The ClusterManagementAddOn names the config `team/shared`, and not `team/other`.
fn with_shared<T>(ca: &str, decide: impl FnOnce(&Shared) -> T) -> T {
    let hub = HubValues { addresses: vec!["hub:8091".into()], ca: ca.into() };
    let config = Arc::new(Config { generation: 1, spec_hash: "new".into(), spec: json!({}) });
    let configs: ObjectMap<Config> =
        ["team/shared", "team/other"].map(|it| (it.into(), config.clone())).into_iter().collect();
    let config_keys = &BTreeSet::from(["team/shared".into()]);
    decide(&Shared { settings: &settings(), hub: Some(&hub), config_keys, configs: Some(&configs) })
}

fn plan(objects: &Objects, ca: &str) -> Plan {
    with_shared(ca, |shared| objects.plan(shared))
}

fn written(plan: Plan) -> Value {
    match plan.work {
        Some(WorkWrite::Create(work) | WorkWrite::Replace(work)) => json!(work),
        other => panic!("{other:?}"),
    }
}

#[test]
fn a_new_ca_replaces_the_pods_only_of_an_agent_that_has_not_joined() {
    let first = written(plan(&installed(), "old"));
    let deployment = |work: &Value| {
        let manifests = work["spec"]["workload"]["manifests"].as_array().unwrap();
        manifests.iter().find(|it| it["kind"] == "Deployment").unwrap().clone()
    };
    for (joined, is_kept) in [("True", true), ("False", false)] {
        let work = Some(Arc::new(Work::read(object(first.clone()))));
        let objects = Objects { work, spoke: spoke(false, joined), ..installed() };
        assert!(plan(&objects, "old").work.is_none());
        assert_eq!(deployment(&written(plan(&objects, "new"))) == deployment(&first), is_kept);
    }
}

#[test]
fn a_hub_that_prunes_the_scrape_type_causes_no_write() {
    let mut stored = written(plan(&installed(), "ca"));
    stored["spec"]["manifestConfigs"][0].as_object_mut().unwrap().remove("feedbackScrapeType").unwrap();
    let objects = Objects { work: Some(Arc::new(Work::read(object(stored)))), ..installed() };
    assert!(plan(&objects, "ca").work.is_none());
}

#[test]
fn only_a_config_that_a_spec_names_is_rendered_and_only_at_its_desired_hash() {
    let entry = json!({"group": "addon.open-cluster-management.io", "resource": "addondeploymentconfigs"});
    for (own, referenced, hash, refusal) in [
        (None, "shared", "new", None),
        (Some("other"), "other", "new", None),
        (None, "other", "new", Some(ReferenceError::NotInSpec)),
        (Some("other"), "shared", "new", Some(ReferenceError::NotInSpec)),
        (None, "shared", "old", Some(ReferenceError::AwaitingRollout)),
        (Some("gone"), "gone", "", Some(ReferenceError::Missing("team/gone".into()))),
    ] {
        let (mut addon, mut reference) = (AddOn::clone(&installed().addon.unwrap()), entry.clone());
        if let Some(name) = own {
            addon.spec = json!({"configs": [entry]});
            (addon.spec["configs"][0]["namespace"], addon.spec["configs"][0]["name"]) = (json!("team"), json!(name));
        }
        reference["desiredConfig"] = json!({"namespace": "team", "name": referenced, "specHash": hash});
        addon.status["configReferences"] = json!([reference]);
        let plan = plan(&Objects { addon: Some(Arc::new(addon)), ..installed() }, "ca");
        assert_eq!(plan.work.is_some(), refusal.is_none());
        assert_eq!(plan.rendered.unwrap().err(), refusal.map(RenderError::Reference));
    }
}

#[test]
fn without_an_addon_a_spoke_is_deleted_unless_that_would_undo_someones_change() {
    type Change = fn(&mut Spoke);
    let changes: [(Change, bool, bool); 8] = [
        (|_| (), true, true),
        (|it| _ = it.labels_mut().insert("reported.spokegate.io/env".into(), "dev".into()), true, true),
        (|it| it.spec.suspended = true, false, true),
        (|it| it.spec.pass_through = PassThrough::None, false, true),
        (|it| _ = it.labels_mut().insert("quarantine".into(), "true".into()), false, true),
        (|it| _ = it.annotations_mut().insert(SUSPENDED_BY_ANNOTATION.into(), "security".into()), false, true),
        (|it| _ = it.annotations_mut().insert(SUSPENDED_BY_ANNOTATION.into(), DELETING.into()), true, true),
        // As restored from a backup.
        (|it| it.owner_references_mut().clear(), false, false),
    ];
    for (row, (change, goes_with_addon, goes_with_cluster)) in changes.into_iter().enumerate() {
        let mut changed = Spoke::clone(&spoke(false, "True").unwrap());
        change(&mut changed);
        let is_suspended = changed.annotations().contains_key(SUSPENDED_BY_ANNOTATION);
        for (cluster, is_deleted) in [(installed().cluster, goes_with_addon), (None, goes_with_cluster)] {
            let objects = Objects { cluster, addon: None, spoke: Some(Arc::new(changed.clone())), ..installed() };
            let write = plan(&objects, "ca").spoke;
            assert_eq!(write == Some(SpokeWrite::Delete), is_deleted, "row {row}");
            assert!(write.is_some() || is_suspended, "row {row} keeps its access");
        }
    }
}

#[test]
fn a_refused_write_is_reported_and_a_status_that_is_right_is_not_written() {
    let (objects, now) = (installed(), SystemTime::now());
    let update = |objects: &Objects, now| {
        let errors = WriteErrors { work: Some("too large".into()), spoke: Some("denied".into()) };
        with_shared("ca", |it| addon_status::update(objects, it, &objects.plan(it), &errors, now))
    };
    let status = update(&objects, now).unwrap();
    assert_eq!(condition(&status, "ManifestApplied")["message"], "cannot write the ManifestWork: too large");
    assert_eq!(condition(&status, "Available")["message"], "cannot write the Spoke: denied");
    let objects = Objects { addon: Some(Arc::new(AddOn { status, ..AddOn::default() })), ..objects };
    assert_eq!(update(&objects, SystemTime::UNIX_EPOCH), None);
}

#[test]
fn the_agent_gets_no_namespace_that_others_use() {
    let namespace = |name: &str| {
        deployment_config::namespace(&json!({"agentInstallNamespace": name}), &settings()).map(String::from)
    };
    for name in ["default", "kube-system", "openshift-monitoring", "open-cluster-management-agent", "gate", "glue"] {
        assert_eq!(namespace(name), Err(ConfigError::SharedNamespace(name.into())));
    }
    for (name, used) in
        [("", "spokegate-agent"), ("open-cluster-management-agent-addon", "spokegate-agent"), ("a", "a")]
    {
        assert_eq!(namespace(name).as_deref(), Ok(used));
    }
}

#[test]
fn mirrors_apply_as_in_ocm() {
    for (registries, image) in [
        (json!([{"source": "quay.io/acme/", "mirror": "m.example/a/"}]), "m.example/a/spokegate:1"),
        (json!([{"mirror": "m.example"}]), "m.example/spokegate:1"),
        (json!([{"source": "ghcr.io", "mirror": "m.example"}]), "quay.io/acme/spokegate:1"),
        (
            json!([{"mirror": "a"}, {"source": "quay.io", "mirror": "b"}, {"source": "x", "mirror": "c"}]),
            "b/acme/spokegate:1",
        ),
    ] {
        let pod = deployment_config::pod_values(&json!({"registries": registries}), &settings().ocm.image);
        assert_eq!(pod.unwrap().image, image);
    }
}

#[test]
fn what_the_agent_chart_refuses_is_refused_by_name() {
    let token = json!({"serviceAccount": "spokegate-impersonator", "services": ["a/b"]});
    for (values, named) in [
        (json!({"access": {"roles": []}}), "unknown field `roles`"),
        (json!({"clusterSets": {"prod": {"nodeSelector": {}}}}), "clusterSets.prod: unknown field `nodeSelector`"),
        (json!({"identity": {"impersonateOnly": {"users": ["a"]}}}), "needs both users and groups"),
        (json!({"services": {"tokens": [token]}}), "own credential spokegate-impersonator"),
    ] {
        let error = serde_json::from_value::<ValuesBySet>(values).unwrap().check().unwrap_err();
        assert!(error.contains(named), "{error}");
    }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 64, rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

    #[test]
    fn a_work_of_any_depth_and_feedback_is_read_and_gives_no_key_but_a_valid_one(
        depth in 0..400_usize,
        damage in proptest::option::of(".{0,40}"),
    ) {
        let key = PrivateKey::generate().unwrap().public();
        let value = damage.clone().unwrap_or_else(|| BASE64_STANDARD.encode(key.pem()));
        let manifest = json!({
            "resourceMeta": {"resource": "secrets", "name": "spokegate-agent-identity"},
            "statusFeedback": {"values": [{"name": "publicKey", "fieldValue": {"string": value}}]},
        });
        let nested = format!("{}1{}", r#"{"a":["#.repeat(depth), "]}".repeat(depth));
        let text = json!({"metadata": {"name": "w"}, "spec": "?", "status": {"resourceStatus": {"manifests": [manifest]}}});
        let work = Work::read(serde_json::from_str(&text.to_string().replacen(r#""?""#, &nested, 1)).unwrap());
        prop_assert_eq!(work.key, damage.is_none().then_some(key));
    }
}
