//! Keeps a cookie within the authorized prefix.

use super::Scope;
use crate::request::is_within;

/// Drops `Domain`, and writes one `Path` that lies within the prefix.
pub(super) fn confine(cookie: &[u8], scope: &Scope) -> Vec<u8> {
    let mut parts = cookie.split(|&b| b == b';');
    let mut confined = parts.next().unwrap_or_default().to_vec();
    let mut path = None;
    for attribute in parts {
        let mut halves = attribute.splitn(2, |&b| b == b'=').map(<[u8]>::trim_ascii);
        let name = halves.next().unwrap_or_default();
        if name.eq_ignore_ascii_case(b"path") {
            path = halves.next().and_then(|value| std::str::from_utf8(value).ok()).filter(|p| is_usable(p));
        } else if !name.eq_ignore_ascii_case(b"domain") {
            confined.push(b';');
            confined.extend(attribute);
        }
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
    confined
}

/// A browser ignores an attribute of more than 1,024 bytes, and our prefix takes up to 320.
fn is_usable(path: &str) -> bool {
    path.starts_with('/') && path.len() <= 700 && !path.contains(';')
}
