//! Whose approval counts, and who may see a request.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use spokegate_api::access::{AccessRequestStatus, Actor};
use spokegate_types::access::{AccessCaller, RESERVED_GROUP_PREFIX, Subjects};

use super::{policy::Policy, refusal::Refusal};

const SERVICE_ACCOUNT_PREFIX: &str = "system:serviceaccount:";
/// Of a name, a uid and an authority together, which are stored with each act.
const MAX_IDENTITY_BYTES: usize = 2048;

/// Returns the caller without any group that only the hub gives.
pub fn check_caller(mut caller: AccessCaller) -> Result<AccessCaller, Refusal> {
    let AccessCaller { username, uid, authority, .. } = &caller;
    let is_too_long = username.len() + uid.len() + authority.len() > MAX_IDENTITY_BYTES;
    if username.is_empty() || authority.is_empty() || is_too_long || username.contains(char::is_control) {
        return Err(Refusal::UnusableName);
    }
    caller.groups.retain(|group| !group.starts_with(RESERVED_GROUP_PREFIX));
    Ok(caller)
}

pub fn actor(caller: &AccessCaller, now: &Time) -> Actor {
    let AccessCaller { username, uid, authority, .. } = caller.clone();
    Actor { user: username, uid, authority, groups: Vec::new(), time: now.clone() }
}

/// With the groups that make the caller an approver, so that a later change of the policy can be checked against them.
pub fn approver(caller: &AccessCaller, approvers: &Subjects, now: &Time) -> Actor {
    let groups = approvers.groups.iter().filter(|group| caller.groups.contains(group)).cloned().collect();
    Actor { groups, ..actor(caller, now) }
}

/// A user who is renamed keeps the uid.
pub fn is_same_person(one: &Actor, other: &Actor) -> bool {
    one.user == other.user || (!one.uid.is_empty() && one.uid == other.uid && one.authority == other.authority)
}

pub fn check_approver(approver: &Actor, requester: &Actor, approvers: &Subjects) -> Result<(), Refusal> {
    if is_same_person(approver, requester) {
        Err(Refusal::OwnRequest)
    } else if approvers.users.contains(&approver.user) {
        Ok(())
    } else if !approvers.contains(&approver.user, &approver.groups) {
        Err(Refusal::NotApprover)
    } else if approver.user.starts_with(SERVICE_ACCOUNT_PREFIX) {
        Err(Refusal::UnnamedServiceAccount)
    } else if approver.authority != requester.authority {
        Err(Refusal::OtherAuthority)
    } else {
        Ok(())
    }
}

/// Those of the policy that the request was made under. A later policy of its name has no say.
pub fn approvers<'a>(status: &AccessRequestStatus, policy: Option<&'a Policy>) -> Option<&'a Subjects> {
    Some(&policy.filter(|policy| policy.uid == status.policy_uid)?.terms.as_ref()?.approvers)
}

/// Whether the caller may see and revoke the request with no right on the hub's API server.
pub fn is_party(status: &AccessRequestStatus, policy: Option<&Policy>, caller: &AccessCaller) -> bool {
    let user = &caller.username;
    let is_approver = |approvers: &Subjects| match user.starts_with(SERVICE_ACCOUNT_PREFIX) {
        true => approvers.users.contains(user),
        false => approvers.contains(user, &caller.groups),
    };
    status.requester.user == *user || approvers(status, policy).is_some_and(is_approver)
}
