//! Decides from `KUBERNETES_EXEC_INFO` whether the client may have the token.
//!
//! The plugin's arguments are the client's own, but its cluster may come from an object that others can write, such as
//! a ClusterProfile.

use serde::Deserialize;
use spokegate_types::names::is_label;

use crate::client_config::{EXEC_V1, EXEC_V1BETA1, Server};

/// The first is for a caller that names none.
const API_VERSIONS: [&str; 2] = [EXEC_V1, EXEC_V1BETA1];

/// No variant quotes a URL as the client gave it, since it may hold a password.
#[derive(Debug, PartialEq, thiserror::Error)]
pub enum ExecInfoError {
    #[error("KUBERNETES_EXEC_INFO holds no ExecCredential")]
    Malformed,
    #[error("the client asks for the apiVersion {0:?}; set it to {EXEC_V1}")]
    ApiVersion(String),
    #[error("the client's server is not the gateway {0}, so it gets no token; correct the server, or --gateway")]
    OtherServer(String),
    #[error("the client does not verify the gateway's certificate, so it gets no token; give it the gateway's CA")]
    Insecure,
    #[error("the client's cluster names a proxy, which could pose as the gateway; set HTTPS_PROXY instead")]
    Proxy,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct ExecInfo {
    api_version: String,
    spec: Option<Spec>,
}

#[derive(Deserialize)]
struct Spec {
    /// Present with `provideClusterInfo`.
    cluster: Option<Cluster>,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "kebab-case", default)]
struct Cluster {
    server: String,
    insecure_skip_tls_verify: bool,
    proxy_url: Option<String>,
}

/// Returns the apiVersion to answer with. The gateway also serves `<cluster>.<domain>`.
pub fn check(info: &[u8], gateway: &Server, domain: Option<&str>) -> Result<&'static str, ExecInfoError> {
    if info.is_empty() {
        return Ok(API_VERSIONS[0]);
    }
    let info: ExecInfo = serde_json::from_slice(info).map_err(|_| ExecInfoError::Malformed)?;
    if let Some(cluster) = info.spec.and_then(|spec| spec.cluster) {
        check_cluster(&cluster, gateway, domain)?;
    }
    API_VERSIONS.into_iter().find(|it| *it == info.api_version).ok_or(ExecInfoError::ApiVersion(info.api_version))
}

fn check_cluster(cluster: &Cluster, gateway: &Server, domain: Option<&str>) -> Result<(), ExecInfoError> {
    let is_in_domain =
        |host: &str| host.split_once('.').is_some_and(|(name, rest)| is_label(name) && Some(rest) == domain);
    let is_gateway = cluster.server.parse().is_ok_and(|server: Server| {
        server.is_https
            && server.userinfo.is_none()
            && (server.host.eq_ignore_ascii_case(&gateway.host) || is_in_domain(&server.host.to_ascii_lowercase()))
            && server.port == gateway.port
    });
    if !is_gateway {
        Err(ExecInfoError::OtherServer(gateway.to_string()))
    } else if cluster.insecure_skip_tls_verify {
        Err(ExecInfoError::Insecure)
    } else if cluster.proxy_url.as_ref().is_some_and(|url| !url.is_empty()) {
        // Whoever named the proxy has also chosen the CA.
        Err(ExecInfoError::Proxy)
    } else {
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, sample::select};
    use serde_json::{Value, json};

    use super::*;

    fn verdict(info: Value) -> Result<&'static str, ExecInfoError> {
        check(info.to_string().as_bytes(), &"https://gate.example".parse().unwrap(), None)
    }

    fn verdict_for(cluster: Value) -> Result<&'static str, ExecInfoError> {
        verdict(json!({"apiVersion": API_VERSIONS[0], "spec": {"cluster": cluster}}))
    }

    #[test]
    fn answers_in_the_version_that_is_asked_for() {
        for version in API_VERSIONS {
            assert_eq!(verdict(json!({"apiVersion": version, "spec": {"interactive": false}})), Ok(version));
        }
        assert_eq!(verdict(json!({"apiVersion": "v2"})), Err(ExecInfoError::ApiVersion("v2".into())));
        assert_eq!(verdict(json!("text")), Err(ExecInfoError::Malformed));
        assert_eq!(verdict_for(json!({"server": 1})), Err(ExecInfoError::Malformed));
    }

    #[test]
    fn refuses_a_cluster_whose_connection_could_end_elsewhere() {
        let server = "https://gate.example/cluster1";
        assert!(verdict_for(json!({"server": server, "proxy-url": "", "config": null})).is_ok());
        assert_eq!(verdict_for(json!({"server": server, "proxy-url": "http://proxy"})), Err(ExecInfoError::Proxy));
        let insecure = json!({"server": server, "insecure-skip-tls-verify": true});
        assert_eq!(verdict_for(insecure), Err(ExecInfoError::Insecure));
        assert!(matches!(verdict_for(json!({})), Err(ExecInfoError::OtherServer(_))));
    }

    #[test]
    fn a_domain_covers_one_label_on_the_gateways_port() {
        for (server, expected) in [
            ("https://gate.example/one", true),
            ("https://One.k8s.example", true),
            ("https://k8s.example", false),
            ("https://a.one.k8s.example", false),
            ("https://one.k8s.example:444", false),
            ("https://one.k8s.example.org", false),
            ("https://one.xk8s.example", false),
        ] {
            let info = json!({"apiVersion": API_VERSIONS[0], "spec": {"cluster": {"server": server}}}).to_string();
            let verdict = check(info.as_bytes(), &"https://gate.example".parse().unwrap(), Some("k8s.example"));
            assert_eq!(verdict.is_ok(), expected, "{server}");
        }
    }

    /// One part of a URL, and whether the gateway's may have it.
    fn part(own: &[&'static str], other: &[&'static str]) -> impl Strategy<Value = (&'static str, bool)> + use<> {
        let (own, other) = (select(own.to_vec()), select(other.to_vec()));
        prop_oneof![3 => own.prop_map(|text| (text, true)), 1 => other.prop_map(|text| (text, false))]
    }

    proptest! {
        #![proptest_config(spokegate_api::fixtures::seeded(512))]

        #[test]
        fn accepts_exactly_the_gateways_origin(
            scheme in part(&["https://", "HTTPS://"], &["http://", "", "//", "wss://"]),
            before in part(&[""], &["cluster1.", "x", "other.example/", "other.example#", "other.example?@", "a\\@"]),
            host in part(&["gate.example", "Gate.EXAMPLE"], &["gate", "example", ""]),
            after in part(&["", ":443"], &[":444", ":80", ".other.example", "@other.example", ":443@other.example"]),
            path in select(vec!["", "/", "/cluster1", "/@other.example", "/a?b#c"]),
        ) {
            let parts = [scheme, before, host, after];
            let server = parts.map(|(text, _)| text).concat() + path;
            let is_gateway = parts.iter().all(|(_, is_own)| *is_own);
            let accepted = verdict_for(json!({"server": server})).is_ok();
            prop_assert_eq!(accepted, is_gateway, "{}", server);
        }
    }
}
