//! Names the flow of a request, by which a busy worker takes turns. It decides nothing.

use std::rc::Rc;

use spokegate_types::config::HubConfig;

use super::{
    authentication::{Principal, authenticate},
    fleet::Fleet,
    pass_through::Destination,
};
use crate::{audit::AuditRecord, lookup::Lookups, request::Request, url::ClusterUrl};

/// The flows of one user. Made-up cluster names gain no more turns than these.
const SHARDS: u32 = 16;

/// `<shard>/<user>`. The shard depends on the cluster's name alone, or the order of answers would tell which exist. The
/// user is empty unless the credential has been verified.
pub(crate) fn flow(config: &HubConfig, fleet: &Fleet, request: &Request, lookups: &mut impl Lookups) -> Rc<str> {
    let url = request.url().and_then(|url| ClusterUrl::parse(url, request.authority(), config.domain.as_deref()));
    let dest =
        url.as_ref().ok().map(|url| Destination { cluster: &url.cluster, spoke: fleet.spokes.get(&url.cluster) });
    let cluster = dest.as_ref().map_or("", |dest| dest.cluster.as_str());
    let shard = cluster.bytes().fold(0u32, |hash, byte| hash.wrapping_mul(33).wrapping_add(byte.into())) % SHARDS;
    match authenticate(config, request, dest.as_ref(), lookups, &mut AuditRecord::default()) {
        Ok(Principal::HubUser(caller, _)) => format!("{shard}/{}", caller.subject().username),
        // The hub verifies each token that claims a ServiceAccount. No hub user's name has a line break.
        Ok(Principal::PassThrough(token))
            if let Some(jwt) = lookups.jwt(&token)
                && let Some((namespace, name)) = jwt.service_account() =>
        {
            format!("{shard}/{cluster}\n{namespace}:{name}")
        }
        _ => format!("{shard}/"),
    }
    .into()
}
