//! Trust rule 19, against a gateway that lies.

use std::fs;

use anyhow::Result;
use http::Response;
use serde_json::{Value, json};
use spokegate_tests::*;

use crate::{signing_in::pin_of, workstation::Workstation};

const ESCAPES: &str = "\u{1b}]0;title\u{7}\u{9b}2J\r\u{202e}";

struct Impostor {
    server: Recorder,
    url: String,
    ca_pem: String,
    /// With its CA.
    login: Tool,
}

impl Impostor {
    fn start(me: &Workstation) -> Result<Self> {
        let ca = Authority::new("impostor")?;
        let server = Recorder::https(&ca.server(&["127.0.0.1"])?)?;
        let (url, ca_file) = (format!("https://{}", server.address), me.home.join("impostor.crt"));
        fs::write(&ca_file, &ca.pem)?;
        let login = me.cli.clone().args(["login", &url, "--certificate-authority"]).args([ca_file]);
        Ok(Self { server, url, ca_pem: ca.pem, login })
    }

    fn answer(&self, path: &str, code: u16, body: Value) {
        self.server.respond(path, move |_| {
            let head = Response::builder().status(code).header("content-type", "application/json");
            std::future::ready(head.body(full(body.to_string())).unwrap())
        });
    }

    fn name_issuer(&self, url: &str, client_id: &str, ca_pem: &str) {
        let issuer = json!({"issuer": url, "clientID": client_id, "certificateAuthority": ca_pem});
        self.answer("/_fleet/login", 200, json!({"issuers": [issuer]}));
    }

    /// It names itself as the issuer, and would redeem the code of a sign-in at `endpoint`.
    fn pose_as_issuer(&self, endpoint: &str) {
        self.name_issuer(&self.url, OidcProvider::PUBLIC_CLIENT, &self.ca_pem);
        self.answer("/jwks", 200, json!({"keys": []}));
        let metadata = json!({
            "issuer": self.url,
            "authorization_endpoint": endpoint,
            "token_endpoint": format!("{}/token", self.url),
            "jwks_uri": format!("{}/jwks", self.url),
            "response_types_supported": ["code"],
            "subject_types_supported": ["public"],
            "id_token_signing_alg_values_supported": ["RS256"],
        });
        self.answer("/.well-known/openid-configuration", 200, metadata);
    }

    fn has_got_no_secret(&self) -> bool {
        self.server
            .requests()
            .iter()
            .all(|request| request.method == "GET" && request.header("authorization").is_none())
    }
}

fn assert_plain(output: &Output) {
    let is_plain = |c: char| c == '\n' || !(c.is_control() || c == '\u{202e}');
    assert!(output.stdout.chars().chain(output.stderr.chars()).all(is_plain), "{output:?}");
}

#[tokio::test]
async fn rule_19_a_look_alike_gateway_gets_no_token_of_the_real_one() -> Result<()> {
    let me = Workstation::signed_in("victim").await?;
    let (fleet, provider, impostor) = (&me.fixture.fleet, &me.fixture.provider, Impostor::start(&me)?);
    let held = format!("which you use for {}", fleet.url());
    for spelling in [provider.url.clone(), format!("{}/", provider.url)] {
        impostor.name_issuer(&spelling, OidcProvider::PUBLIC_CLIENT, &provider.ca_pem);
        assert!(impostor.login.fails([""; 0]).await?.contains(&held));
    }
    impostor.pose_as_issuer(&format!("{}/auth", provider.url));
    assert!(impostor.login.fails([""; 0]).await?.contains(&held));

    // It can copy the real CA, but has no certificate from it.
    let real_ca = fs::read_to_string(fleet.ca_file())?;
    impostor.answer(
        "/_fleet/login",
        200,
        json!({"issuers": [], "certificateAuthority": format!("{real_ca}{}", impostor.ca_pem)}),
    );
    let error = me.cli.fails(["login", &impostor.url, &pin_of(&real_ca)?]).await?;
    assert!(error.contains("not signed by a trusted CA"), "{error}");

    // A context that leads there gets nothing from the plugin, under either gateway's name.
    let ca = format!("--certificate-authority={}", me.home.join("impostor.crt").display());
    let error = me.kubectl.fails(["--server", &impostor.url, &ca, "get", "--raw=/version"]).await?;
    assert!(error.contains("is not the gateway"), "{error}");
    assert!(me.cli.fails(["clusters", "--server", &impostor.url, &ca]).await?.contains("is not the gateway"));
    assert!(me.cli.fails(["credential", "--gateway", &impostor.url]).await?.contains("not signed in"));
    assert!(impostor.has_got_no_secret() && me.tabs().len() == 1);

    let server = format!("https://cluster1.gate.test:{}", fleet.users_address.port());
    let by_host = json!({"apiVersion": "client.authentication.k8s.io/v1", "spec": {"cluster": {"server": server}}});
    let printed = me.credential().env("KUBERNETES_EXEC_INFO", by_host.to_string()).run([""; 0]).await?;
    assert!(printed.contains(&me.token("idToken")?));
    Ok(())
}

#[tokio::test]
async fn rule_19_an_issuer_gets_no_code_of_another_one() -> Result<()> {
    let me = Workstation::new("victim").await?;
    let impostor = Impostor::start(&me)?;
    impostor.pose_as_issuer(&format!("{}/auth", me.fixture.provider.url));
    let error = me.with_browser(impostor.login.fails([""; 0])).await?;
    assert!(error.contains("has signed in at another issuer") && impostor.has_got_no_secret(), "{error}");
    Ok(())
}

