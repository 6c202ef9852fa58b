//! The managed cluster's own say: which of the hub's entries the agent takes, and on what terms.

use serde::Deserialize;
use serde_json::Value;
use spokegate_api::settings::AgentSettings;
use spokegate_services::{ServiceName, ServicePolicy};
use spokegate_types::{
    config::{Access, ExposedService},
    names::is_label,
};

use super::resolved::UpstreamToken;

/// The account of the agent's pod, as the chart names it.
const OWN_ACCOUNT: &str = "spokegate-agent";

#[derive(Debug)]
pub(super) struct Narrowed {
    pub entry: ExposedService,
    /// The token to attach, if any, or why the entry is refused.
    pub verdict: Result<Option<UpstreamToken>, String>,
}

/// Also returns what was wrong with entries that do not even name a Service.
pub(super) fn narrow(service_policy: &ServicePolicy, settings: &AgentSettings) -> (Vec<Narrowed>, Vec<String>) {
    let (mut narrowed, mut nameless) = (Vec::new(), Vec::new());
    for raw in &service_policy.services {
        match name_of(raw) {
            Some(name) => narrowed.push(narrow_entry(raw, name, settings)),
            None => nameless.push("the hub sent an entry that names no Service; upgrade the agent".to_owned()),
        }
    }
    (narrowed, nameless)
}

fn name_of(raw: &Value) -> Option<ServiceName> {
    // These names go into selectors and the names of Envoy clusters.
    ServiceName::deserialize(raw).ok().filter(|name| is_label(&name.namespace) && is_label(&name.service))
}

fn narrow_entry(raw: &Value, name: ServiceName, settings: &AgentSettings) -> Narrowed {
    match ExposedService::deserialize(raw) {
        Ok(mut entry) => {
            entry.access = entry.access.min(settings.services.loosest_access);
            let verdict = permit(&name, settings).and_then(|()| token(&entry, &name, settings));
            Narrowed { entry, verdict }
        }
        Err(error) => {
            let error = error.to_string();
            let cause = error.split(", expected").next().unwrap_or_default();
            Narrowed {
                verdict: Err(format!("the agent does not understand its entry ({cause}); upgrade the agent")),
                entry: ExposedService { namespace: name.namespace, service: name.service, ..Default::default() },
            }
        }
    }
}

fn permit(name: &ServiceName, settings: &AgentSettings) -> Result<(), String> {
    let services = &settings.services;
    // A mistyped rule must not leave open what its writer meant to close.
    if let Some(rule) = services.deny.iter().find(|rule| !is_rule(rule)) {
        return Err(format!("{rule:?} in the agent's services.deny must read namespace/name or namespace/*"));
    }
    let reason = if !settings.enable_service_proxy {
        "the agent's enableServiceProxy is off"
    } else if *name == ServiceName::api_server() {
        "that is the API server, which is served at /<cluster>/"
    } else if services.deny.iter().any(|rule| matches(rule, name)) {
        "it is in the agent's services.deny"
    } else if !services.allow.is_empty() && !services.allow.iter().any(|rule| matches(rule, name)) {
        "it is not in the agent's services.allow"
    } else {
        return Ok(());
    };
    Err(reason.into())
}

fn is_rule(rule: &str) -> bool {
    rule.split_once('/')
        .is_some_and(|(namespace, service)| is_label(namespace) && (service == "*" || is_label(service)))
}

fn matches(rule: &str, name: &ServiceName) -> bool {
    rule.split_once('/')
        .is_some_and(|(ns, service)| ns == name.namespace && (service == "*" || service == name.service))
}

fn token(
    entry: &ExposedService,
    name: &ServiceName,
    settings: &AgentSettings,
) -> Result<Option<UpstreamToken>, String> {
    let Some(account) = &entry.service_account else { return Ok(None) };
    let grant = (settings.services.tokens.iter())
        .find(|token| token.service_account == *account && token.services.contains(&name.to_string()));
    let reason = match grant {
        _ if *account == settings.impersonator || account == OWN_ACCOUNT => "that is an account of the agent itself",
        _ if entry.access == Access::Open => "its access is open",
        None => "the agent's services.tokens does not name that account for it",
        Some(grant) => {
            return Ok(Some(UpstreamToken { service_account: account.clone(), audiences: grant.audiences.clone() }));
        }
    };
    Err(format!("it cannot get a token of the ServiceAccount {account:?}, as {reason}"))
}
