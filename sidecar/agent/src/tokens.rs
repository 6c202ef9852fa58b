//! Requests and renews the ServiceAccount tokens that the agent injects: the impersonator's, and those for Services.

use std::{collections::BTreeMap, time::Duration};

use anyhow::Context;
use backon::{ExponentialBuilder, Retryable};
use k8s_openapi::api::{
    authentication::v1::{TokenRequest, TokenRequestSpec},
    core::v1::ServiceAccount,
};
use kube::{Api, api::PostParams};
use sha2::{Digest, Sha256};
use spokegate_api::settings::{AgentSettings, ServiceToken};
use spokegate_k8s::BearerToken;
use spokegate_supervisor::{Readiness, sleep, spawn};
use tokio::{sync::watch, time::Instant};

const LIFETIME_SECONDS: i64 = 3600;
/// Under the shortest lifetime that an API server may issue, 10 minutes.
const RENEW_AFTER: Duration = Duration::from_secs(5 * 60);
/// A connection may be dropped silently, and the retry should not wait for the client's own timeout.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(30);

/// A ServiceAccount of the agent's namespace, and its token's audiences.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Account {
    pub name: String,
    pub audiences: Vec<String>,
}

impl Account {
    pub fn impersonator(settings: &AgentSettings) -> Option<Self> {
        settings.enable_impersonation.then(|| Self { name: settings.impersonator.clone(), audiences: Vec::new() })
    }

    /// The name of Envoy's secret, and of its file.
    pub fn secret_name(&self) -> String {
        let digest = Sha256::digest(format!("{:?}", (&self.name, &self.audiences)));
        format!("token-{}", hex::encode(&digest[..8]))
    }
}

impl From<&ServiceToken> for Account {
    fn from(token: &ServiceToken) -> Self {
        Self { name: token.service_account.clone(), audiences: token.audiences.clone() }
    }
}

pub type Tokens = BTreeMap<Account, BearerToken>;

/// Keeps a fresh token of each account. Only the impersonator's affects readiness.
pub fn start(client: kube::Client, settings: &AgentSettings) -> (watch::Receiver<Tokens>, Readiness) {
    let api = Api::namespaced(client, &settings.namespace);
    let (tokens, receiver) = watch::channel(Tokens::new());
    let (ready, readiness) = watch::channel(Ok(()));
    if let Some(account) = Account::impersonator(settings) {
        spawn("impersonator token", refresh_loop(api.clone(), account, tokens.clone(), Some(ready)));
    }
    for token in settings.services.tokens.iter().filter(|_| settings.enable_service_proxy) {
        spawn("Service token", refresh_loop(api.clone(), token.into(), tokens.clone(), None));
    }
    (receiver, readiness)
}

async fn refresh_loop(
    api: Api<ServiceAccount>,
    account: Account,
    tokens: watch::Sender<Tokens>,
    ready: Option<watch::Sender<Result<(), String>>>,
) {
    let set_readiness = |state| drop(ready.as_ref().map(|ready| ready.send_replace(state)));
    let backoff = ExponentialBuilder::new().with_max_delay(Duration::from_secs(10)).with_jitter().without_max_times();
    let mut expiry = Instant::now();
    loop {
        let issued = (|| request_token(&api, &account)).retry(backoff).notify(|error, _| {
            let message = format!("cannot get a token of the ServiceAccount {}: {}", account.name, error.root_cause());
            tracing::warn!("{message}");
            // The agent stays ready while the previous token is valid.
            if Instant::now() >= expiry {
                set_readiness(Err(message));
            }
        });
        if let Ok((token, lifetime)) = issued.await {
            expiry = Instant::now() + lifetime;
            tokens.send_modify(|tokens| drop(tokens.insert(account.clone(), token)));
            set_readiness(Ok(()));
        }
        sleep(RENEW_AFTER).await;
    }
}

async fn request_token(api: &Api<ServiceAccount>, account: &Account) -> anyhow::Result<(BearerToken, Duration)> {
    let spec = TokenRequestSpec {
        audiences: account.audiences.clone(),
        expiration_seconds: Some(LIFETIME_SECONDS),
        ..TokenRequestSpec::default()
    };
    let request = TokenRequest { spec, ..TokenRequest::default() };
    let params = PostParams::default();
    let response =
        tokio::time::timeout(REQUEST_TIMEOUT, api.create_token_request(&account.name, &params, &request)).await;
    let response = response.ok().context("the API server does not answer")??;
    // The spec has the granted lifetime. The timestamp in the status is subject to clock skew.
    let seconds = response.spec.expiration_seconds.unwrap_or(LIFETIME_SECONDS).clamp(0, LIFETIME_SECONDS);
    let token = response.status.and_then(|status| BearerToken::new(&status.token));
    Ok((token.context("the API server returned no token")?, Duration::from_secs(seconds.cast_unsigned())))
}

#[cfg(test)]
mod tests;
