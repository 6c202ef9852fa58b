//! Takes the workers' reports, answers other replicas, and gives the fleet API the streams of all.

use std::{
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::Instant,
};

use spokegate_api::streams::{StreamList, StreamSelector};
use spokegate_tunnel::HubTransport;
use warp::{
    Filter, Reply,
    filters::BoxedFilter,
    reply::{Response, json},
};

use super::table::StreamTable;

type SharedTable = Arc<Mutex<StreamTable>>;

fn lock(table: &SharedTable) -> MutexGuard<'_, StreamTable> {
    table.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Only the filter's callouts can report: it lets the fleet API send only paths under `/_fleet/` here.
pub fn routes(replica: &str, tunnel: &HubTransport) -> BoxedFilter<(Response,)> {
    let table = Arc::new(Mutex::new(StreamTable::new(replica.into(), Instant::now())));
    let (for_peers, for_reports, tunnel) = (table.clone(), table.clone(), tunnel.clone());
    tunnel.answer_peers(move |question| {
        let list = serde_json::from_slice(question).map(|selector| lock(&for_peers).list(&selector, Instant::now()));
        list.and_then(|list| serde_json::to_vec(&list)).unwrap_or_default()
    });
    let report = warp::post().and(warp::path!("streams")).and(warp::body::json());
    let report = report.map(move |report| json(&lock(&for_reports).apply(report, Instant::now())).into_response());
    let list = warp::get().and(warp::path!("_fleet" / "streams")).and(warp::query());
    let list = list.then(move |selector| list_all(table.clone(), tunnel.clone(), selector));
    report.or(list).unify().boxed()
}

async fn list_all(table: SharedTable, tunnel: HubTransport, selector: StreamSelector) -> Response {
    let answers = tunnel.ask_peers(serde_json::to_vec(&selector).unwrap_or_default()).await;
    let mut list = lock(&table).list(&selector, Instant::now());
    for (address, answer) in answers {
        match answer.and_then(|json| Ok(serde_json::from_slice::<StreamList>(&json)?)) {
            Ok(theirs) => {
                list.streams.extend(theirs.streams);
                list.incomplete.extend(theirs.incomplete);
            }
            Err(error) => list.incomplete.push(format!("the replica at {address} could not be asked: {error}")),
        }
    }
    list.streams.sort_by(|a, b| a.time.cmp(&b.time));
    json(&list).into_response()
}
