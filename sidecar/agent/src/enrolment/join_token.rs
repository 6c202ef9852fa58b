//! Keeps a fresh token by which the agent can join a Spoke that has `spec.agentIssuer`.
//!
//! The agent cannot see its Spoke, and on the transport `direct` cannot tell when the hub will ask. So it always has one.

use std::time::Duration;

use k8s_openapi::api::core::v1::ServiceAccount;
use kube::Api;
use spokegate_control::join_token::{self, Audience, JoinToken};
use spokegate_pki::issue::{IssueError, LeafSpec};
use spokegate_storage::fleet_ca;
use spokegate_supervisor::{Backoff, changed, idle, latest, publish, sleep};
use spokegate_types::names::ClusterName;
use tokio::sync::watch;

use super::state::AgentCredentials;
use crate::tokens::{AGENT_SERVICE_ACCOUNT, Account, request_token};

const MAX_RETRY_DELAY: Duration = Duration::from_secs(30);

/// One for each CA that the agent trusts, since it cannot know which of them the hub still has.
pub fn audiences(cluster: &ClusterName, credentials: &AgentCredentials) -> Vec<String> {
    let (cluster, key) = (cluster.as_str(), credentials.key.public().id());
    let audience = |ca| Audience { hub: &fleet_ca::id(ca), cluster, key: &key }.to_string();
    let mut audiences: Vec<_> = credentials.trust.iter().map(audience).collect();
    audiences.sort();
    audiences.dedup();
    audiences
}

/// The credentials for a join tunnel, on which the token travels in the client certificate.
pub fn with_token(credentials: &AgentCredentials, token: &JoinToken) -> Result<AgentCredentials, IssueError> {
    let leaf = LeafSpec::fleet(credentials.certificate.role.clone().ok_or(IssueError::Certificate)?, Duration::ZERO);
    let certificate = credentials.key.self_signed_with_description(&leaf, &token.0)?;
    Ok(AgentCredentials { certificate, ..credentials.clone() })
}

/// With no audiences, there is no token.
pub async fn run(
    api: Api<ServiceAccount>,
    mut audiences: watch::Receiver<Vec<String>>,
    token: watch::Sender<Option<JoinToken>>,
) {
    let mut backoff = Backoff::new(Duration::from_secs(1), MAX_RETRY_DELAY);
    loop {
        let account = Account { name: AGENT_SERVICE_ACCOUNT.into(), audiences: latest(&mut audiences) };
        if account.audiences.is_empty() {
            publish(&token, None);
            changed(&mut audiences).await;
            continue;
        }
        let delay = match idle(request_token(&api, &account, join_token::LIFETIME)).await {
            Ok((issued, lifetime)) => {
                publish(&token, Some(JoinToken(issued.expose().into())));
                backoff.reset();
                lifetime / 2
            }
            Err(error) => {
                tracing::warn!("cannot get a token to join by spec.agentIssuer: {}", error.root_cause());
                backoff.next_delay()
            }
        };
        tokio::select! {
            () = sleep(delay) => {}
            () = changed(&mut audiences) => {}
        }
    }
}
