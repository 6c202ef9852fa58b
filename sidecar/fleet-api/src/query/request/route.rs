//! Which kind of call a request is, judged on its decoded path. What is not listed here is refused.

use bytes::Bytes;
use http::{Method, Request, StatusCode, header};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};
use spokegate_types::names::{is_label, is_subdomain};

use super::name::Name;
use crate::query::{failure::printable, response::Status};

const ESCAPED_IN_SEGMENT: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b':');
const PATH_BYTES: usize = 4096;

#[derive(Debug, PartialEq, Eq)]
pub enum Route {
    Discovery(Document),
    Review(Review),
    Resource(ResourcePath),
}

#[derive(Debug, PartialEq, Eq)]
pub enum Document {
    Version,
    /// `/api`
    CoreVersions,
    /// `/apis`
    Groups,
    Group(String),
    Resources {
        group: String,
        version: String,
    },
    OpenApiIndex,
    /// With its whole path.
    OpenApi(String),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Review {
    Access,
    Rules,
    Identity,
}

impl Review {
    pub fn path(self) -> &'static str {
        match self {
            Self::Access => "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews",
            Self::Rules => "/apis/authorization.k8s.io/v1/selfsubjectrulesreviews",
            Self::Identity => "/apis/authentication.k8s.io/v1/selfsubjectreviews",
        }
    }
}

#[derive(Debug, PartialEq, Eq)]
pub struct ResourcePath {
    pub group: String,
    pub version: String,
    pub plural: String,
    pub namespace: Option<Name>,
    pub name: Option<Name>,
    /// The deprecated form `/api/v1/watch/…`.
    pub has_watch_prefix: bool,
}

impl ResourcePath {
    /// The path on a cluster.
    pub fn on_cluster(&self) -> String {
        let mut path = match self.group.as_str() {
            "" => format!("/api/{}", self.version),
            group => format!("/apis/{group}/{}", self.version),
        };
        path.extend(self.namespace.iter().map(|namespace| format!("/namespaces/{}", namespace.plain)));
        path.extend(["/", &self.plural]);
        path.extend(self.name.iter().map(|name| format!("/{}", utf8_percent_encode(&name.plain, ESCAPED_IN_SEGMENT))));
        path
    }
}

impl Route {
    pub fn of(request: &Request<Bytes>) -> Result<Self, Status> {
        let path = percent_decode_str(request.uri().path()).decode_utf8();
        let path = path.map_err(|_| Status::bad_request("the path is not UTF-8"))?;
        if path.len() > PATH_BYTES {
            return Err(Status::bad_request("the path of a fleet query may have at most 4 KiB"));
        }
        let route = match *request.method() {
            _ if request.headers().contains_key(header::UPGRADE) => None,
            Method::GET => Self::of_get(&path),
            Method::POST => {
                let mut reviews = [Review::Access, Review::Rules, Review::Identity].into_iter();
                reviews.find(|review| review.path() == path.trim_end_matches('/')).map(Self::Review)
            }
            _ => None,
        };
        route.ok_or_else(|| not_allowed(&path))
    }

    pub fn of_get(path: &str) -> Option<Self> {
        let path = path.strip_prefix('/')?;
        let segments: Vec<&str> = path.strip_suffix('/').unwrap_or(path).split('/').collect();
        let document = match segments[..] {
            ["version"] => Document::Version,
            ["api"] => Document::CoreVersions,
            ["apis"] => Document::Groups,
            ["apis", group] if is_subdomain(group) => Document::Group(group.into()),
            ["api", version, ref rest @ ..] => return Self::in_group("", version, rest),
            ["apis", group, version, ref rest @ ..] if is_subdomain(group) => {
                return Self::in_group(group, version, rest);
            }
            ["openapi", "v3"] => Document::OpenApiIndex,
            ["openapi", "v2"] | ["openapi", "v3", "api" | "apis" | "version", ..]
                if segments.len() <= 5 && segments.iter().all(|segment| is_subdomain(segment)) =>
            {
                Document::OpenApi(format!("/{}", segments.join("/")))
            }
            _ => return None,
        };
        Some(Self::Discovery(document))
    }

    fn in_group(group: &str, version: &str, rest: &[&str]) -> Option<Self> {
        if !is_label(version) {
            return None;
        }
        let (group, version) = (group.into(), version.into());
        if rest.is_empty() {
            return Some(Self::Discovery(Document::Resources { group, version }));
        }
        let after_watch = rest.strip_prefix(&["watch"]);
        let (namespace, plural, name) = match *after_watch.unwrap_or(rest) {
            ["namespaces", _, "status" | "finalize", ..] => return None,
            ["namespaces", namespace, plural] => (Some(namespace), plural, None),
            ["namespaces", namespace, plural, name] => (Some(namespace), plural, Some(name)),
            [plural] => (None, plural, None),
            [plural, name] => (None, plural, Some(name)),
            _ => return None,
        };
        let (namespace, name) = (namespace.map(Name::parse), name.map(Name::parse));
        // The API server reads `proxy` and `watch` in that place as verbs.
        let is_valid = is_subdomain(plural)
            && !matches!(plural, "proxy" | "watch")
            && namespace.iter().all(|namespace| is_label(&namespace.plain))
            && name.iter().all(|name| !matches!(name.plain.as_str(), "" | "." | "..") && !name.plain.contains('%'));
        let has_watch_prefix = after_watch.is_some();
        let path = ResourcePath { group, version, plural: plural.into(), namespace, name, has_watch_prefix };
        is_valid.then_some(Self::Resource(path))
    }
}

fn not_allowed(path: &str) -> Status {
    let names: Vec<Name> = path.split('/').map(Name::parse).collect();
    let cluster = names.iter().find_map(|name| name.cluster.as_ref()).map_or("<cluster>", |cluster| cluster.as_str());
    let plain = printable(&names.iter().map(|name| name.plain.as_str()).collect::<Vec<_>>().join("/"), 400);
    let message = format!(
        "a fleet query takes only discovery, and get, list and watch of resources. Send this to the cluster's own \
         URL: /{cluster}{plain}"
    );
    Status::new(StatusCode::METHOD_NOT_ALLOWED, message)
}
