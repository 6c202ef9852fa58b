//! The decision on a request that the fleet API sends to the inner listener.

use std::rc::Rc;

use spokegate_types::{
    audit_url::{INNER_RIGHT, INNER_STREAMS},
    config::HubConfig,
    fleet_url::{INNER_GATE, INNER_SPOKES},
    names::ClusterName,
    upstreams::{INNER_ROUTE, SPOKES},
};

use super::{
    api_call::ApiCall,
    audit_api, forwarded,
    grant::{Redeemed, wrong_ticket},
};
use crate::{
    audit::{AuditRecord, FleetFields},
    headers::Edits,
    hub::{
        access,
        authentication::Principal,
        decision::{Allowed, Forwarded, Upstream, forward},
        fleet::Fleet,
        gate,
    },
    identity::{Caller, Subject},
    impersonation,
    lookup::{Lookups, Stop},
    query,
    request::{Request, split_query},
    status::Denial,
    url::ClusterUrl,
    validity::CredentialData,
};

#[allow(clippy::large_enum_variant, reason = "nearly every request is for a cluster")]
pub(crate) enum Verdict {
    Cluster(Allowed),
    /// For the sidecar's list of Spokes, or of open streams.
    ForSidecar(Edits),
    /// The caller passes the gate for the cluster in the URL, or has the right to read its audit data.
    Authorized,
}

pub(crate) fn decide(
    config: &HubConfig,
    fleet: Result<&Fleet, Stop>,
    request: &Request,
    ticket: Option<&Redeemed>,
    lookups: &mut impl Lookups,
    record: &mut AuditRecord,
) -> Result<Verdict, Stop> {
    let Some(Redeemed { id, grant, caller }) = ticket.filter(|_| config.fleet_api.is_some()) else {
        return Err(Denial::new(401, "the inner listener takes only the ticket of a request that is open").into());
    };
    record.set_caller(grant.auth_method, Some(caller.clone()));
    record.impersonated = grant.impersonated.clone();
    record.fleet = Some(Box::new(FleetFields { request_id: id.request_id(), audit_id: grant.audit_id.clone() }));
    let url = request.url()?;
    request.check_framing()?;
    let mut edits = forwarded::only_known(&request.headers);

    let (path, query) = split_query(url);
    if path == INNER_SPOKES {
        edits.replace(":path", spokes_url(config, fleet?, caller.subject(), query::is_set(query, "labels"), lookups)?);
        edits.route(SPOKES);
        return Ok(Verdict::ForSidecar(edits));
    }
    if path == INNER_STREAMS {
        audit_api::check_streams(grant, request)?;
        edits.route(SPOKES);
        return Ok(Verdict::ForSidecar(edits));
    }
    if let Some(name) = path.strip_prefix(INNER_RIGHT) {
        return audit_api::check_right(fleet?, (grant, caller), name, lookups).map(|()| Verdict::Authorized);
    }
    if let Some(name) = path.strip_prefix(INNER_GATE) {
        let cluster = name.parse::<ClusterName>().map_err(|error| Denial::new(400, error.to_string()))?;
        admit(config, fleet?, caller, &cluster, lookups)?;
        return Ok(Verdict::Authorized);
    }

    let cluster_url = ClusterUrl::parse(url, "", None)?;
    record.set_request_info(request, &cluster_url, None);
    let (api_path, query) = split_query(&cluster_url.rest);
    if !ApiCall::parse(request, api_path, query).is_some_and(|call| grant.permits(&cluster_url.cluster, &call)) {
        return Err(wrong_ticket().into());
    }
    let fleet = fleet?;
    let (spoke, caller) =
        (fleet.spokes.get(&cluster_url.cluster), admit(config, fleet, caller, &cluster_url.cluster, lookups)?);
    record.caller = Some(caller.clone());
    let target =
        Upstream { url, cluster_url: &cluster_url, spoke, service: None, entries: Ok(None), route: INNER_ROUTE };
    let principal = Principal::HubUser(caller, CredentialData::Ticket(*id));
    let mut forwarded = forward(config, request, target, principal, lookups.now(), record)?;

    edits.0.append(&mut forwarded.edits.0);
    edits.replace("audit-id", grant.audit_id.clone());
    edits.add("x-forwarded-for", grant.source.clone());
    grant.impersonated.iter().for_each(|user| impersonation::write(user, &mut edits));
    Ok(Verdict::Cluster(Allowed {
        cluster: cluster_url.cluster,
        forwarded: Forwarded { edits, ..forwarded },
        upgrade: None,
    }))
}

/// The caller with their grants, if the Locks and the gate let them reach this cluster.
fn admit(
    config: &HubConfig,
    fleet: &Fleet,
    caller: &Rc<Caller>,
    cluster: &ClusterName,
    lookups: &mut impl Lookups,
) -> Result<Rc<Caller>, Stop> {
    let caller = access::admit(fleet, caller, cluster, lookups.now())?.unwrap_or_else(|| caller.clone());
    gate::check_for_fleet(config, fleet, &caller, cluster, lookups)?;
    Ok(caller)
}

/// The filter decides what the caller may see, and the sidecar leaves out the rest.
fn spokes_url(
    config: &HubConfig,
    fleet: &Fleet,
    caller: &Subject,
    labels: bool,
    lookups: &mut impl Lookups,
) -> Result<String, Stop> {
    access::check_fleet_lock(fleet, caller, lookups.now())?;
    let has_no_lock = access::check_any_lock(fleet, caller, lookups.now()).is_ok();
    let reaches_all = (!gate::applies(config, caller) || gate::allows(caller, "", lookups)?) && has_no_lock;
    let details = config.gate || gate::may_list_spokes(caller, lookups)?;
    Ok(format!("{INNER_SPOKES}?reachesAll={reaches_all}&details={details}&labels={labels}"))
}
