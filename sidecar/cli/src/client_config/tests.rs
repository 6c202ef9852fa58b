//! Properties of the parsers. `tests/tests/cli/loader` compares their meaning with kubectl's.

use proptest::{prelude::*, sample::select};
use serde_json::{Value, json};
use spokegate_api::fixtures::seeded;

use super::{ClientConfig, Server, parse, schema::ParseError};

fn sample() -> Value {
    let exec = json!({
        "apiVersion": "client.authentication.k8s.io/v1", "command": "s3cret", "interactiveMode": "Never",
        "args": ["s3cret"], "env": [{"name": "A", "value": "s3cret"}], "provideClusterInfo": true,
    });
    let user = json!({"token": "s3cret", "as": "bob", "as-groups": ["a"], "as-user-extra": {"k": ["v"]}, "exec": exec});
    let cluster = json!({"server": "https://me:s3cret@hub", "extensions": [{"name": "e", "extension": {"a": null}}]});
    json!({
        "kind": "Config",
        "current-context": "hub",
        "contexts": [{"name": "hub", "context": {"cluster": "hub", "user": "me"}}],
        "clusters": [{"name": "hub", "cluster": cluster}],
        "users": [{"name": "me", "user": user}],
    })
}

fn pointers(value: &Value, path: &str) -> Vec<String> {
    let children: Vec<(String, &Value)> = match value {
        Value::Object(fields) => fields.iter().map(|(key, it)| (key.clone(), it)).collect(),
        Value::Array(items) => items.iter().enumerate().map(|(index, it)| (index.to_string(), it)).collect(),
        _ => Vec::new(),
    };
    children.into_iter().flat_map(|(key, it)| pointers(it, &format!("{path}/{key}"))).chain([path.into()]).collect()
}

#[test]
fn null_parses_anywhere_and_no_error_quotes_a_secret() {
    let mut selected = 0;
    for pointer in pointers(&sample(), "") {
        for value in [json!(null), json!(""), json!(7), json!(true), json!(["s3cret"]), json!({"s3cret": "s3cret"})] {
            let mut document = sample();
            *document.pointer_mut(&pointer).unwrap() = value.clone();
            let parsed = parse(document.to_string().as_bytes());
            assert!(parsed.is_ok() || !value.is_null(), "{pointer}");
            match parsed.map_err(anyhow::Error::from).and_then(|parsed| ClientConfig::select(&parsed, Some("hub"))) {
                Ok(_) => selected += 1,
                Err(error) => assert!(!format!("{error:#}").contains("s3cret"), "{pointer}: {error:#}"),
            }
        }
    }
    assert!(selected > 30, "{selected}");
}

#[test]
fn a_number_out_of_range_is_a_string() {
    let parsed = parse("# é\ncurrent-context: 12e4567\nusers: [{name: 3e999}]".as_bytes()).unwrap();
    assert_eq!((parsed.current_context.as_deref(), &*parsed.auth_infos[0].name), (Some("12e4567"), "3e999"));
}

#[test]
fn a_large_file_parses_and_a_deep_one_is_refused() {
    let context = |number| format!("- {{name: c{number}, context: {{cluster: a, user: b, namespace: c}}}}\n");
    let large = format!("contexts:\n{}", (0..25_000).map(context).collect::<String>());
    assert_eq!(parse(large.as_bytes()).unwrap().contexts.len(), 25_000);
    assert!(matches!(parse(format!("a:\n{}", "- ".repeat(100_000)).as_bytes()), Err(ParseError::Yaml(_))));
}

proptest! {
    #![proptest_config(seeded(500))]

    #[test]
    fn a_damaged_file_never_panics_or_quotes_a_secret(at in 0..600usize, cut in 0..8usize, put in "[\\PC\n\t]{0,3}") {
        let mut bytes = serde_saphyr::to_string(&sample()).unwrap().into_bytes();
        let at = at % (bytes.len() - cut);
        bytes.splice(at..at + cut, put.bytes());
        prop_assert!(parse(&bytes).err().is_none_or(|error| !error.to_string().contains("s3cret")));
    }

    #[test]
    fn a_server_is_a_url_without_its_password_or_is_refused(
        scheme in select(vec![("https://", true), ("HTTP://", true), ("ftp://", false), (" https://", false)]),
        userinfo in select(vec!["", "me:s3cret@", "me:s3@cret@"]),
        host in select(vec![("hub", true), ("[::1]", true), ("10.0.0.1", true), ("", false), ("a b", false)]),
        port in select(vec![("", true), (":", true), (":6443", true), (":65536", false), (":x", false)]),
        path in "(/[a-zé .]{0,3}){0,3}([?#].{0,3})?",
    ) {
        let parsed = [scheme.0, userinfo, host.0, port.0, &path].concat().parse::<Server>();
        prop_assert_eq!(parsed.is_ok(), scheme.1 && host.1 && port.1);
        if let Ok(url) = parsed.map(|server| server.to_string()) {
            prop_assert!(!url.contains("cret") && !url.ends_with('/') && url.parse::<http::Uri>().is_ok(), "{}", url);
        }
    }
}
