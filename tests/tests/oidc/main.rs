//! OIDC authentication. No managed cluster trusts any issuer.

mod claims;
mod expressions;
mod isolation;
mod issuer;
mod keys;

use anyhow::{Result, ensure};
use issuer::Issuer;
use serde_json::{Value, json};
use spokegate_tests::*;

const NAMESPACE: &str = "spokegate";
const GOOGLE: &str = "https://accounts.google.com";

/// Each issuer serves one test, except `steady`, which never changes.
struct Fixture {
    fleet: Fleet,
    provider: OidcProvider,
    /// The hub's API server has this one too, by the same rules, to compare with.
    steady: Issuer,
    /// It stands in for Google, through `discoveryURL`. The hub's API server has it too.
    google: Issuer,
    /// Its names have no prefix.
    bare: Issuer,
    rotating: Issuer,
    spoiled: Issuer,
    /// It hangs when the hub starts.
    flaky: Issuer,
    misnamed: Issuer,
    /// Its certificate is not from the configured CA.
    unverified: Issuer,
    _files: Sandbox,
}

static FIXTURE: SharedFleet<Fixture> = SharedFleet::with_setup(|| Box::pin(set_up()));

async fn set_up() -> Result<Fixture> {
    let (files, ca) = (Sandbox::new(Some("oidc-provider"))?, Authority::new("issuers")?);
    let accounts = json!({
        "erin": {"email": "erin@example.com", "email_verified": true, "groups": ["sre", "on call"]},
        "mallory": {"email": "erin@example.com", "email_verified": false},
    });
    let provider = OidcProvider::start(&files, &ca, accounts).await?;
    let start = || Issuer::start(&ca);
    let (steady, bare, rotating, spoiled, flaky, misnamed) =
        (start()?, start()?, start()?, start()?, start()?, start()?);
    let unverified = Issuer::start(&Authority::new("issuers")?)?;
    let google = start()?;
    google.describe_as(GOOGLE);
    flaky.hang();
    misnamed.describe_as(&format!("{}/", misnamed.url));

    let rules = |url: &str, audience: &str, claim: &str, prefix: &str| {
        json!({
            "issuer": {"url": url, "certificateAuthority": ca.pem, "audiences": [audience]},
            "claimMappings": {
                "username": {"claim": claim, "prefix": prefix},
                "groups": {"claim": "groups", "prefix": prefix},
                "uid": {"claim": "sub"},
            },
        })
    };
    let mut strict = rules(&steady.url, "gateway", "email", "corp:");
    strict["issuer"]["audiences"] = json!(["gateway", "https://gateway.example.com"]);
    strict["issuer"]["audienceMatchPolicy"] = json!("MatchAny");
    strict["claimValidationRules"] = json!([{"claim": "hd", "requiredValue": "example.com"}]);
    let mut as_google = rules(GOOGLE, "gateway", "email", "google:");
    as_google["issuer"]["discoveryURL"] = json!(format!("{}/.well-known/openid-configuration", google.url));
    let reference = json!({"apiVersion": "apiserver.config.k8s.io/v1beta1", "kind": "AuthenticationConfiguration", "jwt": [strict, as_google]});
    let flag =
        format!("--authentication-config={}", files.file("authentication.json", reference.to_string())?.display());

    let mut all = vec![strict, as_google, rules(&provider.url, OidcProvider::CONFIDENTIAL_CLIENT, "email", "oidc:")];
    all.extend(
        [&bare, &rotating, &spoiled, &flaky, &misnamed, &unverified].map(|i| rules(&i.url, "gateway", "sub", "")),
    );
    let fleet = Fleet::builder()
        .api_flags("hub", &[flag])
        .hub_values(json!({"authentication": {"jwt": all, "cacheSeconds": 2}}))
        .spoke_spec("cluster1", json!({"passThrough": "all"}))
        .agent_values(json!({"passThrough": {"all": true}}))
        .record_api("cluster1")
        .start()
        .await?;
    fleet.passing_token("cluster1", "default", "first").await?;
    Ok(Fixture { fleet, provider, steady, google, bare, rotating, spoiled, flaky, misnamed, unverified, _files: files })
}

impl Fixture {
    async fn whoami(&self, token: &str) -> Result<HttpResponse> {
        self.fleet.client().token(token).whoami("/cluster1").send().await
    }

    fn was_forwarded(&self, token: &str) -> bool {
        self.fleet.cluster("cluster1").recorder.as_ref().expect("it is recorded").saw(token)
    }
}

