//! Resolves a `Location` to a path in the authorized prefix, with no host or dot segment, so all clients read it alike.

use spokegate_types::names::{RESERVED_CLUSTER_NAMES, is_subdomain};

use super::Scope;
use crate::request::is_within;

/// `None` if the location leads out of the prefix, or if clients might disagree on where it leads.
pub(super) fn confine(location: &str, scope: &Scope) -> Option<String> {
    let (reference, tail) = location.split_at(location.find(['?', '#']).unwrap_or(location.len()));
    if reference.starts_with(' ') || reference.contains(|c: char| c == '\\' || c.is_ascii_control()) {
        return None;
    }
    let path = if let Some((authority, path)) = split_authority(reference) {
        is_own_authority(authority, scope).then(|| under_prefix(path, scope))??
    } else if reference.starts_with('/') {
        under_prefix(reference, scope)?
    } else if reference.is_empty() {
        remove_dot_segments(&scope.request_path)
    } else if reference.split('/').next()?.contains(':') {
        return None;
    } else {
        // For the bare prefix, the server was asked for `/`.
        let is_bare = scope.request_path == scope.prefix;
        let directory = if is_bare { &scope.prefix } else { scope.request_path.rsplit_once('/')?.0 };
        remove_dot_segments(&format!("{directory}/{reference}"))
    };
    let is_plain = !path.starts_with("//") && !path.contains('\\');
    (is_plain && is_within(&path, &scope.prefix)).then(|| path + tail)
}

fn split_authority(reference: &str) -> Option<(&str, &str)> {
    let (scheme, rest) = reference.split_once("//")?;
    let is_http = ["", "http:", "https:"].iter().any(|known| scheme.eq_ignore_ascii_case(known));
    is_http.then(|| rest.split_at(rest.find('/').unwrap_or(rest.len())))
}

/// Whether the authority is the gateway's, or a name of the Service with any port.
fn is_own_authority(authority: &str, scope: &Scope) -> bool {
    let without_default_port =
        |authority: &str| authority.strip_suffix(":443").unwrap_or(authority).to_ascii_lowercase();
    let host = authority.trim_end_matches(|c: char| c.is_ascii_digit()).strip_suffix(':').unwrap_or(authority);
    let host = host.strip_suffix('.').unwrap_or(host).to_ascii_lowercase();
    without_default_port(authority) == without_default_port(&scope.authority)
        || scope.service_host.as_ref().is_some_and(|service| is_name_of(&host, service))
        || scope.server_names.iter().any(|name| name.eq_ignore_ascii_case(&host))
}

/// Whether a pod resolves `host` to `<name>.<namespace>.svc`. The hub does not know the cluster's domain, so it takes
/// any that cannot be on the internet.
fn is_name_of(host: &str, service: &str) -> bool {
    let is_private =
        |domain: &str| is_subdomain(domain) && matches!(domain.rsplit('.').next(), Some("local" | "internal"));
    service.strip_prefix(host).is_some_and(|rest| rest.is_empty() || rest.starts_with('.'))
        || host.strip_prefix(service).and_then(|rest| rest.strip_prefix('.')).is_some_and(is_private)
}

/// A server that knows nothing of the prefix redirects from its own root.
fn under_prefix(path: &str, scope: &Scope) -> Option<String> {
    let path = remove_dot_segments(path);
    if is_within(&path, &scope.prefix) {
        return Some(path);
    }
    let is_upstream_path = scope.service_host.is_some() || RESERVED_CLUSTER_NAMES.contains(&path.split('/').nth(1)?);
    is_upstream_path.then(|| format!("{}{path}", scope.prefix))
}

/// RFC 3986, section 5.2.4, with the encoded dots that browsers also resolve.
fn remove_dot_segments(path: &str) -> String {
    let mut kept = Vec::new();
    let mut ends_in_dots = false;
    for segment in path.split('/').skip(1) {
        let decoded = segment.replace("%2e", ".").replace("%2E", ".");
        ends_in_dots = matches!(decoded.as_str(), "." | "..");
        if decoded == ".." {
            kept.pop();
        } else if !ends_in_dots {
            kept.push(segment);
        }
    }
    kept.extend(ends_in_dots.then_some(""));
    format!("/{}", kept.join("/"))
}
