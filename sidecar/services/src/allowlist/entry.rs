//! Validates one entry of the allowlist, and normalizes its fields.

use serde_json::Value;
use spokegate_pki::bundle::Bundle;
use spokegate_types::{
    config::{Access, ExposedService, Port, Scheme},
    names::{is_label, is_subdomain},
};

use super::error::{FieldError, InvalidEntry};
use crate::{identifiers::truncate, service_policy::ServiceName};

pub(super) fn read(value: Value) -> Result<ExposedService, InvalidEntry> {
    let Value::Object(fields) = value else { return Err(InvalidEntry::NotAMap) };
    let mut entry = ExposedService::default();
    let mut seen = Vec::new();
    for (field, value) in &fields {
        // cluster-proxy takes field names in any case.
        let name = field.to_ascii_lowercase();
        let outcome = if seen.contains(&name) { Err(FieldError::Duplicate) } else { set(&mut entry, &name, value) };
        outcome.map_err(|error| InvalidEntry::Field(truncate(field), error))?;
        seen.push(name);
    }
    if entry.namespace.is_empty() || entry.service.is_empty() {
        Err(InvalidEntry::MissingName)
    } else if ServiceName::from(&entry) == ServiceName::api_server() {
        Err(InvalidEntry::ApiServer)
    } else if entry.service_account.is_some() && entry.access == Access::Open {
        Err(InvalidEntry::TokenWithOpenAccess)
    } else if entry.service_account.is_some() && entry.forward_token {
        Err(InvalidEntry::ConflictingTokens)
    } else if entry.protocol == Some(Scheme::Http) && (entry.ca.is_some() || entry.server_name.is_some()) {
        Err(InvalidEntry::TlsOptionsWithHttp)
    } else {
        Ok(entry)
    }
}

fn set(entry: &mut ExposedService, field: &str, value: &Value) -> Result<(), FieldError> {
    match field {
        "namespace" => entry.namespace = name(value, is_label)?,
        "service" => entry.service = name(value, is_label)?,
        // To cluster-proxy, an empty port or protocol is an absent one.
        "port" | "protocol" if value.is_null() || value == "" => {}
        "port" => entry.port = Some(port(&text(value)?)?),
        "protocol" => entry.protocol = Some(choice(value, &[("http", Scheme::Http), ("https", Scheme::Https)])?),
        "access" => {
            let kinds = [("rbac", Access::Rbac), ("authenticated", Access::Authenticated), ("open", Access::Open)];
            entry.access = choice(value, &kinds)?;
        }
        "forwardtoken" => entry.forward_token = flag(value)?,
        "trustedui" => entry.trusted_ui = flag(value)?,
        "methods" => entry.methods = restriction(value, method)?,
        "pathprefixes" => entry.path_prefixes = restriction(value, path_prefix)?,
        "ca" => entry.ca = Some(ca_bundle(&text(value)?)?),
        "servername" => entry.server_name = Some(name(&text(value)?.to_ascii_lowercase().into(), is_subdomain)?),
        "serviceaccount" => entry.service_account = Some(name(value, is_subdomain)?),
        _ => return Err(FieldError::Unknown),
    }
    if entry.path_prefixes.iter().any(String::is_empty) {
        // The prefix `/` matches every path.
        entry.path_prefixes.clear();
    }
    Ok(())
}

fn text(value: &Value) -> Result<String, FieldError> {
    match value {
        Value::String(text) => Ok(text.trim().into()),
        Value::Number(number) => Ok(number.to_string()),
        Value::Bool(flag) => Ok(flag.to_string()),
        Value::Null => Err(FieldError::Null),
        _ => Err(FieldError::NotScalar),
    }
}

fn name(value: &Value, is_valid: fn(&str) -> bool) -> Result<String, FieldError> {
    // To YAML, 0x10 is 16, which names another namespace.
    if value.is_number() || value.is_boolean() {
        return Err(FieldError::NotString);
    }
    let name = text(value)?;
    if is_valid(&name) { Ok(name) } else { Err(FieldError::Name(truncate(&name))) }
}

fn port(text: &str) -> Result<Port, FieldError> {
    match text.parse() {
        Ok(number @ 1..) => Ok(Port::Number(number)),
        _ if is_label(text) && text.bytes().any(|b| b.is_ascii_lowercase()) => Ok(Port::Name(text.into())),
        _ => Err(FieldError::Port(truncate(text))),
    }
}

fn choice<T: Copy>(value: &Value, choices: &[(&str, T)]) -> Result<T, FieldError> {
    let text = text(value)?;
    choices.iter().find(|(word, _)| text.eq_ignore_ascii_case(word)).map(|(_, choice)| *choice).ok_or_else(|| {
        let words: Vec<_> = choices.iter().map(|(word, _)| *word).collect();
        FieldError::Choice { choices: words.join(", "), value: truncate(&text) }
    })
}

fn flag(value: &Value) -> Result<bool, FieldError> {
    choice(value, &[("true", true), ("false", false), ("yes", true), ("no", false), ("on", true), ("off", false)])
}

/// An empty restriction is rejected as ambiguous: it could mean allow none or allow all.
fn restriction(value: &Value, read: fn(&str) -> Result<String, FieldError>) -> Result<Vec<String>, FieldError> {
    let values = value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice);
    if values.is_empty() || value.is_null() {
        return Err(FieldError::Empty);
    }
    let mut items = values.iter().map(|value| read(&text(value)?)).collect::<Result<Vec<_>, _>>()?;
    items.sort();
    items.dedup();
    Ok(items)
}

fn method(text: &str) -> Result<String, FieldError> {
    if !text.is_empty() && text.bytes().all(|b| b.is_ascii_alphabetic() || b == b'-') {
        return Ok(text.to_ascii_uppercase());
    }
    Err(FieldError::Method(truncate(text)))
}

fn path_prefix(text: &str) -> Result<String, FieldError> {
    let prefix = text.strip_suffix('/').unwrap_or(text);
    let plain = |b: u8| b.is_ascii_alphanumeric() || b"-._~!$&'()+,=:@".contains(&b);
    let is_segment = |segment: &str| !matches!(segment, "" | "." | "..") && segment.bytes().all(plain);
    if text.starts_with('/') && prefix.split('/').skip(1).all(is_segment) {
        return Ok(prefix.into());
    }
    Err(FieldError::PathPrefix(truncate(text)))
}

/// Re-encoded, so that only certificates are sent to agents.
fn ca_bundle(pem: &str) -> Result<String, FieldError> {
    let parsed = Bundle::read_for_server(pem, time::OffsetDateTime::now_utc());
    parsed.map(|parsed| parsed.bundle.to_pem()).map_err(|error| FieldError::Ca(error.to_string()))
}
