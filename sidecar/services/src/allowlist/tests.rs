use k8s_openapi::{ByteString, api::core::v1::ConfigMap};
use proptest::prelude::*;
use serde_json::json;

use super::config_map::{Allowlist, MAX_BYTES, MAX_ENTRIES, read};

const VALID: &str = "\
- namespace: monitoring
  service: prometheus
  port: 9090
  protocol: http
  methods: [GET, POST]
  pathPrefixes: [/api/v1]
- namespace: apps
  service: web
  access: open
  trustedUI: true
";

fn read_text(text: &str) -> Allowlist {
    read(&ConfigMap { data: Some([("services".into(), text.into())].into()), ..Default::default() })
}

fn services(list: &Allowlist) -> Vec<&str> {
    list.entries.iter().map(|entry| entry.service.as_str()).collect()
}

#[test]
fn every_field_is_read() {
    let prometheus = json!({
        "namespace": "monitoring", "service": "prometheus", "port": 9090, "protocol": "http", "access": "rbac",
        "methods": ["GET", "POST"], "pathPrefixes": ["/api/v1"],
    });
    let web = json!({"namespace": "apps", "service": "web", "access": "open", "trustedUI": true});
    assert_eq!(json!(read_text(VALID).entries), json!([prometheus, web]));
}

#[test]
fn equivalent_yaml_parses_to_the_same_entries() {
    let indented: String = VALID.lines().map(|line| format!("    {line}  \n\n")).collect();
    for text in [
        format!("\u{feff}{VALID}"),
        VALID.replace('\n', "\r\n"),
        VALID.replace('\n', "\r"),
        VALID.trim_end().into(),
        format!("# Services\n---\n{}...\n", VALID.replace('\n', " # why\n")),
        VALID.replace("- namespace: apps", "---\n- namespace: apps"),
        VALID.replace("9090", "\"9090\"").replace("true", "yes"),
        VALID.replace("http", "HTTP").replace("open", "Open").replace("GET, POST", "post, get").replace("v1", "v1/"),
        VALID.replace("namespace", "Namespace").replace("trustedUI", "trustedUi").replace("[/api/v1]", "/api/v1"),
        VALID.replace("web\n", "web\n  port: \"\"\n  protocol:\n  pathPrefixes: [/, /a]\n"),
        format!("{VALID}{VALID}"),
        indented,
        serde_json::to_string_pretty(&read_text(VALID).entries).unwrap(),
    ] {
        assert_eq!(read_text(&text), read_text(VALID), "{text}");
    }
}

#[test]
fn a_list_that_kubectl_stored_as_binary_reads_the_same() {
    let utf16 = |unit: fn(u16) -> [u8; 2]| format!("\u{feff}{VALID}").encode_utf16().flat_map(unit).collect();
    for bytes in [utf16(u16::to_le_bytes), utf16(u16::to_be_bytes), [b"# caf\xe9\n", VALID.as_bytes()].concat()] {
        let binary_data = Some([("services".into(), ByteString(bytes))].into());
        assert_eq!(read(&ConfigMap { binary_data, ..Default::default() }), read_text(VALID));
    }
}

#[test]
fn an_empty_key_exposes_nothing_and_is_valid() {
    for text in ["", "\n", "[]", "null", "# none yet\n", "---\n"] {
        assert_eq!(read_text(text), Allowlist::default(), "{text:?}");
    }
}

#[test]
fn names_that_look_like_other_values_stay_names() {
    for name in ["no", "y", "007", "1-2"] {
        let list = read_text(&format!("- {{namespace: {name}, service: a}}"));
        assert_eq!(list.problems, []);
        assert_eq!(json!(list.entries[0])["namespace"], name);
    }
}

