//! Decides whether a token that the hub has rejected may go on to the managed cluster.

use spokegate_types::{
    config::{HubConfig, PassThroughRoute, SpokeRoute},
    names::ClusterName,
};

use crate::{
    credential::Token,
    jwt::Unverified,
    lookup::{Answer, Halt, Oracle, Question},
};

/// The cluster that a request names, which need not exist.
pub(super) struct Destination<'a> {
    pub cluster: &'a ClusterName,
    pub spoke: Option<&'a SpokeRoute>,
}

impl Destination<'_> {
    fn pass_through(&self) -> Option<&PassThroughRoute> {
        self.spoke?.pass_through.as_deref()
    }
}

pub(super) fn may_pass(
    config: &HubConfig,
    token: &Token,
    to: &Destination,
    oracle: &mut impl Oracle,
) -> Result<bool, Halt> {
    let jwt = Unverified::read(token);
    let is_account = jwt.as_ref().is_some_and(|jwt| jwt.service_account().is_some());
    // First, and for an unknown cluster too, so that neither time nor rate limits tell which exist.
    if is_account && !is_signed_by_cluster(token, to, oracle)? {
        return Ok(false);
    }
    let has_expired = jwt.as_ref().and_then(Unverified::expiry).is_some_and(|end| oracle.now().as_secs() >= end);
    Ok(is_allowed(jwt.as_ref(), to) && !has_expired && !may_be_hubs(config, token, jwt.as_ref(), oracle)?)
}

/// By the Spoke, and by the cluster's owner.
pub(super) fn is_allowed(jwt: Option<&Unverified>, to: &Destination) -> bool {
    to.pass_through().is_some_and(|route| route.allowed.allows(jwt.and_then(Unverified::service_account)))
}

pub(super) fn is_signed_by_cluster(token: &Token, to: &Destination, oracle: &mut impl Oracle) -> Result<bool, Halt> {
    let keys_digest = to.pass_through().map_or("", |route| &route.keys_digest);
    Ok(oracle.ask(&Question::ClusterToken { token, cluster: to.cluster.as_str(), keys_digest })? == Answer::Yes)
}

/// A rejection does not prove that a token is not the hub's, and neither do a cluster's keys: a hub
/// that manages itself shares them, and any cluster can report a copy.
fn may_be_hubs(
    config: &HubConfig,
    token: &Token,
    jwt: Option<&Unverified>,
    oracle: &mut impl Oracle,
) -> Result<bool, Halt> {
    if let Some(key_id) = jwt.map(|jwt| &jwt.key_id).filter(|key_id| !key_id.is_empty())
        && oracle.ask(&Question::OwnKey { token, key_id })? == Answer::Yes
    {
        return Ok(true);
    }
    // The hub's key list may be incomplete or missing, so each audience that could fit is tried.
    let is_account = jwt.is_some_and(|jwt| jwt.service_account().is_some());
    let own = jwt.map(Unverified::audiences).unwrap_or_default();
    for audiences in [&config.token_audiences[..], &[], &own] {
        match oracle.ask(&Question::Token { token, audiences })? {
            Answer::No(_) => {}
            // The failing authenticator is a webhook or an OIDC issuer, which sign no ServiceAccount's token.
            Answer::Inconclusive if is_account => {}
            _ => return Ok(true),
        }
    }
    Ok(false)
}
