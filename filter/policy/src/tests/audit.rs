//! The filter's fields of the audit line.

use proptest::prelude::*;

use super::*;
use crate::request::Body;

const POD: &str = "/cluster1/api/v1/namespaces/a/pods/p";
const PROTOBUF: &str = "application/vnd.kubernetes.protobuf";

/// The body arrives in pieces of three bytes.
fn line_of(mut gw: Gateway, mut request: Request, body: Option<&[u8]>) -> Value {
    let mut engine = gw.hub_engine();
    request.body = if body.is_some() { Body::Follows } else { Body::None };
    let mut fields = gw.hub_servers.decide(&mut engine, request, NOW).audit.unwrap();
    if let Some(body) = body {
        body.chunks(3)
            .for_each(|piece| assert_eq!(engine.on_request_body(1, piece.len(), false, || piece.into()), None));
        fields = engine.on_request_body(1, 0, true, Vec::new).unwrap_or(fields);
    }
    assert!(!fields.contains(['\n', '\r']) && !fields.contains("hub-secret"), "{fields}");
    serde_json::from_str(&format!("{{{fields}\"status\":200}}")).unwrap()
}

fn audit_line(url: &str, more: &[(&str, &str)]) -> Value {
    line_of(Gateway::new(), request(url, more), None)
}

fn is_dry_run(method: &str, rest: &str, media_type: &str, body: Option<&[u8]>) -> bool {
    let request = request(&format!("{POD}{rest}"), &[ALICE, (":method", method), ("content-type", media_type)]);
    line_of(Gateway::new(), request, body)["dryRun"] == true
}

fn exec_line(query: &str) -> Value {
    let mut gw = Gateway::new();
    gw.hub.audit_commands = true;
    line_of(gw, request(&format!("{POD}/exec?{query}"), &[ALICE]), None)
}

/// A length-delimited protobuf field of under 128 bytes.
fn field(number: u8, value: &[u8]) -> Vec<u8> {
    [&[number << 3 | 2, value.len() as u8], value].concat()
}

fn envelope(object: &[u8]) -> Vec<u8> {
    [b"k8s\0".as_slice(), &field(1, b""), &field(2, object), &field(3, b"")].concat()
}

#[test]
fn the_audit_line_has_the_rbac_attributes_of_the_request() {
    for (method, url, expected) in [
        ("GET", "/api/v1/pods", "list pods"),
        ("GET", "/api/v1/namespaces/a/pods?x=1&watch=true", "watch a pods"),
        ("GET", "/api/v1/namespaces/a/pods?watch=false", "list a pods"),
        ("GET", "/api/v1/watch/namespaces/a/pods/p", "watch a pods p"),
        ("POST", "/api/v1/namespaces/a/pods/p/exec?command=secret", "create a pods/exec p"),
        ("DELETE", "/apis/apps/v1/namespaces/a/deployments", "deletecollection a deployments.apps"),
        ("PUT", "/api/v1/namespaces/a/finalize", "update a namespaces/finalize a"),
        ("GET", "/version", "get"),
        ("GET", "/%61pi/v1/namespaces%2Fa/%70ods?%77atch=1", "watch a pods"),
        ("GET", "/api/v1/pods?x=?watch=0&watch", "watch pods"),
        ("GET", "/api/v1/pods?watch=%30&watch=1", "list pods"),
        ("GET", "/api/v1/pods?watch=0;&watch=%zz&watch=1", "watch pods"),
        ("GET", "/api/v1/pods?watch=1&fieldSelector=a!%3Db,metadata.name%3D%3Dp", "watch pods p"),
        ("GET", r"/api/v1/pods?fieldSelector=metadata.name=q,metadata.name=p\,\=", "list pods p,="),
        ("GET", "/api/v1/pods?fieldSelector=metadata.name!=p", "list pods"),
        ("GET", "/api/v1/pods?fieldSelector=metadata.name=p,malformed", "list pods"),
        ("GET", "/api/v1/pods/p?fieldSelector=metadata.name=q", "get pods p"),
        ("DELETE", "/api/v1/pods?fieldSelector=metadata.name=p", "deletecollection pods"),
    ] {
        let line = audit_line(&format!("/cluster1{url}"), &[ALICE, (":method", method)]);
        let words = ["verb", "namespace", "resource", "name"].iter().filter_map(|key| line[key].as_str());
        assert_eq!(words.collect::<Vec<_>>().join(" "), expected);
        assert!(!line.to_string().contains("secret"));
    }
}

