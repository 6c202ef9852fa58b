//! Kubeconfigs for the hub's API server, which says who has signed in.

use std::{fs, os::unix::fs::symlink, time::Duration};

use anyhow::Result;
use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::{Value, json};
use spokegate_tests::{Authority, ForwardProxy, Tool, tools};

use super::cases::{Directory, EXEC_V1, EXEC_V1BETA1};
use crate::FLEET;

#[tokio::test]
async fn files_are_parsed_and_merged_as_by_kubectl() -> Result<()> {
    let fleet = FLEET.get().await?;
    let (dir, url) = (Directory::new(fleet, "loader-files")?, fleet.hub_api.url());
    let (alice, bob) = (fleet.alice(), fleet.hub_api.token("bob"));
    let clusters =
        format!("clusters:\n- name: hub\n  cluster:\n    server: {url}\n    certificate-authority: ca.crt\n");
    let contexts = "contexts:\n- {name: hub, context: {cluster: hub, user: me}}\n";
    let users = |token: &str| format!("users:\n- {{name: me, user: {{token: '{token}'}}}}\n");
    let whole = |token: &str| {
        format!("apiVersion: v1\nkind: Config\ncurrent-context: hub\n{clusters}{contexts}{}", users(token))
    };
    let (good, bobs) = (whole(alice), whole(bob));
    let with = |list: &str, entries: &str| good.replace(&format!("{list}:\n"), &format!("{list}:\n{entries}\n"));
    let utf16 =
        |encode: fn(u16) -> [u8; 2]| format!("\u{feff}{good}").encode_utf16().flat_map(encode).collect::<Vec<_>>();
    let (good_file, bobs_file) = (dir.file("good", &good)?, dir.file("bobs", &bobs)?);
    let explicit = |name: &str| format!("--kubeconfig={}", dir.path(name).display());
    let listed = |names: &[&str]| std::env::join_paths(names.iter().map(|name| dir.path(name)));

    dir.file("home/.kube/config", good.replace("ca.crt", "../absent/../../ca.crt"))?;
    dir.file("other/config", users("").replace("token: ''", "tokenFile: token"))?;
    dir.file("other/token", bob)?;
    dir.file("other/whole", &good)?;
    symlink(dir.path("other/whole"), dir.path("link"))?;
    let anchored = "x: &me {cluster: hub, user: me}\ncontexts: [{name: hub, context: {<<: *me, namespace: a}}]\n";
    let unusable = "- {name: old, user: {client-certificate: gone, token: a, username: b, exec: {interactiveMode: x}}}";

    let cases = vec![
        dir.text("plain", Ok("alice"), &good)?,
        dir.text("no kind", Ok("alice"), good.replace("apiVersion: v1\nkind: Config\n", "kind: ''\n"))?,
        dir.text("another kind", Err("not a kubeconfig"), good.replace("Config", "Pod"))?,
        dir.text("another version", Err("not a kubeconfig"), good.replace(": v1", ": v2"))?,
        dir.text("a list", Err("not a kubeconfig"), "[]")?,
        dir.text("a BOM and CRLF", Ok("alice"), format!("\u{feff}{}", good.replace('\n', "\r\n")))?,
        dir.files("UTF-16LE", Ok("alice"), &[&utf16(u16::to_le_bytes)])?,
        dir.files("UTF-16BE", Ok("alice"), &[&utf16(u16::to_be_bytes)])?,
        dir.files("half of a UTF-16 character", Err("UTF-16"), &[&[utf16(u16::to_le_bytes), vec![b'#']].concat()])?,
        dir.files("Latin-1", Err("save it as UTF-8"), &[&[good.as_bytes(), b"# caf\xe9\n"].concat()])?,
        dir.text("broken YAML", Err("near line"), format!("{good}x: {{s3cret\n"))?,
        dir.text("two files concatenated", Ok("bob"), format!("{good}{bobs}"))?,
        dir.text("two documents", Ok("alice"), format!("---\n{good}---\n{bobs}"))?,
        dir.text("a broken second document", Ok("alice"), format!("{good}---\n[[["))?,
        dir.text("a user in the second document", Err("no token"), good.replace("users:", "---\nusers:"))?,
        dir.text("anchors", Ok("alice"), good.replace(contexts, anchored))?,
        dir.text("unknown fields", Ok("alice"), format!("{good}preferences: {{a: 1}}\n1: [2]\nUsers: 3\n"))?,
        dir.text("null lists", Ok("alice"), format!("{good}preferences:\nextensions: [null, {{name: a}}]\n"))?,
        dir.text(
            "incomplete contexts",
            Ok("alice"),
            with("contexts", "- {name: a, context: {namespace: x}}\n- name: b\n-"),
        )?,
        dir.text(
            "incomplete clusters",
            Ok("alice"),
            with("clusters", "- cluster: {server: '::', proxy-url: x}\n- name: b"),
        )?,
        dir.text("an unusable user", Ok("alice"), with("users", unusable))?,
        dir.text("a name like a number", Ok("alice"), good.replace(" me", " 12e4567"))?,
        dir.text("a number as a name", Err("contexts[0].name must be a string"), with("contexts", "- name: 2024"))?,
        dir.text("a boolean as a name", Err("put it in quotes"), with("contexts", "- name: no"))?,
        dir.text(
            "bad base64 in an unused user",
            Err("base64"),
            with("users", "- {name: a, user: {client-key-data: s3cret}}"),
        )?,
        dir.text("a duplicate user", Err("two users named \"me\""), with("users", "- name: me"))?,
        dir.text("a duplicate unused cluster", Err("two clusters"), with("clusters", "- name: a\n- name: a"))?,
        dir.text("no current context", Err("--context"), good.replace("current-context: hub", ""))?,
        dir.text("an unknown context", Err("no context \"x\""), good.replace("-context: hub", "-context: x"))?,
        dir.text("--context", Ok("alice"), good.replace("-context: hub", "-context: x"))?.arg("--context=hub"),
        dir.text("empty flags", Ok("alice"), &good)?.arg("--context=").arg("--kubeconfig="),
        dir.text("an unknown cluster", Err("names the cluster"), good.replace("cluster: hub", "cluster: x"))?,
        dir.text("an unknown user", Err("no token"), good.replace("user: me", "user: x"))?,
        dir.text("an empty file", Err("no kubeconfig"), "")?,
        dir.files("the first file wins", Ok("bob"), &[users(bob).as_bytes(), good.as_bytes()])?,
        dir.files("entries are not mixed", Err("no token"), &[b"users: [{name: me}]", good.as_bytes()])?,
        dir.files("empty files", Ok("alice"), &[b"", b"# a\n", b"null", b"current-context: ''", good.as_bytes()])?,
        dir.files("a broken later file", Err("near line"), &[good.as_bytes(), b"{"])?,
        dir.text("missing files", Ok("alice"), "")?
            .env("KUBECONFIG", format!("/missing::{0}:{0}:", good_file.display())),
        dir.text("a directory", Err("cannot use the kubeconfig"), "")?.env("KUBECONFIG", listed(&["good", "other"])?),
        dir.text("paths of each file", Ok("bob"), "")?.env("KUBECONFIG", listed(&["other/config", "good"])?),
        dir.text("paths of a link", Ok("alice"), "")?.env("KUBECONFIG", dir.path("link")),
        dir.text("the home directory", Ok("alice"), "")?.env("KUBECONFIG", "").env("HOME", dir.path("home")),
        dir.text("an empty list", Err("no kubeconfig"), "")?.env("KUBECONFIG", ":").env("HOME", dir.path("home")),
        dir.text("--kubeconfig", Ok("alice"), "")?.env("KUBECONFIG", bobs_file).arg(explicit("good")),
        dir.text("a missing --kubeconfig", Err("No such file"), &good)?.arg(explicit("missing")),
    ];
    dir.compare(cases).await
}

