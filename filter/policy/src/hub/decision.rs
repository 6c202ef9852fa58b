//! The hub's decision on a request.

use std::time::Duration;

use spokegate_types::{
    config::{Access, ExposedService, HubConfig, Outage, Port, SpokeRoute},
    header_names,
    names::ClusterName,
    upstreams::{AGENT_ROUTE, UPGRADE_PROTOCOLS},
};

use super::{
    access,
    authentication::{Principal, authenticate},
    capabilities, compression,
    fleet::Fleet,
    gate, outage,
    pass_through::Destination,
    recording::{self, Upgrade},
    watch_timeout,
};
use crate::{
    allowlist::{self, not_exposed, not_permitted},
    audit::AuditRecord,
    credential::remove_bearer_subprotocols,
    headers::{AUTHORIZATION, Edits, Value, is_spoofable},
    impersonation::{self, is_impersonation},
    lookup::{Lookups, Stop},
    request::{Request, split_query},
    response::{Scope, restore_host_cookies},
    status::Denial,
    url::{ClusterUrl, ServiceUrl},
    validity::{StreamCredential, StreamKind},
};

pub(crate) struct Allowed {
    pub cluster: ClusterName,
    pub forwarded: Forwarded,
    pub upgrade: Option<Upgrade>,
}

pub(crate) struct Forwarded {
    pub edits: Edits,
    pub scope: Scope,
    pub credential: Option<(StreamCredential, StreamKind)>,
}

/// Where a request goes.
pub(super) struct Upstream<'a> {
    /// The path and the query, as they came.
    pub url: &'a str,
    pub cluster_url: &'a ClusterUrl<'a>,
    pub spoke: Option<&'a SpokeRoute>,
    pub service: Option<ServiceUrl<'a>>,
    /// The allowlist's entries for that Service, or why it is not exposed.
    pub entries: Result<Option<Vec<&'a ExposedService>>, Denial>,
    /// The route to agents, on the listener that the request came to.
    pub route: &'static str,
}

/// Allows or denies a request. Fills in `record` either way. `fleet` is an error while it cannot be relied on.
pub(crate) fn decide(
    config: &HubConfig,
    fleet: Result<&Fleet, Stop>,
    request: &Request,
    lookups: &mut impl Lookups,
    record: &mut AuditRecord,
) -> Result<Allowed, Stop> {
    let url = request.url()?;
    let cluster_url = ClusterUrl::parse(url, request.authority(), config.domain.as_deref())?;
    let service = ServiceUrl::parse(&cluster_url.rest)?;
    record.set_request_info(request, &cluster_url, service.as_ref());
    if config.audit_commands {
        record.set_command(&cluster_url);
    }
    request.check_framing()?;
    let fleet = fleet?;
    let spoke = fleet.spokes.get(&cluster_url.cluster);

    let destination = Destination { cluster: &cluster_url.cluster, spoke };
    let mut principal = authenticate(config, request, Some(&destination), lookups, record)?;
    record.set_caller(principal.auth_method(), principal.caller().cloned());
    match &mut principal {
        Principal::HubUser(caller, _) => {
            if let Some(granted) = access::admit(fleet, caller, &cluster_url.cluster, lookups.now())? {
                (*caller, record.caller) = (granted.clone(), Some(granted));
            }
        }
        Principal::PassThrough(token) => access::check_pass_through(fleet, token, &cluster_url.cluster, lookups.now())?,
        Principal::Anonymous(_) => {}
    }
    let entries = service.as_ref().map(|url| entries(config, fleet, spoke, request, url)).transpose();
    if let Principal::Anonymous(denial) = &principal {
        let open = entries.iter().flatten().flatten().any(|entry| entry.access == Access::Open);
        if !open || config.gate {
            return Err(denial.clone().into());
        }
    }
    record.impersonated = impersonation::requested(&request.headers)?;
    match principal.caller() {
        Some(caller) if gate::needs_review(config, caller) => {
            gate::check(fleet, caller.subject(), &cluster_url.cluster, lookups)?;
        }
        None if config.gate => {
            let message = "the hub's gate lets only hub identities through; use a hub credential";
            return Err(Denial::new(401, message).into());
        }
        _ => {}
    }
    let upgrade = recording::decide(config, spoke, request, &cluster_url, service.is_some(), record)?;
    let target = Upstream { url, cluster_url: &cluster_url, spoke, service, entries, route: AGENT_ROUTE };
    let forwarded = forward(config, request, target, principal, lookups.now(), record)?;
    Ok(Allowed { cluster: cluster_url.cluster, forwarded, upgrade })
}

