//! The decision on a request that the fleet API sends to the inner listener.

use spokegate_types::{
    config::HubConfig,
    fleet_url::{INNER_GATE, INNER_SPOKES},
    names::ClusterName,
    upstreams::{INNER_ROUTE, SPOKES},
};

use super::{api_call::ApiCall, forwarded, grant::Redeemed};
use crate::{
    audit::{AuditRecord, FleetFields},
    headers::Edits,
    hub::{
        authentication::Principal,
        decision::{Allowed, Forwarded, Target, forward},
        fleet::Fleet,
        gate,
    },
    identity::Subject,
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
    /// For the sidecar's list of Spokes.
    Spokes(Edits),
    /// The gate lets the caller reach the cluster that was asked about.
    GatePassed,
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
        fleet?;
        edits.replace(":path", spokes_url(config, caller.subject(), query::is_set(query, "labels"), lookups)?);
        edits.route(SPOKES);
        return Ok(Verdict::Spokes(edits));
    }
    if let Some(name) = path.strip_prefix(INNER_GATE) {
        let cluster = name.parse::<ClusterName>().map_err(|error| Denial::new(400, error.to_string()))?;
        gate::check_for_fleet(config, caller.subject(), cluster.as_str(), lookups)?;
        return Ok(Verdict::GatePassed);
    }

    let cluster_url = ClusterUrl::parse(url, "", None)?;
    record.set_request_info(request, &cluster_url, None);
    let (api_path, query) = split_query(&cluster_url.rest);
    if !ApiCall::parse(request, api_path, query).is_some_and(|call| grant.permits(&cluster_url.cluster, &call)) {
        return Err(Denial::new(403, "the ticket is not for this call, but for the one that its caller made").into());
    }
    let spoke = fleet?.spokes.get(&cluster_url.cluster);
    gate::check_for_fleet(config, caller.subject(), cluster_url.cluster.as_str(), lookups)?;
    let target = Target { url, cluster_url: &cluster_url, spoke, service: None, entries: Ok(None), route: INNER_ROUTE };
    let principal = Principal::HubUser(caller.clone(), CredentialData::Ticket(*id));
    let mut forwarded = forward(config, request, target, principal, lookups.now(), record)?;

    edits.0.append(&mut forwarded.edits.0);
    edits.replace("audit-id", grant.audit_id.clone());
    edits.add("x-forwarded-for", grant.source.clone());
    grant.impersonated.iter().for_each(|user| impersonation::write(user, &mut edits));
    Ok(Verdict::Cluster(Allowed { cluster: cluster_url.cluster, forwarded: Forwarded { edits, ..forwarded } }))
}

/// The filter decides what the caller may see, and the sidecar leaves out the rest.
fn spokes_url(config: &HubConfig, caller: &Subject, labels: bool, lookups: &mut impl Lookups) -> Result<String, Stop> {
    let reaches_all = !gate::applies(config, caller) || gate::allows(caller, "", lookups)?;
    let details = config.gate || gate::may_list_spokes(caller, lookups)?;
    Ok(format!("{INNER_SPOKES}?reachesAll={reaches_all}&details={details}&labels={labels}"))
}
