//! Which Spokes a request selects. The filter decides what the caller may see and reach, and the sidecar lists them.

use std::{collections::BTreeSet, fmt, time::Duration};

use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use bytes::Bytes;
use futures::{StreamExt, TryStreamExt, stream};
use http::{Request, StatusCode};
use http_body_util::BodyExt;
use spokegate_api::fleet_api::{ListedSpoke, SpokeList};
use spokegate_types::{
    fleet_url::{self, INNER_GATE, INNER_SPOKES},
    names::ClusterName,
    status_reason::MESSAGE_PREFIX,
};
use tokio::time::{sleep, timeout};

use crate::{clusters::GatewayError, inner_client::InnerClient, label_selector::LabelSelector, reply::error};

/// Each may be a SubjectAccessReview. This many keep the filter's rate limit busy at a round trip of 100 ms.
const CONCURRENT_GATE_CHECKS: usize = 128;
/// That rate limit counts by the second.
const RATE_LIMIT_DELAY: Duration = Duration::from_millis(100);
const DEADLINE: Duration = Duration::from_secs(20);

pub enum Selection {
    All,
    Set(String),
    Only(BTreeSet<ClusterName>),
    Labels(LabelSelector),
}

impl Selection {
    pub fn new(selection: fleet_url::Selection) -> Result<Self, GatewayError> {
        match selection {
            fleet_url::Selection::All => Ok(Self::All),
            fleet_url::Selection::Set(set) => Ok(Self::Set(set.into())),
            fleet_url::Selection::Only(names) => Ok(Self::Only(names)),
            fleet_url::Selection::Labels(encoded) => {
                let bytes = BASE64_URL_SAFE_NO_PAD.decode(encoded.trim_end_matches('=')).ok();
                let text = bytes.and_then(|bytes| String::from_utf8(bytes).ok());
                let malformed = || error(StatusCode::BAD_REQUEST, "the selector after /labels/ is not in base64url");
                Self::by_labels(&text.ok_or_else(malformed)?)
            }
        }
    }

    pub fn by_labels(selector: &str) -> Result<Self, GatewayError> {
        let refusal = |cause| error(StatusCode::BAD_REQUEST, format!("cannot read the selector of clusters: {cause}"));
        selector.parse().map(Self::Labels).map_err(refusal)
    }

    fn needs_labels(&self) -> bool {
        matches!(self, Self::Set(_) | Self::Labels(_))
    }

    fn matches(&self, spoke: &ListedSpoke) -> bool {
        match self {
            Self::All => true,
            // As in OCM, and for resolvers.
            Self::Set(set) => set == "global" || spoke.sets.contains(set),
            Self::Only(names) => names.contains(&spoke.summary.name),
            Self::Labels(selector) => spoke.summary.labels.as_ref().is_some_and(|labels| selector.matches(labels)),
        }
    }
}

/// As in a URL.
impl fmt::Display for Selection {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::All => f.write_str("all"),
            Self::Set(set) => write!(f, "set/{set}"),
            Self::Only(names) => write!(f, "only/{}", Vec::from_iter(names.iter().map(ClusterName::as_str)).join(",")),
            Self::Labels(selector) => write!(f, "labels/{}", BASE64_URL_SAFE_NO_PAD.encode(selector.as_str())),
        }
    }
}

#[derive(PartialEq)]
pub enum Labels {
    Wanted,
    /// Only if the selection is by labels.
    IfNeeded,
}

pub struct Selected {
    /// Those that the gate lets the caller reach, sorted by name.
    pub spokes: Vec<ListedSpoke>,
    /// The names of `/only/` that the gate lets the caller reach, and that no Spoke has.
    pub unregistered: Vec<ClusterName>,
    /// The names of `/only/` that it does not, whether a Spoke has them or not.
    pub forbidden: Vec<ClusterName>,
    /// Whether the caller may see the causes of outages.
    pub details: bool,
}