#[tokio::test]
async fn a_cluster_means_what_it_does_to_kubectl() -> Result<()> {
    let fleet = FLEET.get().await?;
    let (dir, api) = (Directory::new(fleet, "loader-clusters")?, &fleet.hub_api);
    let (pem, other) = (&api.authority.pem, Authority::new("other")?.pem);
    let server = |url: String| json!({"server": url});
    let data = |base64: String| json!({"certificate-authority": null, "certificate-authority-data": base64});
    let ca = |pem: &str| data(BASE64_STANDARD.encode(pem));
    let lines: String = pem.as_bytes().chunks(57).map(|line| BASE64_STANDARD.encode(line) + "\r\n").collect();
    let damaged = "-----BEGIN CERTIFICATE-----\n!\n-----END CERTIFICATE-----\n";
    let (proxy, closed) =
        (ForwardProxy::start(api.address, Duration::ZERO)?, format!("http://{}", fleet.free_address()?));
    let no_ca = json!({"certificate-authority": ""});

    let cases = vec![
        dir.cluster("no scheme", Err("write https://"), server(api.address.to_string()))?,
        dir.cluster("plain HTTP", Err("write https://"), server(format!("http://{}", api.address)))?,
        dir.cluster("no scheme and a path", Err("must begin with https://"), server(format!("{}/a", api.address)))?,
        dir.cluster("another scheme", Err("must begin with https://"), server(format!("tcp://{}", api.address)))?,
        dir.cluster("upper case and a slash", Ok("alice"), server(format!("HTTPS://{}/", api.address)))?,
        dir.cluster("a path that is cleaned", Ok("alice"), server(format!("{}//a/..?b#c", api.url())))?,
        dir.cluster("a port out of range", Err("at most 65535"), server("https://127.0.0.1:65536".into()))?,
        dir.cluster("a space", Err("is not a URL"), server(format!("{} ", api.url())))?,
        dir.cluster("no server", Err("no server"), server(String::new()))?,
        dir.cluster(
            "empty fields",
            Ok("alice"),
            json!({"certificate-authority-data": "", "tls-server-name": "", "proxy-url": ""}),
        )?,
        dir.cluster("base64 in lines", Ok("alice"), data(lines))?,
        dir.cluster("a bundle with damage", Ok("alice"), ca(&format!("text\n{other}{damaged}{}", pem.trim())))?,
        dir.cluster("another CA", Err("not signed by a trusted CA"), ca(&other))?,
        dir.cluster("a CA that is not PEM", Err("no certificate in PEM"), ca("text"))?,
        dir.cluster("PEM in place of base64", Err("must be base64"), data(pem.clone()))?,
        dir.cluster(
            "a CA twice",
            Err("remove one"),
            json!({"certificate-authority-data": BASE64_STANDARD.encode(pem)}),
        )?,
        dir.cluster("a missing CA", Err("No such file"), json!({"certificate-authority": "~/ca.crt"}))?,
        dir.cluster("no CA", Err("not signed by a trusted CA"), no_ca.clone())?,
        dir.cluster("the system's CAs", Ok("alice"), no_ca)?.env("SSL_CERT_FILE", dir.path("ca.crt")),
        dir.cluster("insecure", Ok("alice"), json!({"certificate-authority": null, "insecure-skip-tls-verify": true}))?,
        dir.cluster("insecure with a CA", Err("remove one"), json!({"insecure-skip-tls-verify": true}))?,
        dir.cluster("a quoted boolean", Err("without quotes"), json!({"insecure-skip-tls-verify": "false"}))?,
        dir.cluster("tls-server-name", Ok("alice"), json!({"tls-server-name": "Kubernetes"}))?,
        dir.cluster("a wrong tls-server-name", Err("no SAN"), json!({"tls-server-name": "other"}))?,
        dir.cluster("proxy-url", Ok("alice"), json!({"proxy-url": proxy.url()}))?,
        dir.cluster("proxy-url despite NO_PROXY", Err("refused"), json!({"proxy-url": closed}))?.env("NO_PROXY", "*"),
        dir.cluster("proxy-url with no scheme", Err("proxy-url must"), json!({"proxy-url": "me:s3cret@127.0.0.1:1"}))?,
        dir.cluster("no proxy for loopback", Ok("alice"), json!({}))?.env("HTTPS_PROXY", &closed),
    ];
    dir.compare(cases).await?;
    assert!(proxy.connections() >= 2);
    Ok(())
}

