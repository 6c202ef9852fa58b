//! The clusters whose records, recordings or streams a caller may read. The filter decides, by hub RBAC and the Locks.

use std::{collections::BTreeSet, time::Duration};

use http::StatusCode;
use spokegate_types::{audit_url::INNER_RIGHT, names::ClusterName};
use tokio::time::timeout;

use crate::{clusters::GatewayError, inner_client::InnerClient, reply::error, spokes};

const DEADLINE: Duration = Duration::from_secs(20);
/// Anyone can ask, and each is a review that shares the rate limit of the fleet queries.
const MAX_REVIEWED_SPOKES: usize = 500;

pub enum Scope {
    /// Every cluster, and what has none.
    Everything,
    Clusters(BTreeSet<ClusterName>),
}

impl Scope {
    /// All of `named`, or a refusal. With none named, as much as the caller may read.
    ///
    /// A review tells of one name, and does not list them. So a cluster that has no Spoke any more must be named.
    pub async fn resolve(client: &InnerClient, named: &BTreeSet<ClusterName>) -> Result<Self, GatewayError> {
        if !named.is_empty() {
            for name in named {
                check(client, name.as_str()).await?;
            }
            return Ok(Self::Clusters(named.clone()));
        }
        let Some(refusal) = refusal(client, "").await? else { return Ok(Self::Everything) };
        let names = in_time(spokes::names(client)).await?;
        if names.len() > MAX_REVIEWED_SPOKES {
            let hint = "If you have the right for some clusters, name them with --cluster";
            return Err(error(refusal.code, format!("{}. {hint}", refusal.message)));
        }
        let names = allowed(client, names).await?;
        if names.is_empty() { Err(refusal) } else { Ok(Self::Clusters(names)) }
    }

    /// A review that fails ends nothing, as for any open stream.
    pub async fn is_revoked(&self, client: &InnerClient) -> bool {
        match self {
            Self::Everything => refusal(client, "").await.is_ok_and(|refusal| refusal.is_some()),
            Self::Clusters(names) => allowed(client, names.clone()).await.is_ok_and(|allowed| allowed != *names),
        }
    }
}

/// An empty `cluster` stands for everything.
async fn check(client: &InnerClient, cluster: &str) -> Result<(), GatewayError> {
    in_time(spokes::ask(client, &format!("{INNER_RIGHT}{cluster}"))).await.map(drop)
}

/// The 403, if the caller may not read this cluster's data. An empty `cluster` stands for everything.
pub async fn refusal(client: &InnerClient, cluster: &str) -> Result<Option<GatewayError>, GatewayError> {
    match check(client, cluster).await {
        Err(refusal) if refusal.code == StatusCode::FORBIDDEN => Ok(Some(refusal)),
        outcome => outcome.map(|()| None),
    }
}

pub async fn allowed(
    client: &InnerClient,
    names: BTreeSet<ClusterName>,
) -> Result<BTreeSet<ClusterName>, GatewayError> {
    Ok(&names - &in_time(spokes::refused(client, INNER_RIGHT, names.clone())).await?)
}

async fn in_time<T>(reviews: impl Future<Output = Result<T, GatewayError>>) -> Result<T, GatewayError> {
    timeout(DEADLINE, reviews).await.unwrap_or_else(|_| {
        let cause = format!("the hub could not review your rights within {} s", DEADLINE.as_secs());
        Err(error(StatusCode::GATEWAY_TIMEOUT, format!("{cause}. Try again, or name clusters with --cluster")))
    })
}
