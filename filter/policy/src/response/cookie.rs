//! Keeps a cookie within the authorized prefix.

use super::Scope;
use crate::{
    headers::{Edits, Headers},
    request::is_within,
};

/// A browser takes a cookie with this prefix only for the path `/`, from where it would reach every cluster.
const HOST_PREFIX: &[u8] = b"__Host-";
/// So the browser stores a Service's under a name that begins with this.
const ALIAS_PREFIX: &[u8] = b"__Secure-spokegate-";

/// Drops `Domain`, and writes one `Path` that lies within the prefix. `None` for a cookie that poses as an alias.
pub(super) fn confine(cookie: &[u8], scope: &Scope) -> Option<Vec<u8>> {
    let mut parts = cookie.split(|&b| b == b';');
    let pair = parts.next().unwrap_or_default().trim_ascii_start();
    // A browser sends a cookie with no name as its value alone.
    if starts_with(pair.strip_prefix(b"=").unwrap_or(pair).trim_ascii_start(), ALIAS_PREFIX) {
        return None;
    }
    let mut confined = pair.to_vec();
    let (mut path, mut has_domain) = (None, false);
    for attribute in parts {
        let mut halves = attribute.splitn(2, |&b| b == b'=').map(<[u8]>::trim_ascii);
        let name = halves.next().unwrap_or_default();
        if name.eq_ignore_ascii_case(b"path") {
            path = halves.next().and_then(|value| std::str::from_utf8(value).ok()).filter(|p| is_usable(p));
        } else if name.eq_ignore_ascii_case(b"domain") {
            has_domain = true;
        } else {
            confined.push(b';');
            confined.extend(attribute);
        }
    }
    // One that breaks the rules of its prefix keeps its name, so the browser drops it. Both prefixes need `Secure`.
    if scope.service_host.is_some() && starts_with(pair, HOST_PREFIX) && path == Some("/") && !has_domain {
        confined = [ALIAS_PREFIX, &confined].concat();
    }
    let prefix = scope.prefix.as_str();
    // Without a path, a browser takes the directory of the request.
    let directory = scope.request_path.rsplit_once('/').map(|(directory, _)| directory).filter(|d| is_usable(d));
    let path = match path.or(directory.filter(|directory| is_within(directory, prefix))) {
        Some(path) if is_within(path, prefix) => path.into(),
        None if prefix.is_empty() => "/".into(),
        None | Some("/") => prefix.into(),
        Some(path) => format!("{prefix}{path}"),
    };
    confined.extend(format!("; Path={path}").bytes());
    Some(confined)
}

/// Gives the `__Host-` cookies in a request to a Service their own names again.
pub(crate) fn restore_host_cookies(request: &Headers, edits: &mut Edits) {
    fn original(pair: &[u8]) -> Option<&[u8]> {
        pair.strip_prefix(ALIAS_PREFIX).filter(|rest| starts_with(rest, HOST_PREFIX))
    }
    let pairs = || request.all("cookie").flat_map(|value| value.split(|&b| b == b';'));
    if pairs().any(|pair| original(pair.trim_ascii()).is_some()) {
        // No longer than it was: an oversized field would close the shared HTTP/2 connection.
        let restored = pairs().map(|pair| match original(pair.trim_ascii()) {
            Some(original) => [b" ", original].concat(),
            None => pair.to_vec(),
        });
        edits.remove("cookie");
        edits.add("cookie", restored.collect::<Vec<_>>().join(&b';').trim_ascii().to_vec());
    }
}

/// Browsers match a cookie's prefix in any letter case.
fn starts_with(text: &[u8], prefix: &[u8]) -> bool {
    text.get(..prefix.len()).is_some_and(|start| start.eq_ignore_ascii_case(prefix))
}

/// A browser ignores an attribute of more than 1,024 bytes, and our prefix takes up to 320.
fn is_usable(path: &str) -> bool {
    path.starts_with('/') && path.len() <= 700 && !path.contains(';')
}