#[test]
fn a_bad_entry_is_reported_by_position_and_does_not_affect_others() {
    for (bad, cause) in [
        ("service: b", "namespace and service are both required"),
        ("just text", "an entry is a map"),
        ("{namespace: 0x10, service: b}", "in quotes"),
        ("{namespace: N, service: b}", "lower-case"),
        ("{namespace: n, service: \"*\"}", "one name"),
        ("{namespace: n, service: b, prot: http}", "\"prot\" is not a field"),
        ("{namespace: n, service: b, clusterSet: prod}", "is not a field"),
        ("{namespace: n, service: b, port: 0}", "1 to 65535"),
        ("{namespace: n, service: b, port: 65536}", "1 to 65535"),
        ("{namespace: n, service: b, port: [80, 81]}", "one value"),
        ("{namespace: n, service: b, port: 80, Port: 81}", "twice"),
        ("{namespace: n, service: b, protocol: tcp}", "http, https"),
        ("{namespace: n, service: b, access: }", "no value"),
        ("{namespace: n, service: b, methods: []}", "is empty"),
        ("{namespace: n, service: b, methods: \"GET, POST\"}", "list of HTTP methods"),
        ("{namespace: n, service: b, pathPrefixes: [/a/../b]}", "paths such as"),
        ("{namespace: n, service: b, pathPrefixes: [\"/a/*\"]}", "no wildcard"),
        ("{namespace: n, service: b, pathPrefixes: [\"\"]}", "paths such as"),
        ("{namespace: n, service: b, ca: nonsense}", "PEM"),
        ("{namespace: n, service: b, serviceAccount: a, access: open}", "lend its token"),
        ("{namespace: default, service: kubernetes}", "API server"),
        ("namespace: \"n\n  service: b", "not valid YAML"),
        ("namespace: n\n\tservice: b", "not valid YAML"),
        ("namespace: n\n  service: b\n  namespace: m\n  service: d", "not valid YAML"),
        ("namespace: n\n  service: b\nmethods: [GET]", "not valid YAML"),
        ("namespace: n\n  service: b\n  port: .inf", ""),
    ] {
        let list =
            read_text(&format!("# list\n- {{namespace: n, service: a}}\n- {bad}\n- {{namespace: n, service: c}}"));
        assert_eq!((services(&list), list.problems.len()), (vec!["a", "c"], 1), "{bad}: {list:?}");
        let message = list.problems[0].to_string();
        assert!(message.starts_with("key \"services\", entry 2 (line 3)") && message.contains(cause), "{message}");
    }
}

#[test]
fn an_anchor_resolves_across_a_syntax_error() {
    let list = read_text("- &base {namespace: n, service: a}\n- {broken\n- {<<: *base, service: c}\n");
    assert_eq!(services(&list), ["a", "c"]);
}

#[test]
fn a_key_that_holds_no_list_does_not_affect_other_keys() {
    let data = [("a", "exposedServices:\n- {namespace: n, service: hidden}"), ("b", VALID), ("c", "[{namespace: n")];
    let list = read_keys(data);
    assert_eq!(services(&list), ["prometheus", "web"]);
    assert_eq!(list.problems.iter().filter(|problem| problem.to_string().contains("must hold a YAML list")).count(), 2);
}

#[test]
fn entries_past_the_limit_are_left_out_with_one_report() {
    let list = read_text(&(0..1_500).map(|n| format!("- {{namespace: n, service: s{n}}}\n")).collect::<String>());
    assert_eq!((list.entries.len(), list.problems.len(), list.problems[0].entry), (MAX_ENTRIES, 1, MAX_ENTRIES + 1));
}

fn read_keys<const N: usize>(keys: [(&str, &str); N]) -> Allowlist {
    let data = Some(keys.into_iter().map(|(key, text)| (key.into(), text.into())).collect());
    read(&ConfigMap { data, ..Default::default() })
}

#[test]
fn the_key_that_passes_a_limit_is_cut_short_whatever_its_name() {
    let entries =
        |count, more: &str| (0..count).map(|n| format!("- {{namespace: n, service: s{n}{more}}}\n")).collect();
    let working: String = entries(30, ", port: 80");
    let long_prefix = format!(", pathPrefixes: /{}", "a".repeat(MAX_BYTES / 10));
    for (large, limit) in [(entries(1_100, ""), "1000 entries"), (entries(12, &long_prefix), "740 KiB")] {
        for name in ["a", "z"] {
            let list = read_keys([(name, &large), ("m", &working), ("n", VALID)]);
            let mut kept = read_text(&working).entries.into_iter().chain(read_text(VALID).entries);
            assert!(kept.all(|entry| list.entries.contains(&entry)));
            assert!(list.entries.len() <= MAX_ENTRIES && json!(list.entries).to_string().len() <= MAX_BYTES + 1);
            let [problem] = &list.problems[..] else { panic!("{:?}", list.problems) };
            assert!(problem.key == name && problem.to_string().contains(limit), "{problem}");
            assert_eq!(problem.entry, list.entries.len() - 32 + 1);
        }
    }
}

proptest! {
    #![proptest_config(spokegate_api::fixtures::seeded_with(6, 256))]

    #[test]
    fn no_text_in_one_entry_changes_the_others(noise in "([a-z:&*!|>'\"#%@`,?\\[\\]{} \t-]|\n  ){0,24}") {
        let text = format!("- namespace: n\n  service: a\n- {noise}\n- namespace: n\n  service: c\n");
        let list = read_text(&text);
        prop_assert_eq!(services(&list), ["a", "c"], "{:?}", list);
    }

    #[test]
    fn any_bytes_are_read_without_a_panic_and_expose_nothing(bytes in prop::collection::vec(any::<u8>(), 0..64)) {
        let list = read_keys([("noise", &encoding_rs::UTF_8.decode(&bytes).0), ("valid", VALID)]);
        prop_assert_eq!(services(&list), ["prometheus", "web"]);
    }
}
