//! The leader marks the requests that have ended, and deletes old ones. The filter waits for neither: it checks the
//! clock and the policy on every request.

use std::{
    sync::Arc,
    time::{Duration, SystemTime},
};

use futures::{StreamExt, stream};
use spokegate_supervisor::{Backoff, changed, sleep_until_earliest};

use crate::{
    context::Context,
    error::ApiError,
    events,
    state::{expire, settle},
    store::{Request, Stored, Written},
};

/// From a request's end, or from the creation of an object that the gateway did not make.
const RETENTION: Duration = Duration::from_secs(7 * 86_400);
const CONCURRENT_WRITES: usize = 8;

pub async fn run(ctx: Arc<Context>) {
    let (mut requests, mut policies) = (ctx.requests.cache.clone(), ctx.policies.cache.clone());
    let mut backoff = Backoff::for_api_server();
    loop {
        let (now, mut due, mut deadlines) = (SystemTime::now(), Vec::new(), Vec::new());
        if let (Some(requests), Some(policies)) =
            (requests.borrow_and_update().synced(), policies.borrow_and_update().synced())
        {
            for stored in requests.values() {
                let is_unsettled = stored.own().is_some_and(|request| {
                    let policy = policies.get(&request.spec.policy).map(|observed| &observed.policy);
                    settle(&request.status, policy, now).is_some()
                });
                let deadline = deadline(stored);
                if is_unsettled || deadline.is_some_and(|deadline| deadline <= now) {
                    due.push(reconcile(&ctx, stored.clone()));
                }
                deadlines.push(deadline);
            }
        }
        let results: Vec<_> = stream::iter(due).buffer_unordered(CONCURRENT_WRITES).collect().await;
        if let Some(error) = results.into_iter().find_map(Result::err) {
            tracing::warn!(%error, "cannot update an AccessRequest");
            backoff.wait().await;
            continue;
        }
        backoff.reset();
        tokio::select! {
            () = changed(&mut requests) => {}
            () = changed(&mut policies) => {}
            () = sleep_until_earliest(now, deadlines) => {}
        }
    }
}

/// When it expires, or else when it is pruned.
fn deadline(stored: &Stored) -> Option<SystemTime> {
    match stored {
        Stored::Own(request) if request.status.state.has_ended() => Some(request.until() + RETENTION),
        Stored::Own(request) => Some(request.until()),
        Stored::Foreign(metadata) if metadata.deletion_timestamp.is_some() => None,
        Stored::Foreign(metadata) => Some(SystemTime::from(metadata.creation_timestamp.as_ref()?.0) + RETENTION),
    }
}

/// After a conflict, the watch brings the newer version.
async fn reconcile(ctx: &Context, stored: Arc<Stored>) -> Result<(), ApiError> {
    let Some(read) = stored.own().filter(|request| !request.status.state.has_ended()) else {
        return Ok(ctx.requests.delete(stored.metadata()).await.map(drop)?);
    };
    let status = match expire(&read.status, SystemTime::now()) {
        Some(expired) => Some(expired),
        // The cache may not have a new request's policy yet.
        None => {
            let policy = ctx.policies.fresh(&read.spec.policy).await?;
            settle(&read.status, policy.as_ref(), SystemTime::now())
        }
    };
    if let Some(status) = status
        && let Written::Done = ctx.requests.write_status(read, &status).await?
    {
        events::record(&ctx.pod, Some(&read.status), &Request { status, ..read.clone() });
    }
    Ok(())
}
