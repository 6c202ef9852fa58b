//! A get of one object: from the cluster after the `@`, or from the only cluster that has that name.

use std::sync::Arc;

use futures::StreamExt;
use http::{Response, StatusCode};

use super::{
    answer::{Item, Labeller, check_depth, single_item},
    failure::{Failure, printable},
    fan_out::Query,
    limits::OBJECT_BYTES,
    outcomes::Outcomes,
    request::{Read, Verb},
    response::{self, JSON, Status},
    table::{self, Columns},
};
use crate::clusters::{Body, Cluster};

const NAMED_IN_CONFLICT: usize = 10;

pub async fn serve(query: &Query, read: &Arc<Read>, targets: &[Cluster]) -> Result<Response<Body>, Status> {
    query.check_available(targets)?;
    let name = read.path.name.as_ref().map_or("", |name| &name.plain);
    let (mut outcomes, mut holders, mut found) = (Outcomes::default(), Vec::new(), None);
    let mut results = query.each(targets.len(), |index| fetch(query, read, &targets[index], name));
    while let Some((index, result)) = results.next().await {
        if let Some(Some(item)) = outcomes.record(&targets[index].name, result) {
            holders.push(index);
            found = Some((&targets[index].name, item));
        }
    }
    let (plural, name) = (&read.path.plural, printable(name, 253));
    if holders.len() > 1 {
        holders.sort_unstable();
        let mut names: Vec<_> =
            holders.iter().take(NAMED_IN_CONFLICT).map(|&index| format!("{name}@{}", targets[index].name)).collect();
        names.extend(
            (holders.len() > NAMED_IN_CONFLICT).then(|| format!("and {} more", holders.len() - NAMED_IN_CONFLICT)),
        );
        let message = format!("{} clusters have {plural} \"{name}\". Name one: {}", holders.len(), names.join(", "));
        return Err(Status::new(StatusCode::CONFLICT, message).with_warning(outcomes.warning()));
    }
    outcomes.check(query.on_failure)?;
    let Some((cluster, item)) = found else {
        let place = if let [only] = targets { only.name.as_str() } else { "any cluster that answered" };
        let message = format!("{plural} \"{name}\" not found in {place}");
        return Err(Status::new(StatusCode::NOT_FOUND, message).with_warning(outcomes.warning()));
    };

    let mut out = Vec::new();
    if let Some(cells) = &item.cells {
        let mut columns = Columns::default();
        columns.add(&cells.columns);
        table::open_single(&mut out, read, &item.object.version, Some(&columns));
        columns.write_row(&mut out, read, cluster, &item, item.object.json());
        out.extend_from_slice(b"]}");
    } else {
        out.extend_from_slice(item.object.json());
    }
    out.push(b'\n');
    Ok(response::ok(JSON, response::gathered(out, &query.quota.buffers)?, outcomes.warning()))
}

/// That a cluster has no such object is an answer too.
async fn fetch(query: &Query, read: &Arc<Read>, cluster: &Cluster, name: &str) -> Result<Option<Item>, Failure> {
    let (json, _memory) = match query.fetch(cluster, read.request(&cluster.name, Verb::Get, &[])?, OBJECT_BYTES).await {
        Err(Failure::NotFound(_)) => return Ok(None),
        result => result?,
    };
    check_depth(&json)?;
    let item = single_item(&Labeller { read: read.clone(), cluster: cluster.name.clone() }, &mut None, &json)?;
    if item.object.name() == name { Ok(Some(item)) } else { Err(Failure::Malformed("it is another object")) }
}
