//! Authorizes a caller's own impersonation (`kubectl --as`) by SubjectAccessReviews on the managed cluster.

use spokegate_types::config::Mapping;

use super::access_groups;
use crate::{
    identity::{Subject, UserInfo},
    impersonation,
    lookup::{Lookups, Stop},
    request::Request,
    status::{Denial, quote},
};

/// The user that `--as` asks for, if the caller may impersonate each of its attributes.
pub(super) fn authorize_as(
    mapping: &Mapping,
    request: &Request,
    caller: &Subject,
    lookups: &mut impl Lookups,
) -> Result<Option<UserInfo>, Stop> {
    let Some(requested) = impersonation::requested(&request.headers)? else { return Ok(None) };
    access_groups::check_local(mapping, &requested.groups)?;
    for attrs in impersonation::permissions(&requested) {
        if !lookups.allows(caller, &attrs)? {
            let (user, name) = (quote(&caller.username), quote(attrs.name));
            let resource = quote([attrs.resource, attrs.subresource].join("/").trim_end_matches('/'));
            let hint = "Ask the cluster's admin for the verb \"impersonate\" on it";
            let message = format!("user {user} cannot impersonate resource {resource} named {name}. {hint}");
            return Err(Denial::new(403, message).into());
        }
    }
    Ok(Some(requested))
}
