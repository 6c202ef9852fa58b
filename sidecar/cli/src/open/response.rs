//! Undoes what the gateway does to a response so that Services can share its origin.

use http::{HeaderMap, HeaderName, HeaderValue, header};

use super::{admission::is_own_cookie, path::from_gateway, request::remove_hop_by_hop};

const SANDBOX: &str = "sandbox";
/// What the gateway puts before the name of a `__Host-` cookie.
const COOKIE_ALIAS: &[u8] = b"__Secure-spokegate-";

/// Whether the gateway adds its sandbox to the Service's responses.
#[derive(Clone, Copy, PartialEq)]
pub enum Sandbox {
    Added,
    /// The Service is `trustedUI`, so any sandbox is its own.
    NotAdded,
}

impl Sandbox {
    pub fn of(headers: &HeaderMap) -> Self {
        let has_one = headers.get_all(header::CONTENT_SECURITY_POLICY).iter().any(|policy| policy == SANDBOX);
        if has_one { Self::Added } else { Self::NotAdded }
    }
}

/// `origin` is ours, and `prefix` the Service's at the gateway.
pub fn rewrite(headers: &mut HeaderMap, origin: &str, prefix: &str, mut sandbox: Sandbox) {
    remove_hop_by_hop(headers);
    // Only one is the gateway's. The Service's own policies stay.
    filter_map(headers, header::CONTENT_SECURITY_POLICY, |policy| {
        let is_added =
            policy == SANDBOX.as_bytes() && std::mem::replace(&mut sandbox, Sandbox::NotAdded) == Sandbox::Added;
        (!is_added).then(|| policy.into())
    });
    filter_map(headers, header::SET_COOKIE, |cookie| restore_cookie(cookie, prefix));
    // With the origin, since a path that begins `//` would name a host.
    filter_map(headers, header::LOCATION, |location| {
        let local = from_gateway(prefix, &String::from_utf8_lossy(location));
        Some(local.map_or_else(|| location.into(), |path| format!("{origin}{path}").into()))
    });
    // Keeps our host name from the sites that the Service links to.
    headers.entry(header::REFERRER_POLICY).or_insert(HeaderValue::from_static("same-origin"));
}

fn filter_map(headers: &mut HeaderMap, name: HeaderName, mut change: impl FnMut(&[u8]) -> Option<Vec<u8>>) {
    let changed: Vec<_> = headers.get_all(&name).iter().filter_map(|value| change(value.as_bytes())).collect();
    headers.remove(&name);
    for value in changed.iter().flat_map(|value| HeaderValue::from_bytes(value)) {
        headers.append(&name, value);
    }
}

/// The gateway ends each cookie with its one `Path`.
fn restore_cookie(cookie: &[u8], prefix: &str) -> Option<Vec<u8>> {
    let cookie = cookie.strip_prefix(COOKIE_ALIAS).unwrap_or(cookie);
    let (rest, last) = cookie.split_at(cookie.iter().rposition(|&byte| byte == b';')?);
    let path = from_gateway(prefix, str::from_utf8(last).ok()?.strip_prefix("; Path=")?)?;
    (!is_own_cookie(cookie)).then(|| [rest, b"; Path=", path.as_bytes()].concat())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn rewritten(name: &'static str, values: &[&str], sandbox: Sandbox) -> Vec<String> {
        let mut headers = values.iter().map(|value| (HeaderName::from_static(name), value.parse().unwrap())).collect();
        rewrite(&mut headers, "http://a.localhost", "/p", sandbox);
        headers.get_all(name).iter().map(|value| value.to_str().unwrap().into()).collect()
    }

    #[test]
    fn only_the_gateways_sandbox_is_removed() {
        let policies = |values, sandbox| rewritten("content-security-policy", values, sandbox);
        assert_eq!(policies(&["img-src *", "sandbox"], Sandbox::Added), ["img-src *"]);
        assert_eq!(policies(&["sandbox", "sandbox"], Sandbox::Added), ["sandbox"]);
        assert_eq!(policies(&["sandbox"], Sandbox::NotAdded), ["sandbox"]);
    }

    #[test]
    fn cookies_get_their_own_names_and_paths_and_none_replaces_ours() {
        let cookies = [
            "a=1; HttpOnly; Path=/p",
            "b=2; Path=/p/x",
            "__Secure-spokegate-__Host-c=3; Secure; Path=/p",
            "spokegate-open=4; Path=/p",
            "=spokegate-open=5; Path=/p",
            "d=6; Path=/other",
        ];
        let expected = ["a=1; HttpOnly; Path=/", "b=2; Path=/x", "__Host-c=3; Secure; Path=/"];
        assert_eq!(rewritten("set-cookie", &cookies, Sandbox::Added), expected);
    }

    #[test]
    fn a_redirect_stays_in_our_origin() {
        for (location, expected) in [("/p", "/"), ("/p/a?b", "/a?b"), ("/p//other.example", "//other.example")] {
            assert_eq!(rewritten("location", &[location], Sandbox::Added), [format!("http://a.localhost{expected}")]);
        }
    }
}
