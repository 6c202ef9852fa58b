//! `access request --wait`: waits for the decision, and then until the clusters see the policy's group.

use std::{
    collections::BTreeMap,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, bail, ensure};
use futures::future::join_all;
use http::{Request, header};
use serde_json::{Value, json};
use spokegate_api::access::{RequestState, RequestView};
use spokegate_types::{access::group, names::ClusterName};
use tokio::time::{sleep, timeout};

use super::output;
use crate::{
    client::{ApiError, FetchError, REQUEST_TIMEOUT, fetch, status_code},
    fleet_api::FleetApi,
    gateway::Gateway,
    hub::Hub,
    terminal::{progress, sanitize},
};

/// Fits a list of 10,000 requests.
pub const MAX_ANSWER_BYTES: usize = 32 << 20;
const POLL_INTERVAL: Duration = Duration::from_secs(1);
/// A pending request outlasts a restart of the gateway, or of the hub's API server.
const MAX_OUTAGE: Duration = Duration::from_secs(120);

const PROBE_INTERVAL: Duration = Duration::from_millis(300);
/// The grant reaches the gateway for all of its clusters at once, so a sample is enough.
const MAX_PROBED_CLUSTERS: usize = 20;
/// Until the access works on one cluster.
const PROBE_DEADLINE: Duration = Duration::from_secs(20);
/// From then, for the others. One that is offline, or whose owner does not allow the role, must not hold the user up.
const PROBE_GRACE: Duration = Duration::from_secs(5);

pub async fn fetch_request(api: &FleetApi, name: &str) -> Result<RequestView> {
    api.get(&format!("access/requests/{name}"), MAX_ANSWER_BYTES).await
}

pub async fn until_decided(api: &FleetApi, mut request: RequestView) -> Result<RequestView> {
    let (name, mut shown, mut answered) = (request.name.clone(), String::new(), Instant::now());
    while request.state == RequestState::Pending {
        if shown != output::outcome(&request) {
            shown = output::outcome(&request);
            eprint!("{shown}");
        }
        sleep(POLL_INTERVAL).await;
        match fetch_request(api, &name).await {
            Ok(current) => (request, answered) = (current, Instant::now()),
            Err(error) if is_transient(&error) && answered.elapsed() < MAX_OUTAGE => {}
            Err(error) => return Err(error.context(format!("cannot follow {name}, which may still be approved"))),
        }
    }
    Ok(request)
}

fn is_transient(error: &anyhow::Error) -> bool {
    error.is::<FetchError>() || status_code(error).is_some_and(|code| code == 429 || code >= 500)
}

/// Fails unless the access works on some cluster, and warns of each probed one where it does not.
pub async fn until_in_force(gateway: &Gateway, hub: &Hub, request: &RequestView) -> Result<()> {
    let names = request.clusters.iter().filter_map(|name| name.parse::<ClusterName>().ok());
    let (clusters, group): (Vec<_>, _) = (names.take(MAX_PROBED_CLUSTERS).collect(), group(&request.policy));
    let rounds = async {
        let (started, mut first_success) = (Instant::now(), None::<Instant>);
        loop {
            let results = join_all(clusters.iter().map(|cluster| probe(gateway, hub, cluster, &group))).await;
            let failures: BTreeMap<_, _> =
                clusters.iter().zip(results).filter_map(|(cluster, result)| Some((cluster, result.err()?))).collect();
            // A second round gives the gateway's other workers and replicas the time to follow.
            let is_done = match first_success {
                Some(since) => failures.is_empty() || since.elapsed() >= PROBE_GRACE,
                None if failures.len() < clusters.len() => first_success.replace(Instant::now()).is_some(),
                None => started.elapsed() >= PROBE_DEADLINE,
            };
            if is_done {
                return failures;
            }
            sleep(PROBE_INTERVAL).await;
        }
    };
    let failures = progress("Waiting for the access to work", rounds).await;
    for (cluster, error) in &failures {
        eprintln!("{}", sanitize(&format!("warning: it does not work on {cluster}: {error:#}")));
    }
    ensure!(failures.len() < clusters.len(), "{} is approved, but gives no access yet", request.name);
    Ok(())
}

/// Asks the cluster's own API server who the caller is. Its agent may have put a prefix before the group.
async fn probe(gateway: &Gateway, hub: &Hub, cluster: &ClusterName, group: &str) -> Result<()> {
    let server = gateway.server_for(cluster);
    let review = json!({"apiVersion": "authentication.k8s.io/v1", "kind": "SelfSubjectReview"});
    let call = Request::post(format!("{server}/apis/authentication.k8s.io/v1/selfsubjectreviews"));
    let call = call.header(header::CONTENT_TYPE, "application/json").body(review.to_string().into_bytes())?;
    let transport = gateway.transport(hub, &server)?;
    let response = timeout(REQUEST_TIMEOUT, fetch(&transport, call, 1 << 20)).await.context("it does not answer")??;
    let answer: Value = serde_json::from_slice(response.body()).unwrap_or_default();
    if !response.status().is_success() {
        let ApiError { code, message, .. } =
            ApiError::new(response.status().as_u16(), answer["message"].as_str().unwrap_or_default());
        bail!("{message} ({code})");
    }
    let mut groups = answer["status"]["userInfo"]["groups"].as_array().into_iter().flatten().filter_map(Value::as_str);
    ensure!(
        groups.any(|name| name.ends_with(group)),
        "you do not have the group there; `spokegate access check` says why"
    );
    Ok(())
}
