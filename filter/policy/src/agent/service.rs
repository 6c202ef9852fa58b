//! Authorises a call to an exposed Service, and picks its upstream.

use std::rc::Rc;

use spokegate_types::{
    config::{
        Access, AgentConfig, ExposedService, Port, Resolution, ResolvedService, Scheme, ServicePort, grpc_cluster,
    },
    header_names,
    upstreams::SERVICE_ROUTE,
};

use super::act_as::act_as;
use crate::{
    audit::verb_of,
    credential::{Credential, no_credential},
    exposure::{self, not_exposed, not_permitted},
    headers::{AUTHORIZATION, Edits, is_ours},
    identity::Subject,
    impersonation::{self, is_impersonation},
    lookup::{Attributes, Halt, Oracle, Question},
    request::Request,
    status::{Refusal, quote},
    target::ServiceUrl,
};

pub(super) fn decide(
    config: &AgentConfig,
    request: &Request,
    url: &ServiceUrl,
    hub_caller: Option<Rc<Subject>>,
    oracle: &mut impl Oracle,
) -> Result<(Edits, Access), Halt> {
    let (entry, backend) = choose(config, request, url)?;
    let keep_credential = hub_caller.is_none()
        && entry.service_account.is_none()
        && (entry.access == Access::Open || entry.forward_token);
    let caller = match hub_caller {
        None if entry.access != Access::Open => Some(local_caller(request, oracle)?),
        caller => caller,
    };
    let caller = match caller {
        Some(caller) => {
            Some(act_as(request, &caller, oracle)?.map(impersonation::completed).map_or(caller, Subject::new))
        }
        None => None,
    };
    if entry.access == Access::Rbac {
        authorise(caller.as_ref().ok_or_else(no_credential)?, request, url, oracle)?;
    }
    // What is wrong with the Service is told only to those who may call it.
    let (port, upstream) = backend?;

    let mut edits = Edits::removing(&request.headers, |name| {
        is_ours(name) || is_impersonation(name) || (name == AUTHORIZATION && !keep_credential)
    });
    edits.replace(":path", url.rest.to_string());
    // The caller does not choose the host: behind an ingress controller, that would choose the Service.
    edits.replace(":authority", format!("{}:{port}", url.host()));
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
type Backend<'a> = Result<(u16, &'a str), Refusal>;

/// Of the entries that let this request in, the one with the loosest access, and else the first.
fn choose<'a>(
    config: &'a AgentConfig,
    request: &Request,
    url: &ServiceUrl,
) -> Result<(&'a ExposedService, Backend<'a>), Refusal> {
    let named = || config.services.iter().filter(|service| exposure::names(&service.entry, url));
    let matching = || named().filter_map(|service| Some((&service.entry, backend(service, url)?)));
    let permitted = matching().filter(|(entry, _)| exposure::permits(entry, request.method(), url));
    let best = permitted.rev().max_by_key(|(entry, backend)| (backend.is_ok(), entry.access));
    best.ok_or_else(|| if matching().next().is_some() { not_permitted(url) } else { not_exposed(url) })
}

/// `None` if the entry is for another port.
fn backend<'a>(service: &'a ResolvedService, url: &ServiceUrl) -> Option<Backend<'a>> {
    let fail = |code, fault: &str| {
        Some(Err(Refusal::new(code, format!("the Service {}/{} {fault}", url.namespace, url.name))))
    };
    let ports = match &service.resolution {
        Resolution::Ports(ports) => ports,
        Resolution::Refused(why) => return fail(403, &format!("is refused by the agent: {why}")),
        Resolution::Unavailable(why) => return fail(503, &format!("is unreachable: {why}")),
    };
    let is = |port: &ServicePort, wanted: &Port| match wanted {
        Port::Number(number) => port.number == *number,
        Port::Name(name) => port.name.as_ref() == Some(name),
    };
    let port = match (&url.port, ports.as_slice()) {
        (None, [only]) => only,
        (None, _) => return fail(400, "does not have exactly one port; write <name>:<port> in the URL"),
        (Some(wanted), _) => match ports.iter().find(|port| is(port, wanted)) {
            Some(port) => port,
            None if service.entry.port.as_ref().is_some_and(|exposed| exposed != wanted) => return None,
            None => return fail(503, &format!("is unreachable: it has no port {wanted}; check the Service")),
        },
    };
    let upstream = match url.scheme {
        Scheme::Http => &port.http,
        Scheme::Https => &port.https,
    };
    let exposed = service.entry.port.as_ref().is_none_or(|exposed| is(port, exposed));
    Some(Ok((port.number, upstream.as_deref().filter(|_| exposed)?)))
}

/// Whose the token is that passed through, by this cluster.
fn local_caller(request: &Request, oracle: &mut impl Oracle) -> Result<Rc<Subject>, Halt> {
    let Credential::Bearer(token) = Credential::of(&request.headers)? else { return Err(no_credential().into()) };
    let caller = oracle.identify(&Question::Token { token: &token, audiences: &[] })?;
    Ok(caller.map_err(|_| no_credential())?.identity().clone())
}

fn authorise(caller: &Subject, request: &Request, url: &ServiceUrl, oracle: &mut impl Oracle) -> Result<(), Halt> {
    let (verb, namespace) = (verb_of(request.method()), url.namespace);
    // The API server checks the name as it is spelt, with scheme and port, so roles made for it name that.
    for name in [url.name, url.spelling] {
        let what = Attributes { verb, group: "", resource: "services", subresource: "proxy", namespace, name };
        if oracle.allows(caller, &what)? {
            return Ok(());
        }
    }
    let (user, name) = (quote(&caller.username), url.name);
    let fault = format!("cannot {verb} resource \"services/proxy\" named \"{name}\" in the namespace \"{namespace}\"");
    Err(Refusal::new(403, format!("user {user} {fault}. Ask the cluster's admin for that right")).into())
}

/// gRPC needs HTTP/2. gRPC-Web does not, and is often served without it.
fn is_grpc(request: &Request) -> bool {
    let suffix = request.headers.text("content-type").and_then(|kind| kind.strip_prefix("application/grpc"));
    !request.is_upgrade() && suffix.is_some_and(|suffix| suffix.is_empty() || suffix.starts_with(['+', ';']))
}
