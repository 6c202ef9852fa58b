//! Decides whether a token that the hub has rejected may pass through to the managed cluster.

use spokegate_types::{
    config::{HubConfig, PassThroughRoute, SpokeRoute},
    names::ClusterName,
};

use crate::{
    credential::Token,
    jwt::JwtSummary,
    lookup::{Lookup, LookupResult, Lookups, Stop},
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

pub(super) fn may_pass_through(
    config: &HubConfig,
    token: &Token,
    dest: &Destination,
    lookups: &mut impl Lookups,
) -> Result<bool, Stop> {
    let jwt = lookups.jwt(token);
    let is_service_account = jwt.as_ref().is_some_and(|jwt| jwt.service_account().is_some());
    // Checked first, and for unknown clusters too, so that neither timing nor rate limits reveal which exist.
    if is_service_account && !is_cluster_signed(token, dest, lookups)? {
        return Ok(false);
    }
    let has_expired = jwt.as_ref().and_then(|jwt| jwt.expiry).is_some_and(|end| lookups.now().as_secs() >= end);
    Ok(is_allowed(jwt.as_deref(), dest) && !has_expired && !may_be_hub_token(config, token, jwt.as_deref(), lookups)?)
}

/// Whether both the Spoke and its agent allow this token to pass through.
pub(super) fn is_allowed(jwt: Option<&JwtSummary>, dest: &Destination) -> bool {
    dest.pass_through().is_some_and(|route| route.allowed.allows(jwt.and_then(JwtSummary::service_account)))
}

pub(super) fn is_cluster_signed(token: &Token, dest: &Destination, lookups: &mut impl Lookups) -> Result<bool, Stop> {
    let keys_digest = dest.pass_through().map_or("", |route| &route.keys_digest);
    let lookup = Lookup::ClusterToken { token, cluster: dest.cluster.as_str(), keys_digest };
    Ok(lookups.get_or_deny(&lookup)? == LookupResult::Yes)
}

/// A failed TokenReview does not prove that a token is not the hub's, and neither does a cluster's signature: a hub
/// that manages itself shares its keys, and any cluster can report a copy.
fn may_be_hub_token(
    config: &HubConfig,
    token: &Token,
    jwt: Option<&JwtSummary>,
    lookups: &mut impl Lookups,
) -> Result<bool, Stop> {
    if let Some(key_id) = jwt.map(|jwt| &jwt.key_id).filter(|key_id| !key_id.is_empty())
        && lookups.get_or_deny(&Lookup::HubSigningKey { token, key_id })? == LookupResult::Yes
    {
        return Ok(true);
    }
    // The hub's JWKS may be incomplete or missing, so each audience that could fit is tried.
    let is_service_account = jwt.is_some_and(|jwt| jwt.service_account().is_some());
    let claimed = jwt.map_or(&[][..], |jwt| &jwt.audiences);
    for audiences in [&config.token_audiences[..], &[], claimed] {
        match lookups.get_or_deny(&Lookup::TokenReview { token, audiences })? {
            LookupResult::No(_) => {}
            // The failing authenticator is a webhook or an OIDC issuer, which sign no ServiceAccount's token.
            LookupResult::Inconclusive if is_service_account => {}
            _ => return Ok(true),
        }
    }
    Ok(false)
}
