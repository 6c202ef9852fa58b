//! Asks the hub's RBAC about a caller who is neither a request's requester nor its approver.

use k8s_openapi::api::authorization::v1::{ResourceAttributes, SubjectAccessReview, SubjectAccessReviewSpec};
use kube::{Api, Client, api::PostParams};
use spokegate_types::access::AccessCaller;

/// A SubjectAccessReview for AccessRequests, or for the one of this name.
pub async fn is_allowed(client: &Client, caller: &AccessCaller, verb: &str, name: Option<&str>) -> kube::Result<bool> {
    let AccessCaller { username, uid, groups, extra, .. } = caller.clone();
    let attributes = ResourceAttributes {
        group: Some("spokegate.io".into()),
        resource: Some("accessrequests".into()),
        verb: Some(verb.into()),
        name: name.map(Into::into),
        ..ResourceAttributes::default()
    };
    let spec = SubjectAccessReviewSpec {
        user: Some(username),
        uid: Some(uid),
        groups: Some(groups),
        extra: Some(extra),
        resource_attributes: Some(attributes),
        ..SubjectAccessReviewSpec::default()
    };
    let review = SubjectAccessReview { spec, ..SubjectAccessReview::default() };
    let answer = Api::<SubjectAccessReview>::all(client.clone()).create(&PostParams::default(), &review).await?;
    Ok(answer.status.is_some_and(|status| status.allowed))
}