/// What is decided once the caller is known and has passed the gate, for the fleet API's inner requests too.
pub(super) fn forward(
    config: &HubConfig,
    request: &Request,
    Upstream { url, cluster_url, spoke, service, entries, route }: Upstream,
    principal: Principal,
    now: Duration,
    record: &AuditRecord,
) -> Result<Forwarded, Stop> {
    let (spoke, server_name) = spoke_route(spoke, &cluster_url.cluster)?;
    let entries = entries?;
    if let Some(caller) = principal.caller() {
        capabilities::check(caller, &cluster_url.cluster, spoke, entries.as_deref().unwrap_or_default())?;
    }
    let is_authenticated = principal.caller().is_some();
    if is_authenticated && service.is_none() && !config.impersonation {
        let message = "hub identities cannot reach API servers, as the hub has enableImpersonation: false. \
                       Use a token of the managed cluster";
        return Err(Denial::new(403, message).into());
    }

    if let Some(Outage::Offline(cause)) = &spoke.outage {
        return Err(outage::offline(&cluster_url.cluster, cause).into());
    }

    let prefix = [cluster_url.prefix, service.as_ref().map_or("", |url| url.prefix)].concat();
    let (path, query) = split_query(url);
    if service.is_some() && path == prefix && request.is_for_page() {
        return Err(
            Denial::moved(format!("{path}/{query}"), "a page's relative links need a slash after its prefix").into()
        );
    }

    let mut edits = identity_edits(request, &principal, record.impersonated.is_some());
    if request.authority().is_empty() {
        edits.replace(":authority", header_names::DEFAULT_HOST);
    }
    edits.add(header_names::SERVER_NAME, server_name.to_owned());
    if config.tracing {
        edits.add(header_names::CLUSTER, cluster_url.cluster.as_str().to_owned());
    }
    if spoke.compresses {
        compression::route(config, request, &cluster_url.rest, route, &mut edits);
    } else {
        edits.route(route);
    }
    if spoke.pool_epoch != 0 {
        // The ALPN list is part of the pool's key, and the agent ignores a name that it does not know. Other filter
        // state would need one more HTTP filter on every request to get into that key.
        let protocols = if request.is_upgrade() { UPGRADE_PROTOCOLS.join(",") } else { "h2".into() };
        edits.alpn(format!("{protocols},spokegate-pool/{}", spoke.pool_epoch));
    }
    let credential = principal.into_credential(cluster_url.cluster.clone());
    let (kind, timed_url) = watch_timeout::for_stream(&cluster_url.rest, record.is_watch(), credential.as_ref(), now);
    let without_prefix = || (!cluster_url.prefix.is_empty()).then(|| cluster_url.rest.as_ref().to_owned());
    if let Some(path) = timed_url.or_else(without_prefix) {
        edits.replace(":path", path);
    }
    record.log_start(config, request, &mut edits);
    if service.is_some() {
        edits.add(header_names::PREFIX, prefix.clone());
        restore_host_cookies(&request.headers, &mut edits);
    }
    let scope = Scope {
        prefix,
        authority: request.authority().into(),
        request_path: path.into(),
        service_host: service.as_ref().map(ServiceUrl::host),
        server_names: entries.iter().flatten().filter_map(|entry| entry.server_name.clone()).collect(),
        is_authenticated,
        trusted_ui: entries.is_some_and(|entries| entries.iter().all(|entry| entry.trusted_ui)),
    };
    Ok(Forwarded { edits, scope, credential: credential.map(|it| (it, kind)) })
}

