//! The filter's parsers, reached as Envoy reaches them.

use std::{sync::LazyLock, time::Duration};

use serde_json::{Value, json};
use spokegate_policy::{
    callout::CalloutResponse,
    engine::{Action, Engine},
    headers::{Edit, Edits, Headers},
    request::Request,
};
use spokegate_types::{config::FilterConfig, upstreams};

use crate::{Target, bytes};

const ALICE: (&str, &[u8]) = ("authorization", b"Bearer alice");
const FEED: &[u8] = br#"{
    "cursor": "1", "spokes": {"one": {"serverName": "one.test"}},
    "services": [{"namespace": "n", "service": "s", "pathPrefixes": ["/p"]}]
}"#;

static HUB: LazyLock<FilterConfig> = LazyLock::new(|| {
    let rules = json!({
        "issuer": {"url": "i", "audiences": ["a"]},
        "claimMappings": {"username": {"claim": "sub", "prefix": ""}},
    });
    config(json!({"hub": {
        "impersonation": true, "serviceProxy": true, "audit": true,
        "issuers": [{"rules": rules, "keys": {"": "digest"}}],
    }}))
});
static AGENT: LazyLock<FilterConfig> = LazyLock::new(|| config(json!({"agent": {"impersonation": true}})));

fn config(json: Value) -> FilterConfig {
    serde_json::from_value(json).expect("the configuration is valid")
}

/// Each line of the input is a header.
fn lines(input: &[u8]) -> impl Iterator<Item = (&str, &[u8])> {
    input.split(|&byte| byte == b'\n').filter_map(|line| {
        let (name, value) = line.split_at(line.iter().position(|&byte| byte == b':')?);
        Some((std::str::from_utf8(name).ok()?, &value[1..]))
    })
}

/// Decides on a GET, with every TokenReview and SubjectAccessReview accepting alice.
fn decide<'a>(
    config: &FilterConfig,
    path: &'a [u8],
    more: impl IntoIterator<Item = (&'a str, &'a [u8])>,
) -> Option<(Engine, Edits)> {
    let head = [(":method", &b"GET"[..]), (":authority", b"gateway"), (":path", path)];
    let request = Request { headers: head.into_iter().chain(more).collect(), ..Request::default() };
    let mut engine = Engine::new(config.clone());
    let body = br#"{"status": {"allowed": true, "authenticated": true, "user": {"username": "alice"}}}"#;
    let mut decision = engine.on_arrival(1, request, Duration::ZERO);
    let mut feed = Some(FEED);
    while engine.tick_period() == Some(Duration::from_millis(1)) {
        engine.tick(Duration::ZERO);
        match engine.next_action(Duration::ZERO) {
            Some(Action::Dispatch(key, callout)) if callout.upstream == upstreams::FEED => {
                if let Some(body) = feed.take() {
                    engine.on_callout_response(key, &CalloutResponse { status: Some(200), body });
                }
            }
            Some(Action::Dispatch(key, _)) => {
                engine.on_callout_response(key, &CalloutResponse { status: Some(200), body })
            }
            Some(Action::Resume(_, last)) => decision = Some(last),
            _ => {}
        }
    }
    let decision = decision.expect("every request gets a decision");
    let line = format!("{{{}\"status\":0}}", decision.audit.unwrap_or_default());
    assert!(!line.contains('\n') && serde_json::from_str::<Value>(&line).is_ok(), "{line}");
    Some((engine, decision.outcome.ok()?))
}

fn written<'a>(edits: &'a Edits, wanted: &'a str) -> impl Iterator<Item = &'a [u8]> {
    let fields = edits.0.iter().flat_map(|edit| match edit {
        Edit::Add(name, value) => vec![(&**name, value.as_bytes())],
        Edit::AddAll(all) => all.iter().map(|(name, value)| (&**name, value.as_bytes())).collect(),
        Edit::Replace(name, value) => vec![(*name, value.as_bytes())],
        _ => Vec::new(),
    });
    fields.filter(move |(name, _)| *name == wanted).map(|(_, value)| value)
}

pub const PATH: Target = Target {
    name: "path",
    seeds: || bytes(&["/one/api/v1/namespaces/n/services/http:s:80/proxy-service/p/%2e?a", "/one/apis/g/v/watch/r/n"]),
    run: |input| {
        let Some((_, edits)) = decide(&HUB, input, [ALICE]) else { return false };
        let (rest, sent) =
            (input.strip_prefix(b"/one").expect("only its name reaches a cluster"), written(&edits, ":path").next());
        assert!(sent == Some(rest) || sent == Some(&[b"/", rest].concat()));
        true
    },
};

pub const CREDENTIAL: Target = Target {
    name: "credential",
    seeds: || {
        bytes(&[
            "sec-websocket-protocol:v5, base64url.bearer.authorization.k8s.io.YWxpY2U\nupgrade:websocket",
            "authorization:Bearer e30.eyJpc3MiOiJpIiwiYXVkIjoiYSIsInN1YiI6ImJvYiIsImV4cCI6OX0.c2ln",
            "authorization:bearer alice\nimpersonate-user:b\nimpersonate-extra-a%2fb:c\naudit-id:1\norigin:null",
        ])
    },
    run: |input| {
        let Some((_, edits)) = decide(&HUB, b"/one/api", lines(input)) else { return false };
        let is_removed = edits.0.iter().any(|edit| matches!(edit, Edit::Remove(name) if name == "authorization"));
        assert_eq!(is_removed, lines(input).any(|(name, _)| name == "authorization"));
        assert_eq!((written(&edits, "authorization").count(), written(&edits, "x-spokegate-identity").count()), (0, 1));
        true
    },
};

pub const IDENTITY: Target = Target {
    name: "identity",
    seeds: || {
        bytes(&[r#"{"username":"system:a","uid":"1","groups":["system:masters","g\u00e9"],"extra":{"K/k":["v"]}}"#])
    },
    run: |input| {
        let Some((_, edits)) = decide(&AGENT, b"/api", [("x-spokegate-identity", input)]) else { return false };
        assert_eq!(written(&edits, "impersonate-user").filter(|user| !user.is_empty()).count(), 1);
        for name in written(&edits, "impersonate-user").chain(written(&edits, "impersonate-group")) {
            assert!(name.trim_ascii() == name && !name.iter().any(|byte| b"\0\r\n".contains(byte)));
            assert!(!name.starts_with(b"system:") || name == b"system:authenticated");
        }
        true
    },
};

pub const RESPONSE: Target = Target {
    name: "response",
    seeds: || {
        bytes(&["location:https://gateway/api/../apis/%2e?a#b\nset-cookie:a=b; Path=/x; Domain=d", "location:../a"])
    },
    run: |input| {
        let (mut engine, _) = decide(&HUB, b"/one/api/v1", [ALICE]).expect("alice is allowed");
        let response = || Headers::from_iter([(":status", &b"302"[..])].into_iter().chain(lines(input)));
        let Some(Ok(edits)) = engine.on_response(1, response, String::new) else { return false };
        for location in written(&edits, "location") {
            let path = location.split(|byte| b"?#".contains(byte)).next().unwrap_or_default();
            assert!(
                [path, b"/"].concat().starts_with(b"/one/") && !path.split(|&b| b == b'/').any(|part| part == b"..")
            );
        }
        true
    },
};