#[test]
fn only_what_the_api_server_runs_as_a_dry_run_is_recorded_as_one() {
    const DRY: Option<&str> = Some(r#"{"dryRun":["All"]}"#);
    let many = format!("?dryRun=All{}", "&".repeat(10_000));
    let padded = format!(r#"{{"dryRun":["All"]{}}}"#, " ".repeat(5000));
    for (method, rest, body, expected) in [
        ("PATCH", "?x=1&%64ryRun=%41ll", Some("{}"), true),
        ("PUT", "/status?dryRun=All", Some("{}"), true),
        ("DELETE", "?dryRun=All", None, true),
        ("DELETE", "?dryRun=All", Some(""), true),
        ("DELETE", "", DRY, true),
        ("POST", "/eviction", Some(r#"{"deleteOptions":{"dryRun":["All"]}}"#), true),
        ("POST", "/eviction", DRY, false),
        ("PUT", "", DRY, false),
        ("DELETE", "?dryRun=All", Some("{}"), false),
        ("DELETE", "", Some(r#"{"dryRun":["All"],"dryRun":null}"#), false),
        ("DELETE", "", Some(r#"{"DryRun":["All"],"dryRun":[]}"#), false),
        ("DELETE", "", Some(&padded), false),
        ("DELETE", "?dryRun=All;", None, false),
        ("DELETE", &many, None, false),
        ("GET", "?dryRun=All", None, false),
        ("POST", "/exec?dryRun=All", None, false),
        ("DELETE", "/proxy/x?dryRun=All", None, false),
        ("DELETE", "//proxy?dryRun=All", None, false),
    ] {
        assert_eq!(
            is_dry_run(method, rest, "application/json", body.map(str::as_bytes)),
            expected,
            "{method} {rest:.40} {body:?}"
        );
    }
    assert!(!is_dry_run("DELETE", "?dryRun=All", "application/yaml", Some(b"{}")));
    assert!(is_dry_run("POST", "/eviction", PROTOBUF, Some(&envelope(&field(2, &field(5, b"All"))))));
    // The API server reads the last object of an envelope.
    assert!(!is_dry_run("DELETE", "", PROTOBUF, Some(&[envelope(&field(5, b"All")), field(2, b"")].concat())));
}

#[test]
fn an_exec_has_its_container_and_by_a_setting_its_command() {
    let query = "container=app&command=sh&command=-c&command=echo+%22hi%22";
    let line = audit_line(&format!("{POD}/exec?{query}"), &[ALICE]);
    assert_eq!((&line["container"], line.get("command")), (&json!("app"), None));
    assert_eq!(exec_line(query)["command"], json!(["sh", "-c", "echo \"hi\""]));
}

#[test]
fn the_header_of_a_start_line_has_no_byte_that_http_forbids() {
    let sent =
        Gateway::new().through_hub(request("/cluster1/api/v1/pods?watch&labelSelector=%7f%00", &[ALICE])).unwrap();
    assert!(sent.text("x-spokegate-long").unwrap().contains(r#""labelSelector":"\u007f\u0000""#));
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn a_command_is_cut_at_one_kib_and_says_so(arguments in prop::collection::vec("[aé]{0,300}", 1..9)) {
        let line = exec_line(&arguments.iter().map(|it| format!("command={it}&")).collect::<String>());
        let (whole, kept) = (arguments.join(" "), serde_json::from_value::<Vec<String>>(line["command"].clone()).unwrap().join(" "));
        prop_assert!(whole.starts_with(&kept) && (whole.len().min(1023)..=1024).contains(&kept.len()));
        prop_assert_eq!(line["commandTruncated"] == true, whole.len() > 1024);
    }

    #[test]
    fn protobuf_options_are_a_dry_run_only_if_whole_and_with_that_field(
        numbers in prop::collection::vec(2u8..7, 0..4),
        cut in prop_oneof![Just(0), 0usize..2],
    ) {
        let fields = numbers.iter().flat_map(|number| field(*number, b"All"));
        let body = envelope(&[0x08, 0xac, 0x02].into_iter().chain(fields).collect::<Vec<_>>());
        prop_assert_eq!(is_dry_run("DELETE", "", PROTOBUF, Some(&body[..body.len() - cut])), cut == 0 && numbers.contains(&5));
    }

    #[test]
    fn no_bytes_in_a_body_make_the_reader_panic(bytes in prop::collection::vec(prop_oneof![0u8..48, any::<u8>()], 0..40)) {
        for body in [envelope(&bytes), [b"k8s\0".as_slice(), &bytes].concat()] {
            prop_assert!(!is_dry_run("DELETE", "", PROTOBUF, Some(&body)));
        }
    }

    #[test]
    fn no_text_of_a_caller_forges_an_audit_line(text in r#"(\n|\r|"|\\|\},\{|"user":"root"|\PC){0,12}"#) {
        let line = audit_line(&format!("/cluster1/api/v1/{text}"), &[ALICE, ("audit-id", &text), ("impersonate-user", &text)]);
        prop_assert_eq!(&line["user"], "alice");
    }
}
