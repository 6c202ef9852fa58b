//! Garbage collection: deletes the enrolment and join Secrets of deleted Spokes.

use std::sync::Arc;

use anyhow::Context as _;
use futures::{StreamExt, stream};
use spokegate_storage::hub_secret::HubSecret;
use spokegate_supervisor::{Backoff, changed};

use crate::context::{Context, Sources};

pub async fn run(ctx: Arc<Context>, mut sources: Sources) {
    let mut backoff = Backoff::for_api_server();
    loop {
        let orphans = sources.index.borrow_and_update().as_ref().map(|index| index.orphans.clone()).unwrap_or_default();
        let deletions: Vec<_> = orphans.values().map(|secret| delete_if_orphaned(&ctx, secret)).collect();
        let results: Vec<_> = stream::iter(deletions).buffer_unordered(8).collect().await;
        if let Some(error) = results.into_iter().find_map(Result::err) {
            ctx.record_error(&error);
            backoff.wait().await;
        } else {
            backoff.reset();
            changed(&mut sources.index).await;
        }
    }
}

async fn delete_if_orphaned(ctx: &Context, secret: &HubSecret) -> anyhow::Result<()> {
    let Some(cluster) = secret.cluster() else { return Ok(()) };
    // Read from the API server: the Spoke cache may lag the Secret cache, and an enrolment cannot be recreated.
    let spoke = ctx.limited(ctx.spokes.get_metadata_opt(cluster)).await.context("cannot read a Spoke")?;
    if secret.is_orphaned(spoke.and_then(|spoke| spoke.metadata.uid).as_deref()) {
        ctx.delete_secret(secret).await?;
    }
    Ok(())
}