/// The allowlist entries that may match. Only the agent can resolve a port name to its number.
fn entries<'a>(
    config: &HubConfig,
    fleet: &'a Fleet,
    spoke: Option<&SpokeRoute>,
    request: &Request,
    url: &ServiceUrl,
) -> Result<Vec<&'a ExposedService>, Denial> {
    let spoke = spoke.ok_or_else(|| not_exposed(url))?;
    if !config.service_proxy {
        return Err(Denial::new(403, "no Service is exposed, as the hub has enableServiceProxy: false"));
    }
    let in_set = |set: &str| set == "global" || spoke.cluster_sets.iter().any(|own| own == set);
    let may_be_port = |entry: &ExposedService| match (&entry.port, &url.port) {
        (Some(a @ Port::Number(_)), Some(b @ Port::Number(_))) | (Some(a @ Port::Name(_)), Some(b @ Port::Name(_))) => {
            a == b
        }
        _ => true,
    };
    let mut entries: Vec<_> = (fleet.services.iter())
        .filter(|entry| allowlist::matches_service(entry, url) && may_be_port(entry))
        .filter(|entry| entry.cluster_set.as_deref().is_none_or(in_set))
        .collect();
    if entries.is_empty() {
        return Err(not_exposed(url));
    }
    entries.retain(|entry| allowlist::permits(entry, request.method(), url));
    if entries.is_empty() { Err(not_permitted(url)) } else { Ok(entries) }
}

/// The Spoke and the SNI of its agent, or a 503 that says why the cluster is unavailable.
fn spoke_route<'a>(spoke: Option<&'a SpokeRoute>, name: &ClusterName) -> Result<(&'a SpokeRoute, &'a str), Denial> {
    let cause = match spoke {
        Some(SpokeRoute { suspended: true, .. }) => {
            format!("is suspended. An admin can end that with `spokegate resume {name}`")
        }
        Some(SpokeRoute { unavailable: Some(why), .. }) => format!("is unavailable: {why}"),
        Some(spoke @ SpokeRoute { server_name: Some(server_name), .. }) => return Ok((spoke, server_name)),
        Some(_) => format!("is offline: it has not joined yet. Install its agent with `spokegate join {name}`"),
        None => format!("is not registered. See `spokegate status`, or add it with `spokegate join {name}`"),
    };
    Err(Denial::new(503, format!("cluster \"{name}\" {cause}")))
}

/// Strips spoofable headers and credentials, and adds the identity header or the one pass-through token.
fn identity_edits(request: &Request, principal: &Principal, impersonates: bool) -> Edits {
    let has_principal = !matches!(principal, Principal::Anonymous(_));
    let mut edits = Edits::removing(&request.headers, |name| {
        is_spoofable(name) || matches!(name, "connection" | "audit-id") || (has_principal && name == AUTHORIZATION)
            // They are all empty, which an agent of the last release would refuse.
            || (!impersonates && is_impersonation(name))
    });
    remove_bearer_subprotocols(&request.headers, &mut edits);
    // A later hop drops each header that `Connection` names, so it may name nothing else.
    if request.is_upgrade() {
        edits.add("connection", "Upgrade");
    }
    if let Some(id) = crate::audit::id(&request.headers) {
        edits.add("audit-id", id.to_owned());
    }
    match principal {
        Principal::HubUser(caller, _) => edits.add(header_names::IDENTITY, Value::Shared(caller.header().clone())),
        Principal::PassThrough(token) => edits.add(AUTHORIZATION, format!("Bearer {}", token.expose())),
        Principal::Anonymous(_) => {}
    }
    edits
}
