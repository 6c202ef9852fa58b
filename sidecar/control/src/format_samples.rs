//! Every stored format and control message, as its first release wrote it. Later releases must read
//! these for ever: add samples, and never change one.
//!
//! Keys and certificates are made at test time, and replace each `$NAME` placeholder.

use std::time::SystemTime;

use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use proptest::prelude::*;
use serde::{Serialize, de::DeserializeOwned};
use serde_json::{Value, json};
use spokegate_api::{
    fixtures::seeded,
    format::{self, FormatError},
};
use spokegate_storage::{
    enrolment::Enrolment,
    fixtures::{bundle, new_ca},
    fleet_ca::FleetCa,
    join_bundle::JoinBundle,
};

use crate::{
    agent_identity::StoredIdentity,
    messages::{AgentConfigUpdate, AgentStatus},
};

const FLEET_CA: &str = r#"{"version":1,"origin":"o","signer":{"certificate":$CA,"key":$CA_KEY},
    "rotation":{"incoming":{"certificate":$CA,"key":$CA_KEY},"outgoing":[$CA],"forced":false,
        "deadline":"2027-01-08T00:00:00Z","settled":"2027-01-01T00:00:05.250000000Z"},
    "retired":[{"certificate":$CA,"link":$CA}]}"#;
const ENROLMENT: &str = r#"{"version":1,"id":"01010101010101010101010101010101","key":$PUBLIC_KEY,
    "origin":"o","request":"again","spokeUid":"a","secretUid":"b"}"#;
const JOIN_BUNDLE: &str =
    r#"{"version":1,"addresses":["hub.example:8091"],"trust":[$CA],"certificate":$LEAF,"key":$LEAF_KEY}"#;
const CONFIG_UPDATE: &str = r#"{"version":1,"digest":"d","trust":[$CA],"addresses":["[fd00::1]:443"],"tunnelled":true,
    "directive":{},"certificate":$LEAF}"#;
const AGENT_STATUS: &str = r#"{"version":1,"agentVersion":"0.1.0","signingRequest":"r","orders":"d",
    "clock":"2027-01-01T00:00:00Z","problems":["p"],"unready":"u"}"#;
const IDENTITY: &str = r#"{"version":1,"certificate":$LEAF,
    "orders":{"digest":"d","trust":[$CA],"addresses":["hub.example:8091"],"tunnelled":false,"directive":{}},
    "formerAddresses":["10.0.0.1:8091"],"invited":"2027-01-01T00:00:00Z","spentCAs":["c"]}"#;

// With the fields that release 2 added. A reader may ignore them, so the version is the same.
const ENROLMENT_2: &str = r#"{"version":1,"id":"01010101010101010101010101010101","key":$PUBLIC_KEY,
    "origin":"o","spokeUid":"a","secretUid":"b","spokeGeneration":3,"enrolledAt":"2027-01-01T00:00:00Z",
    "voidedAt":"2027-01-02T00:00:00Z","clusterUid":"c","agent":$AGENT,
    "keyClaims":[{"fingerprint":"f","since":"2027-01-01T00:00:05.250000000Z"}]}"#;
const AGENT_STATUS_2: &str = r#"{"version":1,"agentVersion":"0.2.0","signingRequest":"r","orders":null,
    "clock":"2027-01-01T00:00:00Z","problems":[],"agent":$AGENT}"#;
const AGENT_2: &str = r#"{"release":2,"clusterUid":"c","capabilities":["builtInNames","tokenScopes"],
    "passThrough":{"serviceAccounts":["ci/*"],"all":true,"keysUnread":true,"problem":"p",
        "keys":[{"kty":"EC","kid":"a","crv":"P-256","x":"AQ","y":"Ag"},{"kty":"RSA","kid":"b","n":"Aw","e":"AQAB"}]}}"#;
const IDENTITY_2: &str = r#"{"version":1,"certificate":$LEAF,
    "orders":{"digest":"d","trust":[$CA],"addresses":[],"tunnelled":true,"directive":{},
        "joinsByKey":true,"retiredCAs":["r"]},
    "formerAddresses":[],"invited":"2027-01-01T00:00:00Z","spentCAs":[],"clusterUid":"c"}"#;
const AGENT_STATUS_KUBERNETES: &str = r#"{"version":1,"agentVersion":"0.2.0","signingRequest":"r","orders":null,
    "clock":"2027-01-01T00:00:00Z","problems":[],"agent":{"release":2,"kubernetesVersion":"v1.34.3","capabilities":[]}}"#;
const CONFIG_UPDATE_VERSIONED: &str = r#"{"version":1,"digest":"d","configVersion":7,"trust":[$CA],"addresses":[],
    "tunnelled":true,"directive":{}}"#;
const AGENT_STATUS_VERSIONED: &str = r#"{"version":1,"agentVersion":"0.2.0","signingRequest":"r","orders":"d",
    "configVersion":7,"clock":"2027-01-01T00:00:00Z","problems":[]}"#;
const IDENTITY_VERSIONED: &str = r#"{"version":1,"certificate":$LEAF,
    "orders":{"digest":"d","configVersion":7,"trust":[$CA],"addresses":[],"tunnelled":true,"directive":{}},
    "formerAddresses":[],"invited":"2027-01-01T00:00:00Z","spentCAs":[]}"#;
