//! Serves the list of Spokes to the fleet API, through Envoy's inner listener. Nothing is kept: each answer is read
//! from the fleet index.

use std::{io, path::Path};

use kube::ResourceExt;
use spokegate_api::{
    fleet_api::{ClusterSummary, ListedSpoke, OFFLINE, SpokeList, SpokeView},
    spoke::READY,
};
use spokegate_supervisor::{DeltaMap, listen::listen_unix, spawn};
use spokegate_tunnel::Reachability;
use spokegate_types::{config::Outage, names::ClusterName};
use tokio::sync::watch;
use warp::{Filter, Reply, filters::BoxedFilter, http::StatusCode, reply};

use super::{entry::SpokeEntry, index::IndexReceiver};

/// `streams` shares the socket.
pub fn serve(
    socket: &Path,
    index: IndexReceiver,
    reachability: watch::Receiver<DeltaMap<ClusterName, Reachability>>,
    streams: BoxedFilter<(reply::Response,)>,
) -> io::Result<()> {
    let list = move |view: SpokeView| {
        let spokes = {
            let (index, reachability) = (index.borrow(), reachability.borrow());
            let Some(index) = &*index else { return StatusCode::SERVICE_UNAVAILABLE.into_response() };
            let outage = |name| reachability.get(name).and_then(|it| it.outage.as_ref());
            index.entries.values().map(|entry| describe(entry, outage(&entry.name), view)).collect()
        };
        reply::json(&SpokeList { view, spokes }).into_response()
    };
    let route = warp::get().and(warp::path!("_fleet" / "spokes")).and(warp::query()).map(list);
    spawn("Spoke list", warp::serve(route.or(streams)).incoming(listen_unix(socket)?).run());
    Ok(())
}

fn describe(entry: &SpokeEntry, outage: Option<&Outage>, view: SpokeView) -> ListedSpoke {
    let refusal = refusal(entry, outage);
    let reason = match (&refusal, outage, entry.spoke.condition(READY)) {
        (Some((_, reason)), ..) => Some(reason.clone()),
        (None, Some(outage), _) => Some(outage.cause().into()),
        (None, None, Some(condition)) if condition.status == "True" => None,
        (None, None, Some(condition)) => Some(condition.reason.clone()),
        (None, None, None) => Some("its Spoke has no status yet".into()),
    };
    let has_labels = view.labels && view.details;
    let summary = ClusterSummary {
        name: entry.name.clone(),
        ready: reason.is_none(),
        labels: has_labels.then(|| entry.spoke.labels().clone()),
        kubernetes_version: entry.spoke.status.as_ref().and_then(|status| status.kubernetes_version.clone()),
        reason: reason.filter(|_| view.details),
    };
    ListedSpoke {
        summary,
        sets: if has_labels { entry.cluster_sets.clone() } else { Vec::new() },
        unavailable: refusal.map(|(word, _)| if view.details { word } else { OFFLINE }.into()),
    }
}

/// Why the filter answers a request to this cluster with a 503: in short, and in full.
fn refusal(entry: &SpokeEntry, outage: Option<&Outage>) -> Option<(&'static str, String)> {
    if entry.spoke.spec.suspended {
        return Some(("suspended", "its Spoke is suspended".into()));
    }
    if let Some(why) = entry.unavailable() {
        return Some(("unavailable", why));
    }
    if entry.enrolment().is_none() {
        return Some(("not joined", "it has not joined yet".into()));
    }
    if let Some(Outage::Offline(cause)) = outage { Some((OFFLINE, cause.clone())) } else { None }
}
