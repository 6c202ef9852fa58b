//! Answers the GETs: a caller's policies and requests.

use std::{cmp::Reverse, time::SystemTime};

use spokegate_api::access::{PolicyList, PolicyView, RequestList, RequestView, Subjects, TermsView, format_duration};
use spokegate_types::access::AccessCaller;

use crate::{
    context::Context,
    error::ApiError,
    rbac::is_allowed,
    state::{Policy, Refusal, Terms, expire, is_party},
    store::Request,
};

/// A policy may select thousands, and a list may have thousands of items.
const LISTED_CLUSTERS: usize = 20;

/// Those that have the caller as a subject.
pub fn policies(ctx: &Context, caller: &AccessCaller) -> Result<PolicyList, ApiError> {
    let has_caller = |policy: &&Policy| {
        let is_usable = |is_standing| is_standing || policy.terms.is_some();
        let rule = policy.rule.as_ref().filter(|rule| is_usable(rule.is_standing));
        rule.is_some_and(|rule| rule.subjects.contains(&caller.username, &caller.groups))
    };
    let own: Vec<Policy> = {
        let cache = ctx.policies.cache.borrow();
        let all = cache.synced().ok_or(ApiError::NotSynced("AccessPolicies"))?;
        all.values().map(|observed| &observed.policy).filter(has_caller).cloned().collect()
    };
    let view = |policy: Policy| {
        let clusters = ctx.clusters_of(Some(&policy))?;
        Ok(PolicyView {
            name: policy.name,
            role: policy.role,
            clusters: clusters.iter().take(LISTED_CLUSTERS).map(ToString::to_string).collect(),
            cluster_count: clusters.len(),
            request: policy.terms.map(terms_view),
        })
    };
    Ok(PolicyList { policies: own.into_iter().map(view).collect::<Result<_, ApiError>>()? })
}

fn terms_view(Terms { max_duration, approvals, approvers }: Terms) -> TermsView {
    let approvers = Subjects { users: Vec::from_iter(approvers.users), groups: Vec::from_iter(approvers.groups) };
    TermsView { max_duration: format_duration(max_duration), approvals, approvers }
}

pub async fn list(ctx: &Context, caller: &AccessCaller) -> Result<RequestList, ApiError> {
    let sees_all = is_allowed(&ctx.pod.client, caller, "list", None).await?;
    let (requests, policies) = (ctx.requests.cache.borrow(), ctx.policies.cache.borrow());
    let requests = requests.synced().ok_or(ApiError::NotSynced("AccessRequests"))?;
    let policies = policies.synced().ok_or(ApiError::NotSynced("AccessPolicies"))?;
    let is_visible = |request: &&Request| {
        let policy = policies.get(&request.spec.policy).map(|observed| &observed.policy);
        sees_all || is_party(&request.status, policy, caller)
    };
    let visible = requests.values().filter_map(|stored| stored.own()).filter(is_visible);
    let mut requests: Vec<_> = visible.map(|request| view_with(request, LISTED_CLUSTERS)).collect();
    requests.sort_by_key(|request| Reverse(request.created.0));
    Ok(RequestList { requests })
}

pub async fn get(ctx: &Context, caller: &AccessCaller, name: &str) -> Result<RequestView, ApiError> {
    let request = ctx.requests.fresh(name).await?;
    let is_visible = is_party(&request.status, None, caller)
        || is_party(&request.status, ctx.policies.fresh(&request.spec.policy).await?.as_ref(), caller)
        || is_allowed(&ctx.pod.client, caller, "list", None).await?;
    if is_visible { Ok(view(&request)) } else { Err(Refusal::NotParty("list").into()) }
}

pub fn view(request: &Request) -> RequestView {
    view_with(request, usize::MAX)
}

/// It shows an expiry that the leader has yet to write.
fn view_with(request: &Request, max_clusters: usize) -> RequestView {
    let expired = expire(&request.status, SystemTime::now());
    let (spec, status) = (request.spec.clone(), expired.as_ref().unwrap_or(&request.status));
    RequestView {
        name: request.name().into(),
        state: status.state,
        requester: status.requester.user.clone(),
        authority: status.requester.authority.clone(),
        policy: spec.policy,
        role: status.role.clone(),
        clusters: status.clusters.iter().take(max_clusters).cloned().collect(),
        cluster_count: status.clusters.len(),
        duration: spec.duration,
        reason: spec.reason,
        approved_by: status.approvals.iter().map(|approval| approval.user.clone()).collect(),
        required_approvals: status.required_approvals,
        created: status.requester.time.clone(),
        until: status.until.clone(),
        ended_by: status.ended_by.as_ref().map(|actor| actor.user.clone()),
        message: status.message.clone(),
    }
}
