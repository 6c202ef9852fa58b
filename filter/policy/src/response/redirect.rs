//! Resolves a `Location` to a path in the authorized prefix, with no host or dot segment, so all clients read it alike.

use spokegate_types::names::RESERVED_CLUSTER_NAMES;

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
        remove_dot_segments(&format!("{}/{reference}", scope.request_path.rsplit_once('/')?.0))
    };
    let is_plain = !path.starts_with("//") && !path.contains('\\');
    (is_plain && is_within(&path, &scope.prefix)).then(|| path + tail)
}

fn split_authority(reference: &str) -> Option<(&str, &str)> {
    let (scheme, rest) = reference.split_once("//")?;
    let is_http = ["", "http:", "https:"].iter().any(|known| scheme.eq_ignore_ascii_case(known));
    is_http.then(|| rest.split_at(rest.find('/').unwrap_or(rest.len())))
}

/// Whether the authority is the gateway's, or the Service's in-cluster host.
fn is_own_authority(authority: &str, scope: &Scope) -> bool {
    let host = authority.trim_end_matches(|c: char| c.is_ascii_digit()).strip_suffix(':').unwrap_or(authority);
    authority.eq_ignore_ascii_case(&scope.authority)
        || scope.service_host.as_ref().is_some_and(|service| host.eq_ignore_ascii_case(service))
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
