//! Names of the form `<name>@<cluster>`.

use std::fmt;

use http::StatusCode;
use spokegate_types::names::ClusterName;

use crate::{clusters::Cluster, query::response::Status};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Name {
    /// As the cluster knows it.
    pub plain: String,
    pub cluster: Option<ClusterName>,
}

impl Name {
    /// Some names have an `@` of their own. The last one counts, if what follows could name a cluster.
    pub fn parse(text: &str) -> Self {
        match text.rsplit_once('@').map(|(plain, cluster)| (plain, cluster.parse())) {
            Some((plain, Ok(cluster))) if !plain.is_empty() => Self { plain: plain.into(), cluster: Some(cluster) },
            _ => Self { plain: text.into(), cluster: None },
        }
    }
}

impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.plain)?;
        self.cluster.iter().try_for_each(|cluster| write!(f, "@{cluster}"))
    }
}

/// The one cluster that the names of a request have after their `@`, or else all that are selected.
pub fn narrow<'a>(
    selected: &[Cluster],
    mut named: impl Iterator<Item = &'a ClusterName>,
) -> Result<Vec<Cluster>, Status> {
    let Some(name) = named.next() else { return Ok(selected.into()) };
    if let Some(other) = named.find(|other| *other != name) {
        return Err(Status::bad_request(format!("the request names both @{name} and @{other}")));
    }
    let cluster = selected.iter().find(|cluster| cluster.name == *name).ok_or_else(|| {
        let message = format!(
            "\"{name}\" is not among the clusters that this URL selects and you may reach. If \"@{name}\" is part of \
             the object's own name, add @<cluster> after it"
        );
        Status::new(StatusCode::NOT_FOUND, message)
    })?;
    Ok(vec![cluster.clone()])
}
