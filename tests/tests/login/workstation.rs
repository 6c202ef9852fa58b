//! One person's machine: a home folder, the CLI, kubectl, and a browser that notes each tab.

use std::{fs, os::unix::fs::PermissionsExt, path::PathBuf};

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use spokegate_tests::*;

use crate::{FIXTURE, Fixture};

pub struct Workstation {
    pub fixture: &'static Fixture,
    pub account: &'static str,
    pub home: PathBuf,
    pub cli: Tool,
    pub kubectl: Tool,
}

impl Workstation {
    pub async fn new(account: &'static str) -> Result<Self> {
        let fixture = FIXTURE.get().await?;
        let script = "#!/bin/sh\nprintf '%s\\n' \"$1\" >>\"$HOME/tabs\"\n";
        let browser = fixture.fleet.file(&format!("{}/browser", rand::random::<u64>()), script)?;
        fs::set_permissions(&browser, fs::Permissions::from_mode(0o700))?;
        let home = browser.parent().context("no folder")?.to_owned();
        let tool = |program| Tool::new(program).env("HOME", &home).env("BROWSER", &browser);
        Ok(Self { fixture, account, cli: tool(tools::spokegate()?), kubectl: tool(tools::pinned("kubectl")?), home })
    }

    pub async fn signed_in(account: &'static str) -> Result<Self> {
        let workstation = Self::new(account).await?;
        let output = workstation.with_browser(workstation.login().output([""; 0])).await?;
        ensure!(output.code == 0, "{output:?}");
        Ok(workstation)
    }

    /// At the fleet's gateway.
    pub fn login(&self) -> Tool {
        let fleet = &self.fixture.fleet;
        self.cli.clone().args(["login", &fleet.url(), "--certificate-authority"]).args([fleet.ca_file()])
    }

    pub fn credential(&self) -> Tool {
        self.cli.clone().args(["credential", "--gateway", &self.fixture.fleet.url()])
    }

    pub fn tabs(&self) -> Vec<String> {
        fs::read_to_string(self.home.join("tabs")).unwrap_or_default().lines().map(String::from).collect()
    }

    pub async fn tab(&self, index: usize) -> Result<String> {
        eventually("a tab opens", || async { self.tabs().get(index).cloned().context("none has") }).await
    }

    /// Signs in at the tab that `work` opens, if it opens one.
    pub async fn with_browser<T>(&self, work: impl Future<Output = Result<T>>) -> Result<T> {
        let index = self.tabs().len();
        let person = async {
            sign_in_at(&self.tab(index).await?, &self.fixture.provider.ca_pem, self.account).await?;
            std::future::pending().await
        };
        tokio::select! {
            result = work => result,
            failed = person => failed,
        }
    }

    pub async fn whoami(&self, context: &str) -> Result<String> {
        self.kubectl.run(["--context", context, "auth", "whoami", "-o", "jsonpath={.status.userInfo.username}"]).await
    }

    pub fn kubeconfig_file(&self) -> PathBuf {
        self.home.join(".kube/config")
    }

    pub fn kubeconfig(&self) -> Result<Value> {
        Ok(serde_saphyr::from_str(&fs::read_to_string(self.kubeconfig_file())?)?)
    }

    pub fn session_files(&self) -> Vec<PathBuf> {
        let entries = fs::read_dir(self.home.join(".local/state/spokegate/sessions")).into_iter().flatten().flatten();
        entries.map(|entry| entry.path()).filter(|file| file.extension().is_some_and(|it| it == "json")).collect()
    }

    pub fn session(&self) -> Result<Value> {
        Ok(serde_json::from_slice(&fs::read(self.session_files().first().context("no session")?)?)?)
    }

    pub fn token(&self, name: &str) -> Result<String> {
        self.session()?["tokens"][name].as_str().map(Into::into).context("no such token")
    }

    pub fn edit_session(&self, edit: impl FnOnce(&mut Value)) -> Result<()> {
        let mut session = self.session()?;
        edit(&mut session);
        Ok(fs::write(&self.session_files()[0], session.to_string())?)
    }

    /// As if the token's hour had passed.
    pub fn expire(&self) -> Result<()> {
        let past = json!("2020-01-01T00:00:00Z");
        self.edit_session(|session| {
            (session["tokens"]["renewAt"], session["tokens"]["expiresAt"]) = (past.clone(), past)
        })
    }

    /// As when the issuer's admin ends the session.
    pub async fn revoke_at_issuer(&self) -> Result<()> {
        let fields = format!("client_id={}&token={}", OidcProvider::PUBLIC_CLIENT, self.token("refreshToken")?);
        self.fixture.provider.post_form("/token/revocation", fields).await?.success().map(drop)
    }

    pub fn refreshes(&self) -> usize {
        self.fixture.provider.grants("refresh_token", self.account)
    }
}
