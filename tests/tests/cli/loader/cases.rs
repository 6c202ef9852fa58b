//! Builds kubeconfigs, and runs both programs on them.

use std::{ffi::OsString, path::PathBuf};

use anyhow::{Result, ensure};
use futures::{StreamExt, TryStreamExt, stream};
use serde_json::{Value, json};
use spokegate_tests::{Fleet, Tool, tools};

pub const EXEC_V1: &str = "client.authentication.k8s.io/v1";
pub const EXEC_V1BETA1: &str = "client.authentication.k8s.io/v1beta1";

/// The user that the API server sees, or a part of the CLI's error.
pub type Outcome = Result<&'static str, &'static str>;

pub struct Case {
    pub name: &'static str,
    pub expected: Outcome,
    pub env: Vec<(&'static str, OsString)>,
    pub args: Vec<String>,
}

impl Case {
    pub fn env(mut self, name: &'static str, value: impl Into<OsString>) -> Self {
        self.env.push((name, value.into()));
        self
    }

    pub fn arg(mut self, arg: impl Into<String>) -> Self {
        self.args.push(arg.into());
        self
    }

    /// kubectl and the CLI.
    pub fn tools(&self, fleet: &Fleet) -> Result<[Tool; 2]> {
        // With no server, kubectl would dial localhost:8080.
        let closed = format!("http://{}", fleet.free_address()?);
        Ok([tools::pinned("kubectl")?, tools::spokegate()?].map(|program| {
            let tool = Tool::new(program).env("KUBERNETES_MASTER", &closed).args(&self.args);
            self.env.iter().fold(tool, |tool, (name, value)| tool.env(name, value))
        }))
    }
}

/// A directory of kubeconfigs, and of the files that they name.
pub struct Directory {
    pub fleet: &'static Fleet,
    name: &'static str,
}

impl Directory {
    pub fn new(fleet: &'static Fleet, name: &'static str) -> Result<Self> {
        let directory = Self { fleet, name };
        directory.file("ca.crt", &fleet.hub_api.authority.pem)?;
        Ok(directory)
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.fleet.path(&format!("{}/{name}", self.name))
    }

    pub fn file(&self, name: &str, contents: impl AsRef<[u8]>) -> Result<PathBuf> {
        self.fleet.file(&format!("{}/{name}", self.name), contents)
    }

    /// The hub's kubeconfig with this user, and these changes to its cluster.
    pub fn config(&self, changes: Value, user: Value) -> Value {
        let mut cluster = json!({"server": self.fleet.hub_api.url(), "certificate-authority": "ca.crt"});
        changes.as_object().into_iter().flatten().for_each(|(key, value)| cluster[key] = value.clone());
        json!({
            "current-context": "hub",
            "contexts": [{"name": "hub", "context": {"cluster": "hub", "user": "me"}}],
            "clusters": [{"name": "hub", "cluster": cluster}],
            "users": [{"name": "me", "user": user}],
        })
    }

    /// `KUBECONFIG` lists a file for each of `contents`.
    pub fn files(&self, name: &'static str, expected: Outcome, contents: &[&[u8]]) -> Result<Case> {
        let files = contents.iter().map(|bytes| self.file(&rand::random::<u64>().to_string(), bytes));
        let list = std::env::join_paths(files.collect::<Result<Vec<_>>>()?)?;
        Ok(Case { name, expected, env: vec![("KUBECONFIG", list)], args: Vec::new() })
    }

    pub fn text(&self, name: &'static str, expected: Outcome, text: impl ToString) -> Result<Case> {
        self.files(name, expected, &[text.to_string().as_bytes()])
    }

    pub fn user(&self, name: &'static str, expected: Outcome, user: Value) -> Result<Case> {
        self.text(name, expected, self.config(json!({}), user))
    }

    pub fn cluster(&self, name: &'static str, expected: Outcome, changes: Value) -> Result<Case> {
        self.text(name, expected, self.config(changes, json!({"token": self.fleet.alice()})))
    }

    /// Fails with every case on which either program does not do as expected.
    pub async fn compare(&self, cases: Vec<Case>) -> Result<()> {
        let differences = stream::iter(cases).map(|case| self.difference(case)).buffered(4);
        let differences: Vec<_> = differences.try_collect::<Vec<_>>().await?.into_iter().flatten().collect();
        ensure!(differences.is_empty(), "{}", differences.join("\n"));
        Ok(())
    }

    async fn difference(&self, case: Case) -> Result<Option<String>> {
        let [kubectl, cli] = case.tools(self.fleet)?;
        let theirs = kubectl.output(["auth", "whoami", "-o", "jsonpath={.status.userInfo.username}"]).await?;
        let ours = cli.output(["status"]).await?;
        let agrees = match case.expected {
            // None of these users may list Spokes, and the 403 names them.
            Ok(user) => theirs.stdout == user && ours.stderr.contains(&format!("User \"{user}\" cannot list")),
            Err(cause) => theirs.code != 0 && ours.stderr.contains(cause),
        };
        let is_clean = ours.code == 1 && !ours.stderr.contains(self.fleet.alice()) && !ours.stderr.contains("s3cret");
        Ok((!(agrees && is_clean)).then(|| format!("{}:\n  kubectl: {theirs:?}\n  spokegate: {ours:?}", case.name)))
    }
}
