//! Answers the POSTs. Each decision is made on what was just read from the API server, and again after a conflict.

use std::time::SystemTime;

use spokegate_api::access::NewRequest;
use spokegate_types::access::AccessCaller;

use crate::{
    context::Context,
    error::ApiError,
    events,
    limits::{CallPermit, to_evict},
    rbac::is_allowed,
    state::{Action, Attempt, act, is_party, open},
    store::{Request, Written},
};

/// Each conflict is another caller's success.
const MAX_ATTEMPTS: usize = 10;

pub async fn create(
    ctx: &Context,
    caller: &AccessCaller,
    permit: &CallPermit,
    asked: &NewRequest,
) -> Result<Request, ApiError> {
    let creating = permit.lock_creation().await;
    let policy = ctx.policies.fresh(&asked.policy).await?;
    let selected = ctx.clusters_of(policy.as_ref())?;
    let (spec, status) = open(asked, caller, policy.as_ref(), &selected, SystemTime::now())?;

    let stored = ctx.requests.fresh_of(&caller.username).await?;
    let stored = stored.iter().map(|request| (&request.metadata, &request.status)).collect();
    for oldest in to_evict(stored, status.clusters.len(), SystemTime::now()).ok_or(ApiError::Quota)? {
        ctx.requests.delete(oldest).await?;
    }
    let request = ctx.requests.create(spec, status).await?;
    drop(creating);
    events::record(&ctx.pod, None, &request);
    ctx.requests.wait_until_cached(&request).await;
    Ok(request)
}

pub async fn change(
    ctx: &Context,
    caller: &AccessCaller,
    name: &str,
    action: Action,
    message: &str,
) -> Result<Request, ApiError> {
    for _ in 0..MAX_ATTEMPTS {
        let read = ctx.requests.fresh(name).await?;
        let policy = ctx.policies.fresh(&read.spec.policy).await?;
        let (policy, selected) = (policy.as_ref(), &ctx.clusters_of(policy.as_ref())?);
        let may_delete = action == Action::Revoke
            && !is_party(&read.status, policy, caller)
            && is_allowed(&ctx.pod.client, caller, "delete", Some(name)).await?;
        let status = {
            let (is_locked, now) = (&*ctx.is_locked, SystemTime::now());
            let attempt = Attempt { action, message, caller, may_delete, policy, selected, is_locked, now };
            act(&read.spec, &read.status, &attempt)?
        };
        if let Written::Done = ctx.requests.write_status(&read, &status).await? {
            let request = Request { status, ..read.clone() };
            events::record(&ctx.pod, Some(&read.status), &request);
            ctx.requests.wait_until_cached(&request).await;
            return Ok(request);
        }
    }
    Err(ApiError::Contended)
}
