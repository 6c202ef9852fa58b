//! Authorizes a request to an exposed Service, and picks its upstream.

use std::rc::Rc;

use spokegate_types::{
    config::{
        Access, AgentConfig, ExposedService, Port, Resolution, ResolvedService, Scheme, ServicePort, grpc_cluster,
    },
    header_names,
    upstreams::SERVICE_ROUTE,
};

use super::{access_groups, http1, impersonate::authorize_as, origin};
use crate::{
    allowlist::{self, not_exposed, not_permitted},
    credential::{Credential, no_credential},
    headers::{AUTHORIZATION, Edits, is_internal},
    identity::Subject,
    impersonation::{self, is_impersonation},
    lookup::{Lookup, Lookups, ResourceAttributes, Stop},
    request::Request,
    request_info::verb_of,
    status::{Denial, quote},
    url::ServiceUrl,
};

pub(super) fn decide(
    config: &AgentConfig,
    request: &Request,
    url: &ServiceUrl,
    hub_caller: Option<Rc<Subject>>,
    lookups: &mut impl Lookups,
) -> Result<(Edits, Access), Stop> {
    let (entry, backend) = select_entry(config, request, url)?;
    let keep_credential = hub_caller.is_none()
        && entry.service_account.is_none()
        && (entry.access == Access::Open || entry.forward_token);
    let caller = match hub_caller {
        None if entry.access != Access::Open => Some(local_caller(config, request, lookups)?),
        caller => caller,
    };
    let requested =
        caller.as_ref().map(|caller| authorize_as(&config.mapping, request, caller, lookups)).transpose()?.flatten();
    let caller = requested.map(impersonation::with_implied_groups).map(Subject::new).or(caller);
    if entry.access == Access::Rbac {
        authorize(caller.as_ref().ok_or_else(no_credential)?, request, url, lookups)?;
    }
    // A backend error is revealed only to authorized callers.
    let (port, upstream) = backend?;

    let mut edits = Edits::removing(&request.headers, |name| {
        is_internal(name) || is_impersonation(name) || (name == AUTHORIZATION && !keep_credential)
    });
    edits.replace(":path", url.rest.to_string());
    // The caller does not choose the host: behind an ingress controller, that would choose the Service.
    let host = format!("{}:{port}", url.host());
    if entry.trusted_ui {
        origin::adapt(request, url.scheme, &host, &mut edits);
    }
    edits.replace(":authority", host);
    http1::adapt(request, &mut edits);
    edits.add("x-forwarded-host", request.authority().to_owned());
    edits.add("x-forwarded-prefix", request.headers.text(header_names::PREFIX).unwrap_or(url.prefix).to_owned());
    if let Some(caller) = caller {
        edits.add("x-remote-user", caller.username.clone());
        caller.groups.iter().for_each(|group| edits.add("x-remote-group", group.clone()));
    }
    edits.add(header_names::UPSTREAM, if is_grpc(request) { grpc_cluster(upstream) } else { upstream.into() });
    edits.route(SERVICE_ROUTE);
    Ok((edits, entry.access))
}

/// A port and its Envoy cluster, or why there is none.
type Backend<'a> = Result<(u16, &'a str), Denial>;

/// The matching allowlist entry with the loosest access; of equals, the first.
fn select_entry<'a>(
    config: &'a AgentConfig,
    request: &Request,
    url: &ServiceUrl,
) -> Result<(&'a ExposedService, Backend<'a>), Denial> {
    let named = || config.services.iter().filter(|service| allowlist::matches_service(&service.entry, url));
    let matching = || named().filter_map(|service| Some((&service.entry, backend(service, url)?)));
    let permitted = matching().filter(|(entry, _)| allowlist::permits(entry, request.method(), url));
    let best = permitted.rev().max_by_key(|(entry, backend)| (backend.is_ok(), entry.access));
    best.ok_or_else(|| if matching().next().is_some() { not_permitted(url) } else { not_exposed(url) })
}

/// `None` if the entry is for another port.
fn backend<'a>(service: &'a ResolvedService, url: &ServiceUrl) -> Option<Backend<'a>> {
    let fail =
        |code, cause: &str| Some(Err(Denial::new(code, format!("the Service {}/{} {cause}", url.namespace, url.name))));
    let ports = match &service.resolution {
        Resolution::Ports(ports) => ports,
        Resolution::Refused(why) => return fail(403, &format!("is refused by the agent: {why}")),
        Resolution::Unavailable(why) => return fail(503, &format!("is unreachable: {why}")),
    };
    let is = |port: &ServicePort, requested: &Port| match requested {
        Port::Number(number) => port.number == *number,
        Port::Name(name) => port.name.as_ref() == Some(name),
    };
    let port = match (&url.port, ports.as_slice()) {
        (None, [only]) => only,
        (None, _) => return fail(400, "does not have exactly one port; write <name>:<port> in the URL"),
        (Some(requested), _) => match ports.iter().find(|port| is(port, requested)) {
            Some(port) => port,
            None if service.entry.port.as_ref().is_some_and(|exposed| exposed != requested) => return None,
            None => return fail(503, &format!("is unreachable: it has no port {requested}; check the Service")),
        },
    };
    let upstream = match url.scheme {
        Scheme::Http => &port.http,
        Scheme::Https => &port.https,
    };
    let exposed = service.entry.port.as_ref().is_none_or(|exposed| is(port, exposed));
    Some(Ok((port.number, upstream.as_deref().filter(|_| exposed)?)))
}

/// Authenticates a pass-through token by a TokenReview on this cluster.
fn local_caller(config: &AgentConfig, request: &Request, lookups: &mut impl Lookups) -> Result<Rc<Subject>, Stop> {
    let Credential::Bearer(token) = Credential::of(&request.headers)? else { return Err(no_credential().into()) };
    let caller = lookups.authenticate(&Lookup::TokenReview { token: &token, audiences: &[] })?;
    let caller = caller.map_err(|_| no_credential())?.subject().clone();
    access_groups::check_local(&config.mapping, &caller.groups)?;
    Ok(caller)
}

fn authorize(caller: &Subject, request: &Request, url: &ServiceUrl, lookups: &mut impl Lookups) -> Result<(), Stop> {
    let (verb, namespace) = (verb_of(request.method()), url.namespace);
    // The API server's own proxy authorizes `scheme:name:port` as typed, so existing Roles may name that.
    for name in [url.name, url.segment] {
        let attrs = ResourceAttributes { verb, group: "", resource: "services", subresource: "proxy", namespace, name };
        if lookups.allows(caller, &attrs)? {
            return Ok(());
        }
    }
    let (user, name) = (quote(&caller.username), url.name);
    // The API server gives other methods no verb, so only a rule for all verbs allows them.
    let verb = if verb.is_empty() { "use every verb (\"*\") on" } else { verb };
    let cause = format!("cannot {verb} resource \"services/proxy\" named \"{name}\" in the namespace \"{namespace}\"");
    Err(Denial::new(403, format!("user {user} {cause}. Ask the cluster's admin for that right")).into())
}

/// gRPC needs HTTP/2. gRPC-Web does not, and is often served without it.
fn is_grpc(request: &Request) -> bool {
    let suffix = request.headers.text("content-type").and_then(|kind| kind.strip_prefix("application/grpc"));
    !request.is_upgrade() && suffix.is_some_and(|suffix| suffix.is_empty() || suffix.starts_with(['+', ';']))
}
