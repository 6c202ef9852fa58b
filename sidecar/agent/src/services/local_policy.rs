//! The managed cluster's local policy: checks the hub's entries against the agent's settings.

use serde::Deserialize;
use serde_json::Value;
use spokegate_api::settings::AgentSettings;
use spokegate_services::{ServiceName, ServicePolicy};
use spokegate_types::{
    config::{Access, ExposedService},
    names::is_label,
};

use crate::tokens::{AGENT_SERVICE_ACCOUNT, Account};

/// Why the agent's settings refuse an entry.
#[derive(Clone, Debug, thiserror::Error)]
pub(super) enum PolicyError {
    #[error("the agent does not understand its entry ({0}); upgrade the agent")]
    Unsupported(String),
    #[error("{0:?} in the agent's services.deny must read namespace/name or namespace/*")]
    InvalidDenyRule(String),
    #[error("the agent's enableServiceProxy is off")]
    Disabled,
    #[error("that is the API server, which is served at /<cluster>/")]
    ApiServer,
    #[error("it is in the agent's services.deny")]
    Denied,
    #[error("it is not in the agent's services.allow")]
    NotAllowed,
    #[error("it cannot get a token of the ServiceAccount {account:?}, as {reason}")]
    Token { account: String, reason: &'static str },
}

#[derive(Debug)]
pub(super) struct CheckedEntry {
    pub entry: ExposedService,
    /// The token to attach, if any, or why the entry is refused.
    pub decision: Result<Option<Account>, PolicyError>,
}

/// Also returns a problem for each entry that names no Service.
pub(super) fn check_entries(
    service_policy: &ServicePolicy,
    settings: &AgentSettings,
) -> (Vec<CheckedEntry>, Vec<String>) {
    let (mut checked, mut problems) = (Vec::new(), Vec::new());
    for raw in &service_policy.services {
        match service_name(raw) {
            Some(name) => checked.push(check_entry(raw, name, settings)),
            None => problems.push("the hub sent an entry that names no Service; upgrade the agent".to_owned()),
        }
    }
    (checked, problems)
}

fn service_name(raw: &Value) -> Option<ServiceName> {
    // These names go into selectors and the names of Envoy clusters.
    ServiceName::deserialize(raw).ok().filter(|name| is_label(&name.namespace) && is_label(&name.service))
}

fn check_entry(raw: &Value, name: ServiceName, settings: &AgentSettings) -> CheckedEntry {
    match ExposedService::deserialize(raw) {
        Ok(mut entry) => {
            entry.access = entry.access.min(settings.services.loosest_access);
            let decision = check_allowed(&name, settings).and_then(|()| token(&entry, &name, settings));
            CheckedEntry { entry, decision }
        }
        Err(error) => {
            let error = error.to_string();
            let cause = error.split(", expected").next().unwrap_or_default();
            CheckedEntry {
                decision: Err(PolicyError::Unsupported(cause.into())),
                entry: ExposedService { namespace: name.namespace, service: name.service, ..Default::default() },
            }
        }
    }
}

fn check_allowed(name: &ServiceName, settings: &AgentSettings) -> Result<(), PolicyError> {
    let services = &settings.services;
    // A mistyped rule fails closed.
    if let Some(rule) = services.deny.iter().find(|rule| !is_rule(rule)) {
        return Err(PolicyError::InvalidDenyRule(rule.clone()));
    }
    if !settings.enable_service_proxy {
        Err(PolicyError::Disabled)
    } else if *name == ServiceName::api_server() {
        Err(PolicyError::ApiServer)
    } else if services.deny.iter().any(|rule| matches(rule, name)) {
        Err(PolicyError::Denied)
    } else if !services.allow.is_empty() && !services.allow.iter().any(|rule| matches(rule, name)) {
        Err(PolicyError::NotAllowed)
    } else {
        Ok(())
    }
}

fn is_rule(rule: &str) -> bool {
    rule.split_once('/')
        .is_some_and(|(namespace, service)| is_label(namespace) && (service == "*" || is_label(service)))
}

fn matches(rule: &str, name: &ServiceName) -> bool {
    rule.split_once('/')
        .is_some_and(|(ns, service)| ns == name.namespace && (service == "*" || service == name.service))
}

fn token(entry: &ExposedService, name: &ServiceName, settings: &AgentSettings) -> Result<Option<Account>, PolicyError> {
    let Some(account) = &entry.service_account else { return Ok(None) };
    let grant = (settings.services.tokens.iter())
        .find(|token| token.service_account == *account && token.services.contains(&name.to_string()));
    let reason = match grant {
        _ if *account == settings.impersonator || account == AGENT_SERVICE_ACCOUNT => {
            "that is an account of the agent itself"
        }
        _ if entry.access == Access::Open => "its access is open",
        None => "the agent's services.tokens does not name that account for it",
        Some(grant) => return Ok(Some(grant.into())),
    };
    Err(PolicyError::Token { account: account.clone(), reason })
}
