//! One kind of request, and its expected response.

use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use serde_json::json;
use spokegate_tests::*;

#[derive(Clone, Copy, Debug)]
pub enum Expect {
    Success,
    /// A Kubernetes `Status` with this code, whose message has this text.
    Refusal(u16, &'static str),
    /// `kubectl auth whoami` names this user.
    User(&'static str),
    /// It names this group.
    Group(&'static str),
}

impl Expect {
    pub fn check(self, answer: &HttpResponse) -> Result<()> {
        let holds = match self {
            Self::Success => answer.success().is_ok(),
            Self::Refusal(code, text) => answer.status_message(code)?.contains(text),
            Self::User(name) => answer.user()?["username"] == name,
            Self::Group(name) => answer.user()?["groups"].as_array().context("no groups")?.contains(&json!(name)),
        };
        ensure!(holds, "expected {self:?}, got {answer:?}");
        Ok(())
    }
}

/// Makes a call for `/<cluster>`.
type MakeCall = dyn Fn(&Client, &str) -> Call + Send + Sync;

#[derive(Clone)]
pub struct Probe {
    pub name: &'static str,
    pub client: Client,
    make_call: Arc<MakeCall>,
}

impl Probe {
    pub fn new(
        name: &'static str,
        client: &Client,
        make_call: impl Fn(&Client, &str) -> Call + Send + Sync + 'static,
    ) -> Self {
        Self { name, client: client.clone(), make_call: Arc::new(make_call) }
    }

    pub fn whoami(name: &'static str, client: &Client) -> Self {
        Self::new(name, client, Client::whoami)
    }

    pub fn get(name: &'static str, client: &Client, path: impl Into<String>) -> Self {
        let path = path.into();
        Self::new(name, client, move |client, prefix| client.get(format!("{prefix}{path}")))
    }

    pub fn call(&self, client: &Client, cluster: &str) -> Call {
        (self.make_call)(client, &format!("/{cluster}"))
    }

    /// Waits until the cluster returns the expected response.
    pub async fn wait_for(&self, cluster: &str, expect: Expect) -> Result<()> {
        eventually(&format!("{} on {cluster} gets {expect:?}", self.name), || async {
            expect.check(&self.call(&self.client, cluster).send().await?)
        })
        .await
    }
}
