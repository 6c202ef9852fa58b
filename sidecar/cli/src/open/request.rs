//! The headers of a browser's request, as the gateway gets them.

use http::{HeaderMap, HeaderName, HeaderValue, header};

use super::admission::{cookies, is_own_cookie};

/// The protocol that a message asks to switch to, if that is WebSocket.
pub fn websocket_upgrade(headers: &HeaderMap) -> Option<HeaderValue> {
    headers.get(header::UPGRADE).filter(|protocol| protocol.as_bytes().eq_ignore_ascii_case(b"websocket")).cloned()
}

/// Removes the headers that concern one connection, except those of a WebSocket handshake.
pub fn remove_hop_by_hop(headers: &mut HeaderMap) {
    let upgrade = websocket_upgrade(headers);
    let named = headers.get_all(header::CONNECTION).iter().flat_map(|value| value.to_str().unwrap_or("").split(','));
    let always = ["connection", "keep-alive", "proxy-connection", "te", "transfer-encoding", "upgrade"];
    for name in named.chain(always).flat_map(|name| name.trim().parse()).collect::<Vec<HeaderName>>() {
        headers.remove(name);
    }
    if let Some(protocol) = upgrade {
        headers.insert(header::CONNECTION, HeaderValue::from_static("Upgrade"));
        headers.insert(header::UPGRADE, protocol);
    }
}

/// `websocket_origin` is the `Origin` for a WebSocket handshake, if it is to have one.
pub fn rewrite(headers: &mut HeaderMap, websocket_origin: Option<&HeaderValue>) {
    remove_hop_by_hop(headers);
    let others: Vec<_> = cookies(headers).filter(|cookie| !is_own_cookie(cookie)).collect();
    let others = HeaderValue::from_bytes(&others.join(&b"; "[..])).ok().filter(|value| !value.is_empty());
    // A page must not choose the identity. Its `Origin` has been checked, and would not match the Service's `Host`.
    let is_removed = |name: &&HeaderName| {
        matches!(name.as_str(), "host" | "cookie" | "origin" | "authorization" | "proxy-authorization")
            || name.as_str().starts_with("impersonate")
    };
    for name in headers.keys().filter(is_removed).cloned().collect::<Vec<_>>() {
        headers.remove(name);
    }
    headers.extend(others.map(|value| (header::COOKIE, value)));
    if let Some(origin) = websocket_origin.filter(|_| headers.contains_key(header::UPGRADE)) {
        headers.insert(header::ORIGIN, origin.clone());
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn map(pairs: &[(&str, &str)]) -> HeaderMap {
        pairs.iter().map(|(name, value)| (name.parse().unwrap(), value.parse().unwrap())).collect()
    }

    #[test]
    fn our_cookie_and_the_pages_choice_of_identity_are_dropped() {
        let mut headers = map(&[
            ("host", "a.localhost"),
            ("cookie", "a=1; spokegate-open=s"),
            ("cookie", "spokegate-open = t;b=2"),
            ("authorization", "Bearer x"),
            ("impersonate-user", "admin"),
            ("origin", "http://a.localhost"),
            ("connection", "x-hop, upgrade"),
            ("x-hop", "1"),
            ("upgrade", "h2c"),
            ("accept", "*/*"),
        ]);
        rewrite(&mut headers, Some(&HeaderValue::from_static("https://gate")));
        assert_eq!(headers, map(&[("accept", "*/*"), ("cookie", "a=1; b=2")]));
    }

    #[test]
    fn a_websocket_handshake_stays_one() {
        let mut headers = map(&[("connection", "keep-alive, Upgrade"), ("upgrade", "websocket"), ("origin", "x")]);
        rewrite(&mut headers, Some(&HeaderValue::from_static("https://gate")));
        assert_eq!(headers, map(&[("connection", "Upgrade"), ("upgrade", "websocket"), ("origin", "https://gate")]));
    }
}
