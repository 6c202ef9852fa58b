//! The hub role: which cluster, and who? It takes the credential out, and states the identity.

mod authentication;

use authentication::{Principal, authenticate};

use crate::{
    audit::{Record, SignIn},
    config::{Access, ExposedService, HubConfig, Port, SpokeRoute},
    credential::remove_bearer_subprotocols,
    exposure::{not_exposed, not_permitted},
    headers::{self, AUTHORIZATION, Edits, Value, is_forged},
    impersonation,
    names::ClusterName,
    question::{Attributes, Halt, Oracle},
    request::{Request, split_query},
    response::Scope,
    status::{Refusal, quote},
    target::{ServiceUrl, Target},
};

pub(crate) struct Admission {
    pub edits: Edits,
    pub cluster: ClusterName,
    pub scope: Scope,
}

/// Decides on a request, and notes in `record` what it learns on the way, refused or not.
pub(crate) fn decide(
    config: &HubConfig,
    request: &Request,
    oracle: &mut impl Oracle,
    record: &mut Record,
) -> Result<Admission, Halt> {
    let url = request.url()?;
    let target = Target::parse(url, request.authority(), config.domain.as_deref())?;
    let service = ServiceUrl::parse(&target.rest)?;
    let spoke = config.spokes.get(&target.cluster);
    record.note_target(request, &target, service.as_ref());

    let principal = authenticate(config, request, spoke.map(|s| s.pass_through).unwrap_or_default(), oracle)?;
    match &principal {
        Principal::Known(caller, sign_in) => record.note_caller(*sign_in, Some(caller.clone())),
        Principal::Foreign(_) => record.note_caller(SignIn::PassThrough, None),
        Principal::Nobody(_) => {}
    }
    let entries = service.as_ref().map(|url| entries(config, spoke, request, url)).transpose();
    if let Principal::Nobody(refusal) = &principal {
        let open = entries.iter().flatten().flatten().any(|entry| entry.access == Access::Open);
        if !open || config.gate {
            return Err(refusal.clone().into());
        }
    }
    record.impersonated = impersonation::requested(&request.headers)?;
    if config.gate {
        pass_gate(&principal, &target.cluster, oracle)?;
    }
    let server_name = reach(spoke, &target.cluster)?;
    let entries = entries?;
    let known = matches!(principal, Principal::Known(..));
    if known && service.is_none() && !config.impersonation {
        let message = "hub identities cannot reach API servers, as the hub has enableImpersonation: false. \
                       Use a token of the managed cluster";
        return Err(Refusal::new(403, message).into());
    }

    let mut edits = state_caller(request, &principal);
    edits.add(headers::SERVER_NAME, server_name.to_owned());
    edits.add(headers::CLUSTER, target.cluster.as_str().to_owned());
    if !target.prefix.is_empty() {
        edits.replace(":path", target.rest.as_ref().to_owned());
    }
    if record.is_long {
        edits.add(headers::LONG, record.members(request, None));
    }
    let prefix = [target.prefix, service.as_ref().map_or("", |url| url.prefix)].concat();
    if service.is_some() {
        edits.add(headers::PREFIX, prefix.clone());
    }
    let scope = Scope {
        prefix,
        authority: request.authority().into(),
        request_path: split_query(url).0.into(),
        service_host: service.as_ref().map(ServiceUrl::host),
        caller_is_known: known,
        trusted_ui: entries.is_some_and(|entries| entries.iter().all(|entry| entry.trusted_ui)),
    };
    Ok(Admission { edits, cluster: target.cluster, scope })
}

/// The entries that may let this request in. Only the agent can tell a port's name from its number.
fn entries<'a>(
    config: &'a HubConfig,
    spoke: Option<&SpokeRoute>,
    request: &Request,
    url: &ServiceUrl,
) -> Result<Vec<&'a ExposedService>, Refusal> {
    let spoke = spoke.ok_or_else(|| not_exposed(url))?;
    if !config.service_proxy {
        return Err(Refusal::new(403, "no Service is exposed, as the hub has enableServiceProxy: false"));
    }
    let in_set = |set: &str| set == "global" || spoke.cluster_set.as_deref() == Some(set);
    let may_be_port = |entry: &ExposedService| match (&entry.port, &url.port) {
        (Some(a @ Port::Number(_)), Some(b @ Port::Number(_))) | (Some(a @ Port::Name(_)), Some(b @ Port::Name(_))) => {
            a == b
        }
        _ => true,
    };
    let mut entries: Vec<_> = (config.services.iter())
        .filter(|entry| entry.names(url) && may_be_port(entry) && entry.cluster_set.as_deref().is_none_or(in_set))
        .collect();
    if entries.is_empty() {
        return Err(not_exposed(url));
    }
    entries.retain(|entry| entry.permits(request.method(), url));
    if entries.is_empty() { Err(not_permitted(url)) } else { Ok(entries) }
}

fn pass_gate(principal: &Principal, cluster: &ClusterName, oracle: &mut impl Oracle) -> Result<(), Halt> {
    let Principal::Known(caller, _) = principal else {
        return Err(Refusal::new(401, "the hub's gate lets only hub identities through; use a hub credential").into());
    };
    let name = cluster.as_str();
    let what = Attributes { verb: "connect", group: "spokegate.io", resource: "spokes", name, ..Attributes::default() };
    if oracle.allows(caller.identity(), &what)? {
        return Ok(());
    }
    let user = quote(&caller.identity().username);
    let next = "Ask a hub admin for the verb \"connect\" on that spokes.spokegate.io object";
    Err(Refusal::new(403, format!("the hub's gate does not let user {user} connect to \"{name}\". {next}")).into())
}

fn reach<'a>(spoke: Option<&'a SpokeRoute>, name: &ClusterName) -> Result<&'a str, Refusal> {
    let (code, fault) = match spoke {
        Some(SpokeRoute { suspended: true, .. }) => (503, "is suspended. Unset spec.suspended on its Spoke".into()),
        Some(SpokeRoute { server_name: Some(server_name), .. }) => return Ok(server_name),
        Some(_) => (503, format!("is offline: it has not joined yet. Install its agent with `spokegate join {name}`")),
        None => (404, format!("is not registered. See `spokegate status`, or add it with `spokegate join {name}`")),
    };
    Err(Refusal::new(code, format!("cluster \"{name}\" {fault}")))
}

/// Leaves on the request the identity, or the one credential that was judged not to be the hub's.
fn state_caller(request: &Request, principal: &Principal) -> Edits {
    let judged = !matches!(principal, Principal::Nobody(_));
    let mut edits = Edits::removing(&request.headers, |name| {
        is_forged(name) || matches!(name, "connection" | "audit-id") || (judged && name == AUTHORIZATION)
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
        Principal::Known(caller, _) => edits.add(headers::IDENTITY, Value::Shared(caller.header().clone())),
        Principal::Foreign(token) => edits.add(AUTHORIZATION, format!("Bearer {}", token.expose())),
        Principal::Nobody(_) => {}
    }
    edits
}
