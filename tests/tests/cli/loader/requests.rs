//! What an API server cannot show: the requests as a mock server gets them, and what a plugin is told.

use std::fs;

use anyhow::{Context, Result};
use base64::{Engine, prelude::BASE64_STANDARD};
use rcgen::{BasicConstraints, CertificateParams, IsCa, KeyPair};
use serde_json::{Value, json};
use spokegate_tests::{Credential, RecordedRequest, Recorder};

use super::cases::{Directory, EXEC_V1};
use crate::FLEET;

/// The server URL's path, and the headers that say who calls.
fn summary(request: &RecordedRequest, api_path: &str) -> Option<Vec<String>> {
    let names = request.headers.keys().map(|name| name.as_str());
    let names = names.filter(|name| *name == "authorization" || name.starts_with("impersonate-"));
    let mut lines: Vec<_> = names.map(|name| format!("{name}: {}", request.all(name).join("|"))).collect();
    lines.sort();
    lines.insert(0, request.target.split_once(api_path)?.0.into());
    Some(lines)
}

/// As `openssl req -x509` makes it.
fn self_signed(name: &str, year_of_expiry: i32) -> Result<Credential> {
    let (mut params, key) = (CertificateParams::new([name.into()])?, KeyPair::generate()?);
    params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    params.not_after = rcgen::date_time_ymd(year_of_expiry, 1, 1);
    Ok(Credential { chain_pem: params.self_signed(&key)?.pem(), key_pem: key.serialize_pem() })
}

#[tokio::test]
async fn requests_have_the_path_and_the_credential_that_kubectl_sends() -> Result<()> {
    let fleet = FLEET.get().await?;
    let dir = Directory::new(fleet, "loader-requests")?;
    let [valid, expired, misnamed] =
        [self_signed("127.0.0.1", 3000)?, self_signed("127.0.0.1", 2001)?, self_signed("a", 3000)?];
    let token = json!({"token": "t"});
    let impersonating =
        json!({"token": "t", "as": "a", "as-groups": ["b,c", "d"], "as-user-extra": {"e/F": ["g", "h"]}});
    let impersonation = ["/x", "impersonate-extra-e%2ff: g|h", "impersonate-group: b,c|d", "impersonate-user: a"];
    for (certificate, url, user, expected) in [
        (Some(&valid), "https://$/k8s//c%2F1 é/", &token, Some(&["/k8s/c/1%20%C3%A9", "authorization: Bearer t"][..])),
        (Some(&valid), "https://a:b%40@$", &token, Some(&["", "authorization: Basic YTpiQA=="])),
        (Some(&valid), "https://$", &json!({"username": "a"}), Some(&["", "authorization: Basic YTo="])),
        (Some(&expired), "https://$", &token, None),
        (Some(&misnamed), "https://$", &token, None),
        (None, "$", &token, Some(&[""])),
        (None, "http://$/x", &impersonating, Some(&impersonation)),
    ] {
        let server = certificate.map_or_else(Recorder::http, Recorder::https)?;
        let cluster = json!({
            "server": url.replace('$', &server.address.to_string()),
            "certificate-authority": null,
            "certificate-authority-data": BASE64_STANDARD.encode(&certificate.unwrap_or(&valid).chain_pem),
        });
        let [kubectl, cli] = dir.text("", Ok(""), dir.config(cluster, user.clone()))?.tools(fleet)?;
        kubectl.output(["version"]).await?;
        assert_eq!(cli.output(["status"]).await?.code, 1);
        for api_path in ["/version", "/apis/spokegate.io"] {
            let seen = server.last(api_path).and_then(|request| summary(&request, api_path));
            assert_eq!(json!(seen), json!(expected), "{url} {api_path}");
        }
    }
    Ok(())
}

#[tokio::test]
async fn a_plugin_runs_once_and_is_told_what_kubectl_tells_it() -> Result<()> {
    let fleet = FLEET.get().await?;
    let dir = Directory::new(fleet, "loader-plugin")?;
    let credential = json!({"apiVersion": EXEC_V1, "kind": "ExecCredential", "status": {"token": fleet.alice()}});
    let script = format!(r#"printf '%s\n' "$KUBERNETES_EXEC_INFO" >> "$LOG"; echo '{credential}'"#);
    let exec = json!({
        "apiVersion": EXEC_V1, "command": "sh", "args": ["-c", script], "interactiveMode": "IfAvailable",
        "provideClusterInfo": true,
    });
    let extension = json!({"name": "client.authentication.k8s.io/exec", "extension": {"audience": "a", "b": null}});
    let cluster = json!({"tls-server-name": "kubernetes", "disable-compression": true, "extensions": [extension]});
    let case = dir.text("", Ok(""), dir.config(cluster, json!({"exec": exec})))?.env("LOG", dir.path("log"));
    let [kubectl, cli] = case.tools(fleet)?;
    kubectl.run(["auth", "whoami"]).await?;
    cli.run(["kubeconfig", "cluster1"]).await?;

    let log = fs::read_to_string(dir.path("log"))?;
    let runs = serde_json::Deserializer::from_str(&log).into_iter().collect::<Result<Vec<Value>, _>>()?;
    let [theirs, ours] = <[Value; 2]>::try_from(runs).ok().context(log)?;
    assert_eq!(ours, theirs);
    Ok(())
}
