//! What a request asks of the API server: its RBAC attributes, like the API server's `RequestInfo`, and its options.

use percent_encoding::percent_decode_str;

use crate::{
    dry_run::DryRun,
    field_selector, query,
    request::{Request, split_query},
};

/// Keeps an unauthenticated client from filling the audit log.
const MAX_FIELD_BYTES: usize = 1024;

/// A field is empty if the request has none.
#[derive(Default)]
pub(crate) struct RequestInfo {
    pub verb: &'static str,
    pub namespace: String,
    /// `deployments.apps/scale`, say.
    pub resource: String,
    pub name: String,
    pub label_selector: String,
    pub field_selector: String,
    pub container: String,
    pub dry_run: DryRun,
}

impl RequestInfo {
    /// `url` names no cluster.
    pub fn parse(request: &Request, url: &str) -> Self {
        let (path, query) = split_query(url);
        let mut info = Self { verb: verb_of(request.method()), ..Self::default() };
        // Decoded as the API server does, so that percent-encoding cannot hide the resource.
        let path = percent_decode_str(path).decode_utf8_lossy();
        let path = path.trim_matches('/');
        let segments: Vec<&str> = truncate(path).split('/').take(9).collect();
        let (group, rest) = match segments.as_slice() {
            ["api", _, rest @ ..] => ("", rest),
            ["apis", group, _, rest @ ..] => (*group, rest),
            _ => return info,
        };
        let (watch_path, rest) = rest.strip_prefix(&["watch"]).map_or((false, rest), |rest| (true, rest));
        let (namespace, rest) = match rest {
            ["namespaces", namespace] | ["namespaces", namespace, "status" | "finalize"] => (*namespace, rest),
            ["namespaces", namespace, rest @ ..] => (*namespace, rest),
            _ => ("", rest),
        };
        let [resource, rest @ ..] = rest else { return info };
        info.namespace = namespace.into();
        info.name = rest.first().copied().unwrap_or_default().into();
        info.resource = if group.is_empty() { (*resource).into() } else { [resource, ".", group].concat() };
        if let Some(subresource) = rest.get(1) {
            info.resource.extend(["/", subresource]);
        }
        info.verb = match (info.verb, rest.is_empty()) {
            ("get", _) if watch_path => "watch",
            ("get", true) if query::is_set(query, "watch") => "watch",
            ("get", true) => "list",
            ("delete", true) => "deletecollection",
            (verb, _) => verb,
        };
        if rest.len() <= 2 && path.len() <= MAX_FIELD_BYTES {
            info.dry_run = DryRun::of(request, &info.resource, rest.get(1).unwrap_or(&""), query);
        }
        let parameter = |name| query::first(query, name).unwrap_or_default();
        if rest.is_empty() && matches!(info.verb, "list" | "watch" | "deletecollection") {
            let fields = parameter("fieldSelector");
            if !watch_path && info.verb != "deletecollection" {
                info.name = truncate(&field_selector::required_name(&fields).unwrap_or_default()).into();
            }
            info.field_selector = truncate(&fields).into();
            info.label_selector = truncate(&parameter("labelSelector")).into();
        } else if matches!(info.resource.as_str(), "pods/exec" | "pods/attach" | "pods/log") {
            info.container = truncate(&parameter("container")).into();
        }
        info
    }
}

/// The command of an exec.
pub(crate) struct Command {
    pub arguments: Vec<String>,
    pub is_truncated: bool,
}

impl Command {
    /// Keeps as much as fits into one field, counting a space between arguments.
    pub fn parse(query: &str) -> Self {
        Self::parse_within(query, MAX_FIELD_BYTES)
    }

    pub fn parse_within(query: &str, max_bytes: usize) -> Self {
        let (mut arguments, mut used) = (Vec::new(), 0);
        for argument in query::values(query, "command") {
            let Some(room) = max_bytes.checked_sub(used) else { return Self { arguments, is_truncated: true } };
            arguments.push(argument[..argument.floor_char_boundary(room)].into());
            if argument.len() > room {
                return Self { arguments, is_truncated: true };
            }
            used += argument.len() + 1;
        }
        Self { arguments, is_truncated: false }
    }
}

/// The verb that the API server gives to a method on a named object. It gives none to other methods.
pub(crate) fn verb_of(method: &str) -> &'static str {
    match method {
        "GET" | "HEAD" => "get",
        "POST" => "create",
        "PUT" => "update",
        "PATCH" => "patch",
        "DELETE" => "delete",
        _ => "",
    }
}

pub(crate) fn truncate(text: &str) -> &str {
    &text[..text.floor_char_boundary(MAX_FIELD_BYTES)]
}
