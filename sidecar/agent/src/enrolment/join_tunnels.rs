//! The tunnels on which an agent joins. They are separate, so that a bad join bundle cannot take down an enrolled agent.

use std::time::Duration;

use k8s_openapi::api::core::v1::ServiceAccount;
use kube::Api;
use prometheus_client::registry::Registry;
use spokegate_control::join_token::JoinToken;
use spokegate_pki::issue::IssueError;
use spokegate_supervisor::{changed, latest, publish, spawn, spawn_isolated};
use spokegate_tunnel::AgentTransportConfig;
use spokegate_types::names::ClusterName;
use tokio::sync::watch;

use super::{
    join_token,
    state::{AgentCredentials, JoinRequest},
};
use crate::dialer::Dialer;

/// The response to the config update that completes a join is still in flight on the join tunnel.
const DRAIN_GRACE: Duration = Duration::from_secs(10);

pub(super) struct JoinTunnels {
    config: AgentTransportConfig,
    dialer: Option<Dialer>,
    audiences: watch::Sender<Vec<String>>,
    token: watch::Receiver<Option<JoinToken>>,
    /// Those with the latest token, and what they were made from. New ones would reconnect the tunnels.
    credentials: Option<((AgentCredentials, JoinToken), AgentCredentials)>,
}

impl JoinTunnels {
    /// Without `accounts`, no join token is requested.
    pub fn new(config: AgentTransportConfig, accounts: Option<Api<ServiceAccount>>) -> Self {
        let (audiences, (token_sender, token)) = (watch::Sender::default(), watch::channel(None));
        if let Some(api) = accounts {
            spawn("join token", join_token::run(api, audiences.subscribe(), token_sender));
        }
        Self { config, dialer: None, audiences, token, credentials: None }
    }

    pub fn token(&self) -> watch::Receiver<Option<JoinToken>> {
        self.token.clone()
    }

    /// Keeps a token at hand for as long as the agent could join without a bundle.
    pub fn keep_token_for(&self, cluster: &ClusterName, request: Option<&JoinRequest>) {
        let by_key = request.filter(|request| !request.by_bundle);
        let audiences = by_key.map(|request| join_token::audiences(cluster, &request.credentials));
        publish(&self.audiences, audiences.unwrap_or_default());
    }

    pub fn dial(&mut self, request: &JoinRequest) -> anyhow::Result<()> {
        let credentials = self.credentials_for(request)?;
        let start = || Dialer::start(self.config.clone(), &mut Registry::default());
        Ok(self.dialer.get_or_insert_with(start).update(Some(&credentials), request.addresses.clone())?)
    }

    pub fn close_outdated(&self) {
        if let Some(dialer) = &self.dialer {
            dialer.tunnels.close_outdated();
        }
    }

    pub fn drain(&mut self) {
        if let Some(dialer) = self.dialer.take() {
            spawn_isolated(async move {
                dialer.tunnels.drain(DRAIN_GRACE).await;
                drop(dialer);
            });
        }
    }

    /// `None` unless the agent is joining.
    pub fn status(&self) -> Option<Result<(), String>> {
        self.dialer.as_ref().map(|dialer| dialer.status.borrow().clone())
    }

    pub fn mark_status_unchanged(&mut self) {
        self.dialer.iter_mut().for_each(|dialer| dialer.status.mark_unchanged());
    }

    /// Waits for a new token or a new status.
    pub async fn changed(&mut self) {
        let Self { token, dialer, .. } = self;
        tokio::select! {
            () = changed(token) => {}
            Some(Ok(())) = async { Some(dialer.as_mut()?.status.changed().await) } => {}
        }
    }

    fn credentials_for(&mut self, request: &JoinRequest) -> Result<AgentCredentials, IssueError> {
        let Some(token) = latest(&mut self.token).filter(|_| !request.by_bundle) else {
            return Ok(request.credentials.clone());
        };
        let inputs = (request.credentials.clone(), token);
        let credentials = match self.credentials.take().filter(|(made_from, _)| *made_from == inputs) {
            Some((_, credentials)) => credentials,
            None => join_token::with_token(&inputs.0, &inputs.1)?,
        };
        self.credentials = Some((inputs, credentials.clone()));
        Ok(credentials)
    }
}
