//! Requests and renews the ServiceAccount tokens that the agent injects: the impersonator's, and those for Services.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use anyhow::Context;
use k8s_openapi::api::{
    authentication::v1::{TokenRequest, TokenRequestSpec},
    core::v1::ServiceAccount,
};
use kube::{Api, api::PostParams};
use sha2::{Digest, Sha256};
use spokegate_api::settings::{AgentSettings, ServiceToken};
use spokegate_k8s::{BearerToken, Reflector, WatchSpec};
use spokegate_supervisor::{Backoff, changed, idle, publish, sleep, spawn};
use tokio::{
    sync::{Notify, watch},
    time::Instant,
};

/// The ServiceAccount of the agent's pod, as the chart names it.
pub const AGENT_SERVICE_ACCOUNT: &str = "spokegate-agent";
const LIFETIME: Duration = Duration::from_hours(1);
/// Under the shortest lifetime that an API server may issue, 10 minutes.
const RENEW_AFTER: Duration = Duration::from_secs(5 * 60);
const MAX_RETRY_DELAY: Duration = Duration::from_secs(10);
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

/// An account is absent until its first token, and has `None` while its ServiceAccount does not exist.
pub type Tokens = BTreeMap<Account, Option<BearerToken>>;

pub struct Impersonator {
    /// A token that has not expired, or why there is none.
    pub token: watch::Receiver<Result<BearerToken, String>>,
    /// Has the token replaced now, since the API server rejects it.
    pub rejected: Arc<Notify>,
}

/// Keeps a fresh token of each account.
pub fn start(client: kube::Client, settings: &AgentSettings) -> (watch::Receiver<Tokens>, Option<Impersonator>) {
    let api = Api::namespaced(client, &settings.namespace);
    let (tokens, receiver) = watch::channel(Tokens::new());
    let start = |name, account: Account| {
        let pending = format!("it has no token of the ServiceAccount {} yet", account.name);
        let ((current, token), rejected) = (watch::channel(Err(pending)), Arc::<Notify>::default());
        let uids = WatchSpec::named(api.clone(), &account.name).reflect_with(|it: ServiceAccount| it.metadata.uid);
        let refresher =
            Refresher { api: api.clone(), account, uids, tokens: tokens.clone(), current, rejected: rejected.clone() };
        spawn(name, refresher.run());
        Impersonator { token, rejected }
    };
    for token in settings.services.tokens.iter().filter(|_| settings.enable_service_proxy) {
        start("Service token", token.into());
    }
    (receiver, Account::impersonator(settings).map(|account| start("impersonator token", account)))
}

struct Refresher {
    api: Api<ServiceAccount>,
    account: Account,
    /// A token is bound to the UID of its ServiceAccount, and is void once that is deleted.
    uids: Reflector<String>,
    tokens: watch::Sender<Tokens>,
    current: watch::Sender<Result<BearerToken, String>>,
    rejected: Arc<Notify>,
}

impl Refresher {
    async fn run(mut self) {
        let (mut backoff, mut expiry) = (Backoff::new(Duration::from_secs(1), MAX_RETRY_DELAY), Instant::now());
        loop {
            let delay = match idle(request_token(&self.api, &self.account, LIFETIME)).await {
                Ok((token, lifetime)) => {
                    expiry = Instant::now() + lifetime;
                    backoff.reset();
                    self.set_token(Some(token.clone()));
                    publish(&self.current, Ok(token));
                    RENEW_AFTER
                }
                Err(error) => {
                    let name = &self.account.name;
                    let message = format!("cannot get a token of the ServiceAccount {name}: {}", error.root_cause());
                    tracing::warn!("{message}");
                    // Each 401 would close an HTTP/2 connection to the API server, and every watch on it.
                    if matches!(error.downcast_ref(), Some(kube::Error::Api(status)) if status.code == 404) {
                        expiry = Instant::now();
                        self.set_token(None);
                    }
                    if Instant::now() >= expiry {
                        publish(&self.current, Err(format!("it {message}")));
                    }
                    backoff.next_delay()
                }
            };
            let account_changed = async {
                changed(&mut self.uids).await;
                while self.uids.borrow_and_update().synced().is_none() {
                    changed(&mut self.uids).await;
                }
            };
            tokio::select! {
                () = sleep(delay) => {}
                () = account_changed => {}
                () = self.rejected.notified() => {}
            }
        }
    }

    fn set_token(&self, token: Option<BearerToken>) {
        self.tokens.send_if_modified(|tokens| tokens.insert(self.account.clone(), token.clone()) != Some(token));
    }
}

/// Also returns the lifetime that was granted.
pub async fn request_token(
    api: &Api<ServiceAccount>,
    account: &Account,
    lifetime: Duration,
) -> anyhow::Result<(BearerToken, Duration)> {
    let wanted = lifetime.as_secs().cast_signed();
    let spec = TokenRequestSpec {
        audiences: account.audiences.clone(),
        expiration_seconds: Some(wanted),
        ..TokenRequestSpec::default()
    };
    let request = TokenRequest { spec, ..TokenRequest::default() };
    let params = PostParams::default();
    let response =
        tokio::time::timeout(REQUEST_TIMEOUT, api.create_token_request(&account.name, &params, &request)).await;
    let response = response.ok().context("the API server does not answer")??;
    // The timestamp in the status is subject to clock skew.
    let seconds = response.spec.expiration_seconds.unwrap_or(wanted).clamp(0, wanted);
    let token = response.status.and_then(|status| BearerToken::new(&status.token));
    Ok((token.context("the API server returned no token")?, Duration::from_secs(seconds.cast_unsigned())))
}

#[cfg(test)]
mod tests;
