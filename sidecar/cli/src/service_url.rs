//! An exposed Service, as people name it on the command line.

use std::str::FromStr;

use spokegate_types::names::is_label;

/// `namespace/[scheme:]name[:port][/path]`.
#[derive(Clone)]
pub struct ServiceUrl {
    pub namespace: String,
    /// `[scheme:]name[:port]`.
    service: String,
    /// With its leading slash, and any query.
    pub path: String,
}

impl FromStr for ServiceUrl {
    type Err = &'static str;
    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let mut parts = text.splitn(3, '/').map(String::from);
        let [namespace, service, path] = std::array::from_fn(|_| parts.next().unwrap_or_default());
        let url = Self { namespace, service, path: format!("/{path}") };
        let is_one_segment = url.service.split(':').all(|part| part.is_empty() || is_label(part));
        let is_valid =
            is_label(&url.namespace) && is_label(url.name()) && is_one_segment && url.path.parse::<http::Uri>().is_ok();
        let usage = "write namespace/[scheme:]name[:port][/path], as in monitoring/http:prometheus:9090";
        is_valid.then_some(url).ok_or(usage)
    }
}

impl ServiceUrl {
    pub fn name(&self) -> &str {
        let mut parts = self.service.split(':');
        parts.find(|part| !matches!(*part, "" | "http" | "https")).unwrap_or_default()
    }

    /// Below a cluster's URL, with no trailing slash.
    pub fn prefix(&self) -> String {
        format!("/api/v1/namespaces/{}/services/{}/proxy-service", self.namespace, self.service)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_service_is_one_segment_of_the_url() {
        let url: ServiceUrl = "demo/http:web:80/a/b?c".parse().unwrap();
        assert_eq!(url.prefix() + &url.path, "/api/v1/namespaces/demo/services/http:web:80/proxy-service/a/b?c");
        for text in ["web", "demo/", "../web", "demo/web:80?x", "demo/web:80#", "demo/web:%2f", "demo/web/a b"] {
            assert!(text.parse::<ServiceUrl>().is_err(), "{text}");
        }
    }
}
