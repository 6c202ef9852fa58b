//! Matches a request against the allowlist of exposed Services, on both hub and agent. Entries are additive, like RBAC
//! rules: one never narrows another.

use percent_encoding::percent_decode_str;
use spokegate_types::config::ExposedService;

use crate::{
    request::{is_within, split_query},
    status::{Denial, quote},
    url::ServiceUrl,
};

/// Whether the entry is for this Service and scheme. It does not compare the port.
pub(crate) fn matches_service(entry: &ExposedService, url: &ServiceUrl) -> bool {
    entry.namespace == url.namespace && entry.service == url.name && entry.protocol.is_none_or(|p| p == url.scheme)
}

pub(crate) fn permits(entry: &ExposedService, method: &str, url: &ServiceUrl) -> bool {
    let path = split_query(&url.rest).0;
    (entry.methods.is_empty() || entry.methods.iter().any(|allowed| allowed == method))
        && (entry.path_prefixes.is_empty()
            || (entry.path_prefixes.iter().any(|prefix| is_within(path, prefix)) && !may_traverse(path)))
}

/// Path traversal: whether some server might read a `..` in the path: after decoding it once or twice, with `\` as a
/// separator, or with the `;` parameters and padding that some ignore.
fn may_traverse(path: &str) -> bool {
    let once = percent_decode_str(path).decode_utf8_lossy();
    let twice = percent_decode_str(&once).decode_utf8_lossy();
    twice.contains(char::REPLACEMENT_CHARACTER)
        || twice.split(['/', '\\']).any(|segment| segment.replace(|c: char| c <= ' ', "").starts_with(".."))
}

pub(crate) fn not_exposed(url: &ServiceUrl) -> Denial {
    let service = quote(&format!("{}/{}", url.namespace, url.segment));
    let hint = "List it, with this port and protocol, in the exposed-services ConfigMap on the hub";
    Denial::new(403, format!("the Service {service} is not exposed. {hint}"))
}

pub(crate) fn not_permitted(url: &ServiceUrl) -> Denial {
    let hint = "See methods and pathPrefixes in its entry on the hub";
    let ServiceUrl { namespace, name, .. } = url;
    Denial::new(403, format!("the Service {namespace}/{name} is not exposed for this method and path. {hint}"))
}
