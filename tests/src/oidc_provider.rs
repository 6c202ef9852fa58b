//! A real OpenID provider, and a simulated browser that signs in there.

use std::{collections::BTreeMap, net::SocketAddr};

use anyhow::{Context, Result, bail, ensure};
use reqwest::Url;
use serde_json::{Value, json};

use crate::{Authority, Call, Client, HttpResponse, Process, Sandbox, tools};

const CLIENT_SECRET: &str = "only-for-tests";
/// Never dialled: the login ends when the provider sends the browser there.
const REDIRECT: &str = "http://localhost:8000";
/// More redirects and forms than any sign-in has.
const MAX_STEPS: usize = 20;

pub struct OidcProvider {
    pub url: String,
    pub process: Process,
    pub ca_pem: String,
    pub client: Client,
}

impl OidcProvider {
    /// Has a secret, and a fixed redirect URI.
    pub const CONFIDENTIAL_CLIENT: &str = "kubelogin";
    /// For `spokegate login`.
    pub const PUBLIC_CLIENT: &str = "spokegate";

    /// `accounts` holds the claims of each, and in `tokenSeconds` another lifetime than an hour for its ID tokens.
    pub async fn start(sandbox: &Sandbox, ca: &Authority, accounts: Value) -> Result<Self> {
        let address = sandbox.free_address()?;
        let (url, serving) = (format!("https://{address}"), ca.server(&["127.0.0.1"])?);
        let confidential = json!({"client_id": Self::CONFIDENTIAL_CLIENT, "client_secret": CLIENT_SECRET, "redirect_uris": [REDIRECT]});
        let public = json!({
            "client_id": Self::PUBLIC_CLIENT,
            "application_type": "native",
            "token_endpoint_auth_method": "none",
            "grant_types": ["authorization_code", "refresh_token", "urn:ietf:params:oauth:grant-type:device_code"],
            "redirect_uris": ["http://127.0.0.1/callback", "http://localhost/other"],
        });
        let settings = json!({
            "issuer": url,
            "cert": serving.chain_pem,
            "key": serving.key_pem,
            "clients": [confidential, public],
            "accounts": accounts,
        });
        let (node, modules) = tools::node()?;
        let script = tools::root().join("tests/oidc-provider/provider.mjs");
        let process =
            sandbox.process("provider", &node, [script, modules, sandbox.file("provider.json", settings.to_string())?]);
        let provider = Self { url, process, ca_pem: ca.pem.clone(), client: Client::tls(address, &ca.pem) };
        provider.restart().await?;
        Ok(provider)
    }

    /// It restarts with a new key.
    pub async fn restart(&self) -> Result<()> {
        self.process.kill();
        self.process.start()?;
        self.process
            .wait_for("serves its keys", || async { self.client.get("/jwks").send().await?.ok().map(drop) })
            .await
    }

    /// The hub's values for `spokegate login`. A user's name is the claim `email`.
    pub fn hub_values(&self) -> Value {
        let jwt = json!({
            "issuer": {"url": self.url, "certificateAuthority": self.ca_pem, "audiences": [Self::PUBLIC_CLIENT]},
            "claimMappings": {"username": {"claim": "email", "prefix": ""}, "groups": {"claim": "groups", "prefix": ""}},
        });
        let scopes = ["email", "groups", "offline_access"];
        let login = json!({"issuer": self.url, "clientID": Self::PUBLIC_CLIENT, "scopes": scopes});
        json!({"authentication": {"jwt": [jwt], "login": [login]}})
    }

    /// How often it has given `account` tokens for a grant of this type.
    pub fn grants(&self, grant_type: &str, account: &str) -> usize {
        self.process.stdout().lines().filter(|line| *line == format!("granted {grant_type} to {account}")).count()
    }

    /// The confidential client's ID token, at the end of an authorization code flow.
    pub async fn sign_in(&self, account: &str) -> Result<String> {
        let client = format!("client_id={}&redirect_uri={REDIRECT}", Self::CONFIDENTIAL_CLIENT);
        let start = format!("{}/auth?{client}&response_type=code&scope=openid+email+groups", self.url);
        let end = fill_in_forms(&start, &self.ca_pem, account).await?.context("the login has no redirect")?;
        let (_, code) =
            end.query_pairs().find(|(name, _)| name == "code").context(format!("the login failed: {end}"))?;
        let grant = format!("grant_type=authorization_code&code={code}&{client}&client_secret={CLIENT_SECRET}");
        let tokens = self.post_form("/token", grant).await?.ok()?;
        tokens["id_token"].as_str().map(Into::into).context("the provider gave no ID token")
    }

    pub async fn post_form(&self, target: &str, fields: String) -> Result<HttpResponse> {
        form(&self.client, target, fields).send().await
    }
}

/// Does what a person does in a browser that shows `url`: signs in, consents, and lands on the client's page.
pub async fn sign_in_at(url: &str, ca_pem: &str, account: &str) -> Result<()> {
    let Some(end) = fill_in_forms(url, ca_pem, account).await? else { return Ok(()) };
    Client::plain(loopback_address(&end)?).get(target(&end)).send().await?.success().map(drop)
}

/// The redirect with which the provider lets the browser go. The device flow has none.
async fn fill_in_forms(url: &str, ca_pem: &str, account: &str) -> Result<Option<Url>> {
    let start = Url::parse(url)?;
    let client = Client::tls(loopback_address(&start)?, ca_pem);
    let (mut call, mut cookies) = (client.get(target(&start)), BTreeMap::new());
    for _ in 0..MAX_STEPS {
        let jar: Vec<String> = cookies.iter().map(|(name, value)| format!("{name}={value}")).collect();
        let answer = call.header("cookie", jar.join("; ")).send().await?;
        for cookie in answer.headers.get_all("set-cookie") {
            let pair = cookie.to_str()?.split(';').next().and_then(|pair| pair.split_once('='));
            cookies.extend(pair.map(|(name, value)| (name.to_owned(), value.to_owned())));
        }
        call = match answer.header("location").map(|location| start.join(location)).transpose()? {
            Some(next) if next.origin() != start.origin() => return Ok(Some(next)),
            Some(next) => client.get(target(&next)),
            None => match first_form(&answer.success()?.text(), account) {
                Some((action, fields)) => form(&client, &target(&start.join(&action)?), fields),
                None => return Ok(None),
            },
        };
    }
    bail!("the login does not end")
}

/// Its action and its fields, none of which needs escaping.
fn first_form(page: &str, account: &str) -> Option<(String, String)> {
    let form = page.split_once("<form")?.1.split_once("</form>")?.0;
    let attribute =
        |tag: &str, name: &str| Some(tag.split_once(&format!(" {name}=\""))?.1.split_once('"')?.0.to_owned());
    let fields = form.split("<input").skip(1).filter_map(|rest| {
        let tag = rest.split('>').next()?;
        Some(format!("{}={}", attribute(tag, "name")?, attribute(tag, "value").unwrap_or_else(|| account.into())))
    });
    Some((attribute(form, "action")?, fields.collect::<Vec<_>>().join("&")))
}

fn form(client: &Client, target: &str, fields: String) -> Call {
    client.post(target).header("content-type", "application/x-www-form-urlencoded").body(fields)
}

fn loopback_address(url: &Url) -> Result<SocketAddr> {
    ensure!(matches!(url.host_str(), Some("127.0.0.1" | "localhost")), "{url} is not on loopback");
    Ok(([127, 0, 0, 1], url.port().context("no port")?).into())
}

fn target(url: &Url) -> String {
    format!("{}{}", url.path(), url.query().map(|query| format!("?{query}")).unwrap_or_default())
}