const CONFIG_UPDATE_ROLES: &str = r#"{"version":1,"digest":"d","trust":[$CA],"addresses":[],"tunnelled":true,
    "directive":{},"roles":{"a":{"id":"1","role":{"clusterRole":"edit","namespaces":["n"]}},
        "b":{"id":"2","role":{"clusterRole":"view","clusterWide":true}}}}"#;
const IDENTITY_ROLES: &str = r#"{"version":1,"certificate":$LEAF,
    "orders":{"digest":"d","trust":[$CA],"addresses":[],"tunnelled":true,"directive":{},
        "roles":{"a":{"id":"1","role":{"clusterRole":"edit","namespaces":["n"]}}}},
    "formerAddresses":[],"invited":"2027-01-01T00:00:00Z","spentCAs":[]}"#;
const AGENT_STATUS_ROLES: &str = r#"{"version":1,"agentVersion":"0.2.0","signingRequest":"r","orders":"d",
    "clock":"2027-01-01T00:00:00Z","problems":[],"roles":{"digest":"r","report":$ROLE_REPORT}}"#;
const ENROLMENT_ROLES: &str = r#"{"version":1,"id":"01010101010101010101010101010101","key":$PUBLIC_KEY,
    "origin":"o","spokeUid":"a","roles":$ROLE_REPORT}"#;
const ROLE_REPORT: &str = r#"{"leftovers":["c"],"isTruncated":true,
    "policies":{"a":{"id":"1"},"b":{"id":"2","problem":{"reason":"NotAllowed","message":"m"}}}}"#;

fn render(sample: &str) -> String {
    let ca = new_ca();
    let (leaf, signer) = (bundle(&ca, 1, SystemTime::now()), ca.signer);
    let parts = [
        ("$CA_KEY", signer.key().pem()),
        ("$CA", signer.certificate().pem()),
        ("$LEAF_KEY", leaf.key.pem()),
        ("$LEAF", leaf.certificate.pem()),
        ("$PUBLIC_KEY", leaf.key.public().pem()),
    ];
    parts.iter().fold(sample.replace("$AGENT", AGENT_2).replace("$ROLE_REPORT", ROLE_REPORT), |text, (name, pem)| {
        text.replace(name, &json!(pem).to_string())
    })
}

#[track_caller]
fn assert_round_trips<T: Serialize + DeserializeOwned>(sample: &str) {
    let mut sample: Value = serde_json::from_str(&render(sample)).unwrap();
    let rewritten = |value: &Value| {
        format::read::<T>(value.to_string().as_bytes()).map(|it| serde_json::from_slice(&format::write(&it)).unwrap())
    };
    let original = sample.clone();
    assert_eq!(rewritten(&sample), Ok(original.clone()));
    sample["unknownField"] = json!(["of a later release"]);
    assert_eq!(rewritten(&sample), Ok(original));
    sample["version"] = json!(2);
    assert_eq!(rewritten(&sample), Err(FormatError::Version(2)));
}

#[test]
fn every_version_1_format_round_trips() {
    assert_round_trips::<FleetCa>(FLEET_CA);
    assert_round_trips::<Enrolment>(ENROLMENT);
    assert_round_trips::<JoinBundle>(JOIN_BUNDLE);
    assert_round_trips::<AgentConfigUpdate>(CONFIG_UPDATE);
    assert_round_trips::<AgentStatus>(AGENT_STATUS);
    assert_round_trips::<StoredIdentity>(IDENTITY);
    assert_round_trips::<Enrolment>(ENROLMENT_2);
    assert_round_trips::<AgentStatus>(AGENT_STATUS_2);
    assert_round_trips::<AgentStatus>(AGENT_STATUS_KUBERNETES);
    assert_round_trips::<StoredIdentity>(IDENTITY_2);
    assert_round_trips::<AgentConfigUpdate>(CONFIG_UPDATE_VERSIONED);
    assert_round_trips::<AgentStatus>(AGENT_STATUS_VERSIONED);
    assert_round_trips::<StoredIdentity>(IDENTITY_VERSIONED);
    assert_round_trips::<AgentConfigUpdate>(CONFIG_UPDATE_ROLES);
    assert_round_trips::<StoredIdentity>(IDENTITY_ROLES);
    assert_round_trips::<AgentStatus>(AGENT_STATUS_ROLES);
    assert_round_trips::<Enrolment>(ENROLMENT_ROLES);
    JoinBundle::decode(format!("spokegate-join.{}", BASE64_URL_SAFE_NO_PAD.encode(render(JOIN_BUNDLE)))).unwrap();
}

proptest! {
    #![proptest_config(seeded(300))]

    #[test]
    fn corrupt_input_never_panics_and_is_not_quoted_in_errors(at: prop::sample::Index, byte: u8) {
        let corrupted = |sample| {
            let mut bytes = render(sample).into_bytes();
            *at.get_mut(&mut bytes) = byte;
            bytes
        };
        let _ = (format::read::<AgentConfigUpdate>(&corrupted(CONFIG_UPDATE)), format::read::<AgentStatus>(&corrupted(AGENT_STATUS)));
        let _ = format::read::<AgentStatus>(&corrupted(AGENT_STATUS_2)).map(|status| status.agent.sanitized());
        if let Err(error) = FleetCa::read(&corrupted(FLEET_CA)) {
            prop_assert!(error.to_string().len() < 80);
        }
    }
}
