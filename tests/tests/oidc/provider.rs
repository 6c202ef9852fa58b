//! A real OpenID provider, and a simulated browser login.

use std::{collections::BTreeMap, net::SocketAddr};

use anyhow::{Context, Result, bail};
use serde_json::json;
use spokegate_tests::*;

pub const CLIENT_ID: &str = "kubelogin";
const CLIENT_SECRET: &str = "only-for-tests";
/// Never dialled: the login ends when the provider sends the browser there.
const REDIRECT: &str = "http://localhost:8000";

pub struct Provider {
    pub url: String,
    process: Process,
    client: Client,
}

impl Provider {
    pub async fn start(sandbox: &Sandbox, ca: &Authority) -> Result<Self> {
        let address: SocketAddr = sandbox.free_address()?;
        let (url, serving) = (format!("https://{address}"), ca.server(&["127.0.0.1"])?);
        let settings = json!({
            "issuer": url,
            "cert": serving.chain_pem,
            "key": serving.key_pem,
            "client": {"client_id": CLIENT_ID, "client_secret": CLIENT_SECRET, "redirect_uris": [REDIRECT]},
            "accounts": {
                "erin": {"email": "erin@example.com", "email_verified": true, "groups": ["sre", "on call"]},
                "mallory": {"email": "erin@example.com", "email_verified": false},
            },
        });
        let (node, modules) = tools::node()?;
        let script = tools::root().join("tests/oidc-provider/provider.mjs");
        let process =
            sandbox.process("provider", &node, [script, modules, sandbox.file("provider.json", settings.to_string())?]);
        let provider = Self { url, process, client: Client::tls(address, &ca.pem) };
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

    /// The ID token at the end of an authorization code flow.
    pub async fn sign_in(&self, account: &str) -> Result<String> {
        let query =
            format!("client_id={CLIENT_ID}&redirect_uri={REDIRECT}&response_type=code&scope=openid+email+groups");
        let mut call = self.client.get(format!("/auth?{query}"));
        let mut forms = [format!("prompt=login&login={account}&password=any"), "prompt=consent".into()].into_iter();
        let mut cookies = BTreeMap::new();
        loop {
            let jar: Vec<String> = cookies.iter().map(|(name, value)| format!("{name}={value}")).collect();
            let answer = call.header("cookie", jar.join("; ")).send().await?;
            for cookie in answer.headers.get_all("set-cookie") {
                let pair = cookie.to_str()?.split(';').next().and_then(|pair| pair.split_once('='));
                cookies.extend(pair.map(|(name, value)| (name.to_owned(), value.to_owned())));
            }
            let Some(next) = answer.header("location") else { bail!("the login stopped at {answer:?}") };
            if let Some(result) = next.strip_prefix(REDIRECT) {
                let code = result.split(['?', '&']).find_map(|pair| pair.strip_prefix("code="));
                return self.redeem(code.with_context(|| format!("the login failed: {result}"))?).await;
            }
            let next = next.trim_start_matches(&self.url);
            call = match next.starts_with("/interaction/") {
                true => self.form(next, forms.next().context("the provider asks for more than login and consent")?),
                false => self.client.get(next),
            };
        }
    }

    async fn redeem(&self, code: &str) -> Result<String> {
        let grant = format!("grant_type=authorization_code&code={code}&redirect_uri={REDIRECT}");
        let form = self.form("/token", format!("{grant}&client_id={CLIENT_ID}&client_secret={CLIENT_SECRET}"));
        form.send().await?.ok()?["id_token"].as_str().map(Into::into).context("the provider gave no ID token")
    }

    fn form(&self, target: &str, fields: String) -> Call {
        self.client.post(target).header("content-type", "application/x-www-form-urlencoded").body(fields)
    }
}