pub async fn select(client: &InnerClient, selection: &Selection, labels: Labels) -> Result<Selected, GatewayError> {
    timeout(DEADLINE, select_now(client, selection, labels)).await.unwrap_or_else(|_| {
        let hint = "Try again, select fewer, or ask for the verb \"connect\" on all spokes.spokegate.io";
        let cause = format!("the hub's gate could not review every cluster within {} s", DEADLINE.as_secs());
        Err(error(StatusCode::GATEWAY_TIMEOUT, format!("{cause}. {hint}")))
    })
}

async fn select_now(client: &InnerClient, selection: &Selection, labels: Labels) -> Result<Selected, GatewayError> {
    let with_labels = labels == Labels::Wanted || selection.needs_labels();
    let list = ask(client, &format!("{INNER_SPOKES}?labels={with_labels}")).await?;
    let SpokeList { view, mut spokes } = serde_json::from_slice(&list).map_err(|_| no_list())?;
    // Otherwise the answer would tell which clusters have a label.
    if selection.needs_labels() && !view.details {
        let cause = "selecting clusters by label or by set needs the verb \"list\" on spokes.spokegate.io";
        return Err(error(StatusCode::FORBIDDEN, format!("{cause}. Ask a hub admin for it, or name the clusters")));
    }
    spokes.retain(|spoke| selection.matches(spoke));
    let named = if let Selection::Only(names) = selection { names } else { &BTreeSet::new() };
    let listed: BTreeSet<ClusterName> = spokes.iter().map(|spoke| spoke.summary.name.clone()).collect();
    let refused = if view.reaches_all { BTreeSet::new() } else { refused(client, INNER_GATE, &listed | named).await? };
    spokes.retain(|spoke| !refused.contains(&spoke.summary.name));
    Ok(Selected {
        spokes,
        unregistered: named.difference(&listed).filter(|name| !refused.contains(*name)).cloned().collect(),
        forbidden: named.intersection(&refused).cloned().collect(),
        details: view.details,
    })
}

/// Of every Spoke, whatever the gate says.
pub async fn names(client: &InnerClient) -> Result<BTreeSet<ClusterName>, GatewayError> {
    let list: SpokeList = serde_json::from_slice(&ask(client, INNER_SPOKES).await?).map_err(|_| no_list())?;
    Ok(list.spokes.into_iter().map(|spoke| spoke.summary.name).collect())
}

/// Those for which the filter answers `question` with a 403. If one review fails, none of the answers is used.
pub async fn refused(
    client: &InnerClient,
    question: &str,
    names: BTreeSet<ClusterName>,
) -> Result<BTreeSet<ClusterName>, GatewayError> {
    let check = |name: ClusterName| async move {
        match ask(client, &format!("{question}{name}")).await {
            Ok(_) => Ok(None),
            Err(refusal) if refusal.code == StatusCode::FORBIDDEN => Ok(Some(name)),
            Err(failure) => Err(failure),
        }
    };
    let checks = stream::iter(names).map(check).buffer_unordered(CONCURRENT_GATE_CHECKS);
    Ok(checks.try_collect::<Vec<_>>().await?.into_iter().flatten().collect())
}

/// The body of a 200 from the filter or the sidecar. It waits while the reviews are rate limited.
pub async fn ask(client: &InnerClient, url: &str) -> Result<Bytes, GatewayError> {
    loop {
        let request = Request::get(url).body(Bytes::new()).map_err(|_| no_list())?;
        let (head, body) = client.send(request).await.map_err(|_| no_list())?.into_parts();
        let body = body.collect().await.map_err(|_| no_list())?.to_bytes();
        match head.status {
            StatusCode::OK => return Ok(body),
            StatusCode::TOO_MANY_REQUESTS => sleep(RATE_LIMIT_DELAY).await,
            code => {
                let status: serde_json::Value = serde_json::from_slice(&body).unwrap_or_default();
                let message = status["message"].as_str().and_then(|message| message.strip_prefix(MESSAGE_PREFIX));
                // Envoy's own reply for an upstream that fails is about a cluster, and names none here.
                let message = message.filter(|message| !message.starts_with("cluster \""));
                return Err(message.map_or_else(no_list, |message| error(code, message)));
            }
        }
    }
}

fn no_list() -> GatewayError {
    error(StatusCode::SERVICE_UNAVAILABLE, "this replica of the gateway cannot list its clusters; try again")
}
