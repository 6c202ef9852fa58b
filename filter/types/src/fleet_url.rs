//! The URLs under `/_fleet/`. The filter and the fleet API read them with this one parser, which decodes nothing.

use std::collections::BTreeSet;

use crate::{
    audit_url::AuditUrl,
    names::{ClusterName, NameError},
};

/// No cluster's name begins with `_`.
const PREFIX: &str = "/_fleet";
/// The names are part of the request's ticket.
pub const MAX_NAMED_CLUSTERS: usize = 1_000;

/// The hub sidecar answers what is below it, but for [`ACCESS_CHECK`], which the filter does.
pub const ACCESS: &str = "/_fleet/access/";
pub const ACCESS_CHECK: &str = "/_fleet/access/check";

/// On the inner listener: the Spokes, with their labels if the query has `labels=true` and the caller may see them.
pub const INNER_SPOKES: &str = "/_fleet/spokes";
/// On the inner listener, followed by a cluster's name: a 200 if the gate lets the caller reach it.
pub const INNER_GATE: &str = "/_fleet/gate/";

#[derive(Debug, PartialEq, Eq)]
pub enum FleetUrl<'a> {
    Login,
    Clusters,
    Audit(AuditUrl<'a>),
    Query(QueryUrl<'a>),
}

#[derive(Debug, PartialEq, Eq)]
pub struct QueryUrl<'a> {
    /// A cluster that fails is a warning, and not an error.
    pub partial: bool,
    pub selection: Selection<'a>,
    /// The path of the Kubernetes API, without the query.
    pub api_path: &'a str,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Selection<'a> {
    All,
    Set(&'a str),
    Only(BTreeSet<ClusterName>),
    /// A label selector, in base64url.
    Labels(&'a str),
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum FleetUrlError {
    #[error(
        "this is no URL of the fleet API. Use /_fleet/login, /_fleet/clusters, /_fleet/streams, /_fleet/audit, \
         /_fleet/recordings[/<id>], or /_fleet/[partial/]<clusters>/<API path>, where <clusters> is all, set/<set>, \
         only/<a,b> or labels/<base64url of a selector>"
    )]
    Unknown,
    #[error("the name after /set/ must be 1 to 63 letters, digits, hyphens, underscores and dots")]
    Set,
    #[error("/only/ takes cluster names that are separated by commas, and {0}")]
    Name(NameError),
    #[error("/only/ takes at most {MAX_NAMED_CLUSTERS} names; select more by /set/ or /labels/")]
    TooManyNames,
    #[error("the selector after /labels/ must be in base64url, and not empty")]
    Labels,
}

/// Whether the fleet API answers this path and query, on whatever host.
pub fn is_fleet_url(url: &[u8]) -> bool {
    url.strip_prefix(PREFIX.as_bytes()).is_some_and(|rest| matches!(rest.first(), None | Some(b'/' | b'?')))
}

impl<'a> FleetUrl<'a> {
    /// `path` has no query.
    pub fn parse(path: &'a str) -> Result<Self, FleetUrlError> {
        let path = path.strip_prefix(PREFIX).filter(|rest| rest.starts_with('/')).ok_or(FleetUrlError::Unknown)?;
        if let Some(url) = AuditUrl::parse(path) {
            return Ok(Self::Audit(url));
        }
        let (partial, (kind, rest)) = match first_segment(path) {
            ("login", "") => return Ok(Self::Login),
            ("clusters", "") => return Ok(Self::Clusters),
            ("partial", rest) => (true, first_segment(rest)),
            other => (false, other),
        };
        let (argument, after_argument) = first_segment(rest);
        let is_made_of = |others: &[u8]| {
            !argument.is_empty() && argument.bytes().all(|b| b.is_ascii_alphanumeric() || others.contains(&b))
        };
        let (selection, api_path) = match kind {
            "all" => (Selection::All, rest),
            "set" if argument.len() <= 63 && is_made_of(b"-_.") => (Selection::Set(argument), after_argument),
            "set" => return Err(FleetUrlError::Set),
            "only" => (Selection::Only(names(argument)?), after_argument),
            "labels" if is_made_of(b"-_=") => (Selection::Labels(argument), after_argument),
            "labels" => return Err(FleetUrlError::Labels),
            _ => return Err(FleetUrlError::Unknown),
        };
        Ok(Self::Query(QueryUrl { partial, selection, api_path: if api_path.is_empty() { "/" } else { api_path } }))
    }
}

/// `/a/b` gives `a` and `/b`.
fn first_segment(path: &str) -> (&str, &str) {
    let path = path.strip_prefix('/').unwrap_or(path);
    path.split_at(path.find('/').unwrap_or(path.len()))
}

fn names(list: &str) -> Result<BTreeSet<ClusterName>, FleetUrlError> {
    if list.split(',').count() > MAX_NAMED_CLUSTERS {
        return Err(FleetUrlError::TooManyNames);
    }
    list.split(',').map(|name| name.parse().map_err(FleetUrlError::Name)).collect()
}
