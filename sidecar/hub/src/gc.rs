//! Deletes the enrolments and join bundles of Spokes that are gone.

use std::sync::Arc;

use anyhow::Context;
use futures::{StreamExt, stream};
use spokegate_storage::hub_secret::HubSecret;
use spokegate_supervisor::{backoff::Backoff, channel::changed};

use crate::context::{Desk, Sources};

pub async fn run(desk: Arc<Desk>, mut sources: Sources) {
    let mut backoff = Backoff::for_api_server();
    loop {
        let orphans = sources.roster.borrow_and_update().as_ref().map(|roster| roster.orphans.clone());
        let sweeps: Vec<_> = orphans.iter().flatten().map(|record| sweep(&desk, record)).collect();
        let outcomes: Vec<_> = stream::iter(sweeps).buffer_unordered(8).collect().await;
        if let Some(error) = outcomes.into_iter().find_map(Result::err) {
            desk.failed(&error);
            backoff.wait().await;
        } else {
            backoff.reset();
            changed(&mut sources.roster).await;
        }
    }
}

async fn sweep(desk: &Desk, record: &HubSecret) -> anyhow::Result<()> {
    let Some(cluster) = record.cluster() else { return Ok(()) };
    // The watch of Spokes may be behind that of Secrets, and an enrolment cannot be made again.
    let spoke = desk.call(desk.spokes.get_metadata_opt(cluster)).await.context("cannot read a Spoke")?;
    if record.is_orphaned(spoke.and_then(|spoke| spoke.metadata.uid).as_deref()) {
        desk.delete(record).await?;
    }
    Ok(())
}