#[tokio::test]
async fn a_token_or_a_plugin_signs_in_as_with_kubectl() -> Result<()> {
    let fleet = FLEET.get().await?;
    let (dir, alice, bob) = (Directory::new(fleet, "loader-users")?, fleet.alice(), fleet.hub_api.token("bob"));
    let carol = fleet.hub_api.authority.client("carol", &[])?;
    let (untrusted, admin) = (Authority::new("other")?.client("eve", &[])?, fleet.hub_api.token("admin"));
    dir.file("token", format!(" {bob}\r\n\n"))?;
    dir.file("empty", "")?;
    fs::create_dir(dir.path("bin"))?;
    symlink("/bin/sh", dir.path("bin/sh"))?;

    let printing = |version: &str, output: String| {
        let env = json!([{"name": "OUTPUT", "value": output}, {"name": "UNSET"}]);
        json!({"apiVersion": version, "command": "sh", "args": ["-c", "printf %s \"$OUTPUT\""], "env": env})
    };
    let credential = |version: &str, status: Value| {
        json!({"apiVersion": version, "kind": "ExecCredential", "status": status}).to_string()
    };
    let exec = |status: Value| json!({"exec": printing(EXEC_V1BETA1, credential(EXEC_V1BETA1, status))});
    let changed = |version: &str, changes: Value| {
        let mut plugin = printing(version, credential(version, json!({"token": bob})));
        changes.as_object().into_iter().flatten().for_each(|(key, value)| plugin[key] = value.clone());
        json!({"exec": plugin})
    };
    let failing = json!({"apiVersion": EXEC_V1BETA1, "command": "false"});
    let id_token = fleet.hub_api.service_account_token("default", "oidc", &[]).await?;
    let issuer = format!("https://{}", fleet.free_address()?);
    let oidc = |token: &str| json!({"auth-provider": {"name": "oidc", "config": {"idp-issuer-url": issuer, "client-id": "a", "id-token": token}}});

    let cases = vec![
        dir.user("no credential", Err("no token"), json!(null))?,
        dir.user("empty fields", Ok("alice"), json!({"token": alice, "username": "", "as": "", "as-groups": [], "client-key": "", "exec": null}))?,
        dir.user("a token with a line break", Err("line break"), json!({"token": format!("{alice}\n")}))?,
        dir.user("tokenFile", Ok("bob"), json!({"tokenFile": "token", "token": ""}))?,
        dir.user("tokenFile before token", Ok("bob"), json!({"tokenFile": "token", "token": alice}))?,
        dir.user("token for a missing tokenFile", Ok("alice"), json!({"tokenFile": "gone", "token": alice}))?,
        dir.user("a missing tokenFile", Err("No such file"), json!({"tokenFile": "gone"}))?,
        dir.user("an empty tokenFile", Err("is empty"), json!({"tokenFile": "empty"}))?,
        dir.user("a token and a password", Err("remove one"), json!({"token": alice, "password": "s3cret"}))?,
        dir.user("as", Ok("zoë"), json!({"token": admin, "as": "zoë", "as-uid": "7", "as-groups": ["a"]}))?,
        dir.user("as-groups alone", Err("without `as`"), json!({"token": admin, "as-groups": ["a"]}))?,
        dir.user("a line break in as", Err("control character"), json!({"token": admin, "as": "a\nb"}))?,
        dir.user("oidc", Ok("system:serviceaccount:default:oidc"), oidc(&id_token))?,
        dir.user("oidc with no id-token", Err("no current id-token"), oidc(""))?,
        dir.user("gcp", Err("use an exec plugin"), json!({"auth-provider": {"name": "gcp", "config": {"access-token": alice}}}))?,
        dir.user("v1beta1", Ok("bob"), exec(json!({"token": bob, "expirationTimestamp": "2001-01-01T00:00:00+01:00"})))?,
        dir.user("v1", Ok("bob"), changed(EXEC_V1, json!({"interactiveMode": "IfAvailable", "provideClusterInfo": null})))?,
        dir.user("v1 with no mode", Err("interactiveMode"), changed(EXEC_V1, json!({})))?,
        dir.user("an unknown mode", Err("interactiveMode"), changed(EXEC_V1BETA1, json!({"interactiveMode": "never"})))?,
        dir.user("Always", Err("not a terminal"), changed(EXEC_V1, json!({"interactiveMode": "Always"})))?,
        dir.user("v1alpha1", Err("apiVersion"), changed("client.authentication.k8s.io/v1alpha1", json!({})))?,
        dir.user("a relative command", Ok("bob"), changed(EXEC_V1BETA1, json!({"command": "bin/sh"})))?,
        dir.user("no command", Err("without a command"), changed(EXEC_V1BETA1, json!({"command": ""})))?,
        dir.user("installHint", Err("see wiki"), changed(EXEC_V1BETA1, json!({"command": "absent", "installHint": "see wiki"})))?,
        dir.user("a plugin that fails", Err("exit status: 1"), json!({"exec": failing}))?,
        dir.user("a token before a plugin", Ok("alice"), json!({"token": alice, "exec": failing}))?,
        dir.user("YAML output", Ok("bob"), json!({"exec": printing(EXEC_V1BETA1, format!("apiVersion: {EXEC_V1BETA1}\nkind: ExecCredential\nstatus: {{token: '{bob}'}}"))}))?,
        dir.user("output of another version", Err("no ExecCredential"), json!({"exec": printing(EXEC_V1BETA1, credential(EXEC_V1, json!({"token": alice})))}))?,
        dir.user("a bare token as output", Err("no ExecCredential"), json!({"exec": printing(EXEC_V1BETA1, alice.into())}))?,
        dir.user("an empty status", Err("neither a token"), exec(json!({"token": ""})))?,
        dir.user("a certificate", Ok("carol"), exec(json!({"clientCertificateData": carol.chain_pem, "clientKeyData": carol.key_pem})))?,
        dir.user("a certificate with no key", Err("neither a token"), exec(json!({"token": bob, "clientCertificateData": carol.chain_pem})))?,
        dir.user("a token beside a certificate", Ok("bob"), exec(json!({"token": bob, "clientCertificateData": untrusted.chain_pem, "clientKeyData": untrusted.key_pem})))?,
    ];
    dir.compare(cases).await
}

