//! Maps paths between the browser's origin and the Service's prefix at the gateway.

use percent_encoding::percent_decode;

/// More than any chain of proxies decodes.
const MAX_DECODINGS: usize = 8;

#[derive(Debug, PartialEq, thiserror::Error)]
#[error("a server could read this path as leading out of the Service")]
pub struct UnsafePath;

/// The gateway's path for a request target. The gateway resolves no `..`, but a proxy in front of it might.
pub fn to_gateway(prefix: &str, target: &str) -> Result<String, UnsafePath> {
    // A Service that reads `X-Forwarded-Prefix` puts the prefix into its links.
    let target = from_gateway(prefix, target).unwrap_or_else(|| target.into());
    let path = target.split('?').next().unwrap_or_default();
    if !path.starts_with('/') || may_ascend(path) {
        return Err(UnsafePath);
    }
    Ok(format!("{prefix}{target}"))
}

/// `None` if `target` is not within the prefix.
pub fn from_gateway(prefix: &str, target: &str) -> Option<String> {
    match target.strip_prefix(prefix)? {
        rest if rest.starts_with('/') => Some(rest.into()),
        rest if rest.is_empty() || rest.starts_with(['?', '#']) => Some(format!("/{rest}")),
        _ => None,
    }
}

fn may_ascend(path: &str) -> bool {
    // Some servers end a segment at a parameter, or ignore blanks and control characters in it.
    let is_parent = |segment: &[u8]| {
        let name = segment.iter().take_while(|byte| !b";?#\0".contains(byte));
        name.filter(|byte| **byte > b' ').eq(b"..")
    };
    // These begin an overlong UTF-8 form, such as that of a dot.
    let is_overlong = |pair: &[u8]| matches!(pair, [0xc0 | 0xc1, _] | [0xe0, 0x80] | [0xf0, 0x80]);
    let mut path = path.as_bytes().to_vec();
    for _ in 0..MAX_DECODINGS {
        if path.split(|byte| b"/\\".contains(byte)).any(is_parent) || path.windows(2).any(is_overlong) {
            return true;
        }
        let decoded: Vec<u8> = percent_decode(&path).collect();
        if decoded == path {
            return false;
        }
        path = decoded;
    }
    true
}

#[cfg(test)]
mod tests {
    use openidconnect::url::Url;
    use percent_encoding::percent_decode_str;
    use proptest::{collection::vec, prelude::*, sample::select};

    use super::*;

    const PREFIX: &str = "/one/api/v1/namespaces/demo/services/web/proxy-service";
    const HARMLESS: &[&str] = &["/", "/a", "//", "/a..b", "/%2F", "/%25", "/%C3%A9", "/@other", "/a;b", "/.a", PREFIX];
    const HOSTILE: &[&str] = &[
        "/",
        "/..",
        "/..",
        "/.",
        ".",
        "..",
        "%2e",
        "%2E",
        "%252e",
        "%25%32%65",
        "%2f",
        "%252F",
        "\\",
        "%5c",
        ";",
        ";x",
        "%09",
        "%20",
        "%3f",
        "?",
        "%23",
        "-other",
        "a",
        PREFIX,
    ];

    /// Whether a URL parser finds `target` within the prefix, after each of several decodings.
    fn stays_within(target: &str) -> bool {
        let mut path = target.split('?').next().unwrap().to_owned();
        (0..4).all(|_| {
            let segments: Vec<_> = path.split('/').map(|segment| segment.split(';').next().unwrap()).collect();
            let urls = [&path, &segments.join("/")].map(|path| Url::parse(&format!("https://gate{path}")).unwrap());
            path = percent_decode_str(&path).decode_utf8_lossy().into();
            urls.iter().all(|url| url.host_str() == Some("gate") && url.path().starts_with(&format!("{PREFIX}/")))
        })
    }

    #[test]
    fn maps_a_target_once_and_refuses_other_forms() {
        for (target, expected) in [("/", "/"), ("/a?b=../..", "/a?b=../.."), (PREFIX, "/"), ("//other/", "//other/")] {
            assert_eq!(to_gateway(PREFIX, target), Ok(format!("{PREFIX}{expected}")));
        }
        assert_eq!(to_gateway(PREFIX, &format!("{PREFIX}s")), Ok(format!("{PREFIX}{PREFIX}s")));
        let deep = format!("/%{}2e", "25".repeat(MAX_DECODINGS));
        for target in ["*", "", "-other/", "/..", "/%c0%ae%c0%ae/", "/..%00/", &deep] {
            assert_eq!(to_gateway(PREFIX, target), Err(UnsafePath), "{target}");
        }
    }

    proptest! {
        #![proptest_config(spokegate_api::fixtures::seeded(4096))]

        #[test]
        fn no_path_leaves_the_service(hostile in vec(select(HOSTILE), 1..8), harmless in vec(select(HARMLESS), 1..6)) {
            if let Ok(target) = to_gateway(PREFIX, &hostile.concat()) {
                prop_assert!(stays_within(&target), "{}", target);
            }
            let accepted = to_gateway(PREFIX, &harmless.concat());
            prop_assert!(accepted.is_ok_and(|target| stays_within(&target)), "{:?}", harmless);
        }
    }
}