#[tokio::test]
async fn a_user_of_a_real_provider_authenticates_across_its_key_rotation() -> Result<()> {
    let fixture = FIXTURE.get().await?;
    let (fleet, provider) = (&fixture.fleet, &fixture.provider);
    fleet.cluster("cluster1").api.bind(Some("demo"), "view", "Group", "oidc:on call").await?;
    let token = provider.sign_in("erin").await?;

    // As kubelogin hands it to kubectl.
    let credential =
        json!({"apiVersion": "client.authentication.k8s.io/v1", "kind": "ExecCredential", "status": {"token": token}});
    let exec = json!({
        "apiVersion": "client.authentication.k8s.io/v1",
        "interactiveMode": "Never",
        "command": "cat",
        "args": [fleet.file("credential.json", credential.to_string())?],
    });
    let config = kubeconfig("gateway", fleet.users_address, &fleet.ca_file(), json!({ "exec": exec }));
    let kubectl = Tool::new(tools::pinned("kubectl")?).env("KUBECONFIG", fleet.file("erin.kubeconfig", config)?);
    let kubectl = kubectl.args([format!("--server={}/cluster1", fleet.url())]);
    let review: Value = serde_json::from_str(&kubectl.run(["auth", "whoami", "-ojson"]).await?)?;
    let expected = json!({
        "username": "oidc:erin@example.com",
        "uid": "erin",
        "groups": ["oidc:sre", "oidc:on call", "system:authenticated"],
        "extra": {"spokegate.io/cluster": ["cluster1"]},
    });
    assert_eq!(review["status"]["userInfo"], expected);
    kubectl.run(["-n", "demo", "get", "configmaps"]).await?;
    assert!(kubectl.fails(["-n", "demo", "get", "secrets"]).await?.contains("oidc:erin@example.com"));
    let message = fixture.whoami(&provider.sign_in("mallory").await?).await?.status_message(401)?;
    assert!(message.contains("not verified"), "{message}");

    let path = "/cluster1/api/v1/namespaces/demo/configmaps?watch&fieldSelector=metadata.name%3Dafterwards";
    let mut withdrawn = fleet.client().token(&token).get(path).stream().await?;
    provider.restart().await?;
    let renewed = provider.sign_in("erin").await?;
    assert_eq!(fixture.whoami(&renewed).await?.user()?, expected, "the first call with the new key");
    let mut watch = fleet.client().token(&renewed).get(path).stream().await?;
    eventually("the withdrawn key no longer counts", || async { fixture.whoami(&token).await?.status_message(401) })
        .await?;
    let end = withdrawn.next_json().await.expect_err("the watch of the withdrawn key ends");
    assert_eq!(end.to_string(), "the stream broke");
    let api = &fleet.cluster("cluster1").api;
    api.create("/api/v1/namespaces/demo/configmaps", json!({"metadata": {"name": "afterwards"}})).await?;
    assert_eq!(watch.next_json().await?["object"]["metadata"]["name"], "afterwards");
    assert!(!fixture.was_forwarded(&token) && !fixture.was_forwarded(&renewed));
    Ok(())
}

#[tokio::test]
async fn a_field_that_we_do_not_implement_is_refused_by_name() -> Result<()> {
    let files = Sandbox::new(Some("oidc-fields"))?;
    for (place, field, value) in [
        ("/issuer", "egressSelectorType", json!("cluster")),
        ("", "userValidationRule", json!([{"expression": "!user.username.startsWith('x')"}])),
        ("/claimValidationRules/0", "expresion", json!("claims.hd == 'example.com'")),
    ] {
        let mut rules = json!({
            "issuer": {"url": "https://issuer.invalid", "audiences": ["gateway"]},
            "claimMappings": {"username": {"claim": "sub", "prefix": ""}},
            "claimValidationRules": [{"claim": "hd"}],
        });
        rules.pointer_mut(place).expect("the place exists")[field] = value;
        let values = json!({"authentication": {"jwt": [rules]}});
        let from_helm = Chart::Hub.render(NAMESPACE, &values).await.err().map(|error| format!("{error:#}"));
        ensure!(from_helm.as_ref().is_some_and(|message| message.contains(field)), "{field}: {from_helm:?}");
        let from_sidecar = spokegate_api::settings::load::<spokegate_api::settings::HubSettings>(
            &files.file("hub.yaml", values.to_string())?,
        );
        let message = from_sidecar.expect_err(field).to_string();
        ensure!(message.contains(&format!("unknown field `{field}`")), "{message}");
    }
    Ok(())
}