#[tokio::test]
async fn rule_19_a_code_that_could_be_from_another_gateways_issuer_is_not_redeemed() -> Result<()> {
    let me = Workstation::signed_in("victim").await?;
    me.edit_session(|session| session["issuerNamesItself"] = json!(false))?;
    let impostor = Impostor::start(&me)?;
    impostor.pose_as_issuer(&format!("{}/auth", impostor.url));
    // The redirect of a real issuer without RFC 9207, to which the impostor has sent the browser on.
    let redirect = async |tab: usize| {
        let url = reqwest::Url::parse(&me.tab(tab).await?)?;
        let query: std::collections::HashMap<_, _> = url.query_pairs().collect();
        let address = query["redirect_uri"].trim_start_matches("http://").trim_end_matches("/callback").parse()?;
        Client::plain(address).get(format!("/callback?code=real&state={}", query["state"])).send().await
    };
    let (error, _) = tokio::try_join!(impostor.login.fails([""; 0]), redirect(1))?;
    assert!(error.contains("--allow-unnamed-issuer") && impostor.has_got_no_secret(), "{error}");
    tokio::try_join!(impostor.login.fails(["--allow-unnamed-issuer"]), redirect(2))?;
    assert!(impostor.server.last("/token").is_some());
    Ok(())
}

#[tokio::test]
async fn rule_19_only_an_https_url_is_opened() -> Result<()> {
    let me = Workstation::new("victim").await?;
    let (impostor, plain) = (Impostor::start(&me)?, Recorder::http()?);
    let (file, http) = (format!("file://{}", me.home.join("browser").display()), format!("http://{}", plain.address));
    for url in [&file, &http, "javascript:0", &format!("https://id.example@{}", plain.address)] {
        impostor.pose_as_issuer(url);
        assert!(impostor.login.fails([""; 0]).await?.contains("does not begin https://"), "{url}");
        impostor.name_issuer(url, "cli", "");
        assert!(impostor.login.fails([""; 0]).await?.contains("must begin https://"), "{url}");
    }
    assert!(me.tabs().is_empty() && plain.requests().is_empty());
    Ok(())
}

#[tokio::test]
async fn rule_19_a_gateways_text_reaches_neither_the_terminal_nor_other_entries() -> Result<()> {
    let me = Workstation::new("text").await?;
    let (provider, impostor) = (&me.fixture.provider, Impostor::start(&me)?);
    let refused = async |tool: &Tool, cause: &str| {
        let output = tool.output([""; 0]).await?;
        assert!(output.code == 1 && output.stderr.contains(cause), "{output:?}");
        assert_plain(&output);
        anyhow::Ok(())
    };
    impostor.name_issuer(&format!("{}/{ESCAPES}", impostor.url), "cli", "");
    refused(&impostor.login, "printable ASCII").await?;
    impostor.name_issuer(&impostor.url, ESCAPES, "");
    refused(&impostor.login, "printable ASCII").await?;
    impostor.answer("/_fleet/login", 503, json!({"message": ESCAPES}));
    refused(&impostor.login, "answers 503").await?;
    impostor.answer("/_fleet/login", 200, json!("x".repeat(2 << 20)));
    refused(&impostor.login, "longer than 1 MiB").await?;

    let mine = json!({
        "kind": "Config",
        "current-context": "prod",
        "contexts": [{"name": "prod", "context": {"cluster": "prod", "user": "login"}}],
        "clusters": [{"name": "prod", "cluster": {"server": "https://prod.invalid"}}],
        "users": [{"name": "login", "user": {"token": "mine"}}],
    });
    fs::create_dir(me.home.join(".kube"))?;
    fs::write(me.kubeconfig_file(), mine.to_string())?;
    impostor.name_issuer(&provider.url, OidcProvider::PUBLIC_CLIENT, &provider.ca_pem);
    let cluster = |name| json!({"name": name, "ready": false, "reason": ESCAPES, "kubernetesVersion": ESCAPES, "labels": {ESCAPES: ESCAPES}});
    impostor.answer(
        "/_fleet/clusters",
        200,
        json!({"user": ESCAPES, "clusters": (["prod", "one", "one"].map(cluster))}),
    );
    let output = me.with_browser(impostor.login.output([""; 0])).await?;
    assert!(output.stdout.contains("Added 1 cluster,") && output.stderr.contains("unchanged: prod."), "{output:?}");
    assert_plain(&output);
    let config = me.kubeconfig()?;
    assert_eq!(config["current-context"], "prod");
    for (list, length) in [("contexts", 3), ("clusters", 3), ("users", 2)] {
        assert_eq!((&config[list][0], config[list].as_array().map(Vec::len)), (&mine[list][0], Some(length)));
    }

    let command = |name: &str| me.cli.clone().args([name, "--context=one"]);
    impostor.answer("/one/", 400, json!({"message": "spokegate: malformed"}));
    for args in [&[][..], &["-o", "json"]] {
        let output = command("clusters").output(args).await?;
        assert!(output.code == 0 && output.stdout.contains("title"), "{output:?}");
        assert_plain(&output);
    }
    for name in ["../x", "a\nusers: []", "prod@other", ESCAPES] {
        impostor.answer("/_fleet/clusters", 200, json!({"user": "text", "clusters": [cluster(name)]}));
        refused(&command("kubeconfig").args(["--prune"]), "malformed").await?;
        assert_eq!(me.kubeconfig()?, config);
    }
    Ok(())
}
