//! The calls of the Kubernetes API that a fleet query takes, judged on the decoded path, as the API server does.

use std::borrow::Cow;

use percent_encoding::percent_decode_str;
use serde::{Deserialize, Serialize};
use spokegate_types::names::ClusterName;

use crate::{
    query::{self, has_valid_escapes},
    request::Request,
};

/// Twice what a group, a version, a namespace, a resource and a name can take.
const MAX_PATH_BYTES: usize = 2048;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum ApiCall {
    Discovery,
    Read(Read),
    /// The creation of a SelfSubject review, by its resource.
    Review(String),
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Read {
    verb: Verb,
    group: String,
    resource: String,
    namespace: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
enum Verb {
    Get(String),
    List,
    Watch,
}

impl ApiCall {
    /// `None` for anything else. `query` is empty or begins with `?`.
    pub fn parse(request: &Request, path: &str, query: &str) -> Option<Self> {
        let path = decoded(path).filter(|_| !request.is_upgrade())?;
        let path = path.strip_prefix('/')?;
        let segments: Vec<&str> = path.strip_suffix('/').unwrap_or(path).split('/').collect();
        // A server on the way might normalize these, or decode once more.
        if segments.iter().any(|segment| matches!(*segment, "" | "." | "..") || segment.contains('%')) {
            return None;
        }
        let (group, rest) = match (request.method(), segments.as_slice()) {
            ("GET", ["version"] | ["api"] | ["api", _] | ["apis"] | ["apis", _] | ["apis", _, _] | ["openapi", ..]) => {
                return Some(Self::Discovery);
            }
            ("POST", ["apis", group, _, resource]) if is_self_review(group, resource) => {
                return Some(Self::Review((*resource).into()));
            }
            ("GET", ["api", _, rest @ ..]) => ("", rest),
            ("GET", ["apis", group, _, rest @ ..]) => (*group, rest),
            _ => return None,
        };
        let (namespace, rest) = match rest {
            // The API server reads these two as verbs, and the next two as subresources of the namespace.
            ["watch" | "proxy", ..] | ["namespaces", _, "status" | "finalize", ..] => return None,
            ["namespaces", namespace, rest @ ..] if !rest.is_empty() => (Some((*namespace).into()), rest),
            _ => (None, rest),
        };
        let (resource, verb) = match *rest {
            [resource] if query::is_set(query, "watch") => (resource, Verb::Watch),
            [resource] => (resource, Verb::List),
            [resource, name] => (resource, Verb::Get(name.into())),
            _ => return None,
        };
        Some(Self::Read(Read { verb, group: group.into(), resource: resource.into(), namespace }))
    }

    /// Whether the fleet API may send `inner` to `cluster`, for a caller who made this call.
    pub fn permits(&self, cluster: &ClusterName, inner: &Self) -> bool {
        match (self, inner) {
            (_, Self::Discovery) => true,
            (Self::Review(made), Self::Review(sent)) => made == sent,
            (Self::Read(made), Self::Read(sent)) => made.permits(cluster, sent),
            _ => false,
        }
    }
}

impl Read {
    fn permits(&self, cluster: &ClusterName, sent: &Self) -> bool {
        // An object's own name may have an `@` too.
        let is_named = |made: &str, sent: &str| made == sent || made.rsplit_once('@') == Some((sent, cluster.as_str()));
        let has_verb = match (&self.verb, &sent.verb) {
            (Verb::Get(made), Verb::Get(sent)) => is_named(made, sent),
            (Verb::List | Verb::Watch, Verb::List) | (Verb::Watch, Verb::Watch) => true,
            _ => false,
        };
        let has_namespace = match (&self.namespace, &sent.namespace) {
            (Some(made), Some(sent)) => is_named(made, sent),
            (made, sent) => made == sent,
        };
        has_verb && has_namespace && self.group == sent.group && self.resource == sent.resource
    }
}

/// The cluster of the last `<name>@<cluster>` in a path.
pub(super) fn named_cluster(path: &str) -> Option<ClusterName> {
    decoded(path)?.rsplit('/').find_map(|segment| segment.rsplit_once('@')?.1.parse().ok())
}

fn decoded(path: &str) -> Option<Cow<'_, str>> {
    let path = Some(path).filter(|path| path.len() <= MAX_PATH_BYTES && has_valid_escapes(path))?;
    percent_decode_str(path).decode_utf8().ok()
}

fn is_self_review(group: &str, resource: &str) -> bool {
    matches!(
        (group, resource),
        ("authentication.k8s.io", "selfsubjectreviews")
            | ("authorization.k8s.io", "selfsubjectaccessreviews" | "selfsubjectrulesreviews")
    )
}
