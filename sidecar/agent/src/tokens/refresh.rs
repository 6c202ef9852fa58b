//! Requests a token of each account, and renews it in time.

use std::{collections::BTreeMap, time::Duration};

use anyhow::Context;
use backon::{ExponentialBuilder, Retryable};
use k8s_openapi::api::{
    authentication::v1::{TokenRequest, TokenRequestSpec},
    core::v1::ServiceAccount,
};
use kube::{Api, api::PostParams};
use sha2::{Digest, Sha256};
use spokegate_api::settings::AgentSettings;
use spokegate_k8s::token::BearerToken;
use spokegate_supervisor::readiness::Readiness;
use tokio::{sync::watch, time::Instant};

const LIFETIME_SECONDS: i64 = 3600;
/// Under the shortest lifetime that an API server may cut a token to, 10 minutes.
const RENEW_AFTER: Duration = Duration::from_secs(5 * 60);
/// A connection may die in silence, and the next try should not wait for the client to give it up.
const REQUEST_TIME: Duration = Duration::from_secs(30);

/// A ServiceAccount of the agent's namespace, and whom its token is for.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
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

pub type Tokens = BTreeMap<Account, BearerToken>;

/// Keeps a fresh token of each account. The readiness is the impersonator's: no Service holds up the rest.
pub fn start(client: kube::Client, settings: &AgentSettings) -> (watch::Receiver<Tokens>, Readiness) {
    let api = Api::namespaced(client, &settings.namespace);
    let (tokens, receiver) = watch::channel(Tokens::new());
    let (report, readiness) = watch::channel(Ok(()));
    if let Some(account) = Account::impersonator(settings) {
        tokio::spawn(keep_fresh(api.clone(), account, tokens.clone(), Some(report)));
    }
    for token in settings.services.tokens.iter().filter(|_| settings.enable_service_proxy) {
        let account = Account { name: token.service_account.clone(), audiences: token.audiences.clone() };
        tokio::spawn(keep_fresh(api.clone(), account, tokens.clone(), None));
    }
    (receiver, readiness)
}

async fn keep_fresh(
    api: Api<ServiceAccount>,
    account: Account,
    tokens: watch::Sender<Tokens>,
    report: Option<watch::Sender<Result<(), String>>>,
) {
    let tell = |state| drop(report.as_ref().map(|report| report.send_replace(state)));
    let backoff = ExponentialBuilder::new().with_max_delay(Duration::from_secs(10)).with_jitter().without_max_times();
    let mut expiry = Instant::now();
    loop {
        let minted = (|| mint(&api, &account)).retry(backoff).notify(|error, _| {
            let fault = format!("cannot get a token of the ServiceAccount {}: {}", account.name, error.root_cause());
            tracing::warn!("{fault}");
            // While an earlier token lasts, the agent serves on.
            if Instant::now() >= expiry {
                tell(Err(fault));
            }
        });
        if let Ok((token, lifetime)) = minted.await {
            expiry = Instant::now() + lifetime;
            tokens.send_modify(|tokens| drop(tokens.insert(account.clone(), token)));
            tell(Ok(()));
        }
        tokio::time::sleep(RENEW_AFTER).await;
    }
}

async fn mint(api: &Api<ServiceAccount>, account: &Account) -> anyhow::Result<(BearerToken, Duration)> {
    let spec = TokenRequestSpec {
        audiences: account.audiences.clone(),
        expiration_seconds: Some(LIFETIME_SECONDS),
        ..TokenRequestSpec::default()
    };
    let request = TokenRequest { spec, ..TokenRequest::default() };
    let params = PostParams::default();
    let answer = tokio::time::timeout(REQUEST_TIME, api.create_token_request(&account.name, &params, &request)).await;
    let answer = answer.ok().context("the API server does not answer")??;
    // The spec says what the lifetime was cut to. The status has a date, which needs the clocks to agree.
    let seconds = answer.spec.expiration_seconds.unwrap_or(LIFETIME_SECONDS).clamp(0, LIFETIME_SECONDS);
    let token = answer.status.and_then(|status| BearerToken::new(&status.token)).context("the API server gave none")?;
    Ok((token, Duration::from_secs(seconds.cast_unsigned())))
}

#[cfg(test)]
mod tests;
