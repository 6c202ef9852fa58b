//! Checks `--as` against the managed cluster's RBAC.

use crate::{
    identity::{Subject, UserInfo},
    impersonation,
    lookup::{Lookups, Stop},
    request::Request,
    status::{Denial, quote},
};

/// The identity that `--as` asks for, once this cluster's RBAC has allowed the caller each part of it.
pub(super) fn impersonated_user(
    request: &Request,
    caller: &Subject,
    lookups: &mut impl Lookups,
) -> Result<Option<UserInfo>, Stop> {
    let Some(requested) = impersonation::requested(&request.headers)? else { return Ok(None) };
    for attrs in impersonation::permissions(&requested) {
        if !lookups.allows(caller, &attrs)? {
            let (user, name) = (quote(&caller.username), quote(attrs.name));
            let resource = quote([attrs.resource, attrs.subresource].join("/").trim_end_matches('/'));
            let hint = "Ask the cluster's admin for the verb \"impersonate\" on it";
            return Err(Denial::new(
                403,
                format!("user {user} cannot impersonate resource {resource} named {name}. {hint}"),
            )
            .into());
        }
    }
    Ok(Some(requested))
}
