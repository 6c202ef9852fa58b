//! Checks one entry of the allowlist, and gives each of its fields one spelling.

use serde_json::Value;
use spokegate_pki::bundle::Bundle;
use spokegate_types::{
    config::{Access, ExposedService, Port, Scheme},
    names::{is_label, is_subdomain},
};

use crate::{identifiers::truncate, service_policy::ServiceName};

const FIELDS: &str = "namespace, service, port, protocol, access, forwardToken, trustedUI, methods, pathPrefixes, \
                      ca, serverName, serviceAccount";

pub(super) fn read(value: Value) -> Result<ExposedService, String> {
    let Value::Object(fields) = value else { return Err("an entry is a map with namespace and service".into()) };
    let mut entry = ExposedService::default();
    let mut seen = Vec::new();
    for (field, value) in &fields {
        // cluster-proxy takes field names in any case.
        let name = field.to_ascii_lowercase();
        let outcome = if seen.contains(&name) { Err("is given twice".into()) } else { set(&mut entry, &name, value) };
        outcome.map_err(|reason| format!("{:?} {reason}", truncate(field)))?;
        seen.push(name);
    }
    let fault = if entry.namespace.is_empty() || entry.service.is_empty() {
        "namespace and service are both required"
    } else if ServiceName::from(&entry) == ServiceName::api_server() {
        "default/kubernetes is the API server, which is served at /<cluster>/ and needs no entry"
    } else if entry.service_account.is_some() && entry.access == Access::Open {
        "serviceAccount with access: open would lend its token to anyone; use rbac or authenticated"
    } else if entry.service_account.is_some() && entry.forward_token {
        "serviceAccount and forwardToken both set Authorization; remove one"
    } else if entry.protocol == Some(Scheme::Http) && (entry.ca.is_some() || entry.server_name.is_some()) {
        "ca and serverName need TLS; remove them, or protocol: http"
    } else {
        return Ok(entry);
    };
    Err(fault.into())
}

fn set(entry: &mut ExposedService, field: &str, value: &Value) -> Result<(), String> {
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
        "ca" => entry.ca = Some(roots(&text(value)?)?),
        "servername" => entry.server_name = Some(name(&text(value)?.to_ascii_lowercase().into(), is_subdomain)?),
        "serviceaccount" => entry.service_account = Some(name(value, is_subdomain)?),
        _ => return Err(format!("is not a field; the fields are {FIELDS}")),
    }
    if entry.path_prefixes.iter().any(String::is_empty) {
        // The prefix `/` holds every path.
        entry.path_prefixes.clear();
    }
    Ok(())
}

fn text(value: &Value) -> Result<String, String> {
    match value {
        Value::String(text) => Ok(text.trim().into()),
        Value::Number(number) => Ok(number.to_string()),
        Value::Bool(flag) => Ok(flag.to_string()),
        Value::Null => Err("has no value".into()),
        _ => Err("takes one value, not a list or a map".into()),
    }
}

fn name(value: &Value, is_valid: fn(&str) -> bool) -> Result<String, String> {
    // To YAML, 0x10 is 16, which names another namespace.
    if value.is_number() || value.is_boolean() {
        return Err("does not read as text; put it in quotes".into());
    }
    let name = text(value)?;
    if is_valid(&name) {
        return Ok(name);
    }
    Err(format!("must be one name in lower-case letters, digits and hyphens, not {:?}", truncate(&name)))
}

fn port(text: &str) -> Result<Port, String> {
    match text.parse() {
        Ok(number @ 1..) => Ok(Port::Number(number)),
        _ if is_label(text) && text.bytes().any(|b| b.is_ascii_lowercase()) => Ok(Port::Name(text.into())),
        _ => Err(format!("must be a number from 1 to 65535 or the name of a port, not {:?}", truncate(text))),
    }
}

fn choice<T: Copy>(value: &Value, choices: &[(&str, T)]) -> Result<T, String> {
    let text = text(value)?;
    choices.iter().find(|(word, _)| text.eq_ignore_ascii_case(word)).map(|(_, choice)| *choice).ok_or_else(|| {
        let words: Vec<_> = choices.iter().map(|(word, _)| *word).collect();
        format!("must be one of {}, not {:?}", words.join(", "), truncate(&text))
    })
}

fn flag(value: &Value) -> Result<bool, String> {
    choice(value, &[("true", true), ("false", false), ("yes", true), ("no", false), ("on", true), ("off", false)])
}

/// An empty restriction is refused: its writer may have meant nothing as well as everything.
fn restriction(value: &Value, read: fn(&str) -> Result<String, String>) -> Result<Vec<String>, String> {
    let values = value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice);
    if values.is_empty() || value.is_null() {
        return Err("is empty; list what is allowed, or remove it to allow all".into());
    }
    let mut items = values.iter().map(|value| read(&text(value)?)).collect::<Result<Vec<_>, _>>()?;
    items.sort();
    items.dedup();
    Ok(items)
}

fn method(text: &str) -> Result<String, String> {
    if !text.is_empty() && text.bytes().all(|b| b.is_ascii_alphabetic() || b == b'-') {
        return Ok(text.to_ascii_uppercase());
    }
    Err(format!("must be a list of HTTP methods such as [GET, POST]; {:?} is none", truncate(text)))
}

fn path_prefix(text: &str) -> Result<String, String> {
    let prefix = text.strip_suffix('/').unwrap_or(text);
    let plain = |b: u8| b.is_ascii_alphanumeric() || b"-._~!$&'()+,=:@".contains(&b);
    let is_segment = |segment: &str| !matches!(segment, "" | "." | "..") && segment.bytes().all(plain);
    if text.starts_with('/') && prefix.split('/').skip(1).all(is_segment) {
        return Ok(prefix.into());
    }
    Err(format!("must be paths such as /api/v1, with no wildcard, query or escape; {:?} is none", truncate(text)))
}

/// Written out again, so that nothing but certificates travels to agents.
fn roots(pem: &str) -> Result<String, String> {
    match Bundle::read(pem.as_bytes(), time::OffsetDateTime::now_utc()) {
        Ok(parsed) => Ok(parsed.bundle.to_pem()),
        Err(error) => Err(format!("must hold CA certificates as PEM: {error}")),
    }
}