#[tokio::test]
async fn a_client_certificate_signs_in_as_with_kubectl() -> Result<()> {
    let fleet = FLEET.get().await?;
    let (dir, ca) = (Directory::new(fleet, "loader-certificates")?, &fleet.hub_api.authority);
    dir.file("ca.key", ca.issuer.key().serialize_pem())?;
    let script = r#"cd "$1"
        issue() { name=$1; shift; "$0" req -new -config /dev/null -subj "/CN=$name" -CA ca.crt -CAkey ca.key -out "$name.crt" "$@"; }
        new() { issue "$@" -noenc -keyout "$1.key"; }
        new v1 -newkey rsa:2048 -x509v1
        new rsa1024 -newkey rsa:1024
        new ed25519 -newkey ed25519
        new p521 -newkey ec -pkeyopt ec_paramgen_curve:P-521
        "$0" ecparam -genkey -name secp384r1 -out sec1.key; issue sec1 -key sec1.key
        "$0" x509 -in v1.crt -noout -text | grep -q 'Version: 1'
        "$0" rsa -in v1.key -traditional -out pkcs1.key
        "$0" pkey -in v1.key -aes128 -passout pass:s3cret -out encrypted.key
        "$0" x509 -in v1.crt -outform der -out der.crt
        sed 's/RSA PRIVATE/PRIVATE/' pkcs1.key > mislabelled.key
        { cat v1.key; "$0" x509 -in v1.crt -text; cat ca.crt; } | sed 's/$/\r/' > both.pem"#;
    Tool::new("/bin/sh").args(["-ec", script]).args([tools::pinned("openssl")?, dir.path("")]).run([""; 0]).await?;
    let pair = |certificate: &str, key: &str| json!({"client-certificate": certificate, "client-key": key});
    let data = |name: &str| anyhow::Ok(BASE64_STANDARD.encode(fs::read(dir.path(name))?));
    let with = |key: &str, value: Value| {
        let mut user = pair("v1.crt", "v1.key");
        user[key] = value;
        user
    };

    let cases = vec![
        dir.user("X.509 v1", Ok("v1"), pair("v1.crt", "v1.key"))?,
        dir.user("PKCS #1", Ok("v1"), pair("v1.crt", "pkcs1.key"))?,
        dir.user("a wrong label", Ok("v1"), pair("v1.crt", "mislabelled.key"))?,
        dir.user("SEC 1 after its parameters", Ok("sec1"), pair("sec1.crt", "sec1.key"))?,
        dir.user("Ed25519", Ok("ed25519"), pair("ed25519.crt", "ed25519.key"))?,
        dir.user("P-521", Ok("p521"), pair("p521.crt", "p521.key"))?,
        dir.user("one file with text and CRLF", Ok("v1"), pair("both.pem", "both.pem"))?,
        dir.user(
            "data and a file",
            Ok("v1"),
            json!({"client-certificate-data": data("v1.crt")?, "client-key": "v1.key"}),
        )?,
        dir.user("before a token", Ok("v1"), with("token", json!(fleet.alice())))?,
        dir.user("before a plugin", Ok("v1"), with("exec", json!({"apiVersion": EXEC_V1BETA1, "command": "false"})))?,
        dir.user("a key alone", Ok("alice"), json!({"client-key": "gone", "token": fleet.alice()}))?,
        dir.user("no key", Err("without a client-key"), with("client-key", json!(null)))?,
        dir.user("a key twice", Err("remove one"), with("client-key-data", json!(data("v1.key")?)))?,
        dir.user("a missing key", Err("No such file"), pair("v1.crt", "gone"))?,
        dir.user("another key", Err("does not match"), pair("v1.crt", "p521.key"))?,
        dir.user("an encrypted key", Err("unencrypted"), pair("v1.crt", "encrypted.key"))?,
        dir.user("DER", Err("not a certificate in PEM"), pair("der.crt", "v1.key"))?,
    ];
    dir.compare(cases).await?;

    // The manual names this difference.
    let [kubectl, cli] =
        dir.user("RSA of 1024 bits", Ok("rsa1024"), pair("rsa1024.crt", "rsa1024.key"))?.tools(fleet)?;
    assert!(kubectl.run(["auth", "whoami"]).await?.contains("rsa1024"));
    assert!(cli.fails(["status"]).await?.contains("use RSA of 2048"));
    Ok(())
}
