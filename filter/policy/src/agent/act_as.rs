//! Checks `--as` against the managed cluster's RBAC.

use crate::{
    identity::{Identity, Subject},
    impersonation,
    lookup::{Halt, Oracle},
    request::Request,
    status::{Refusal, quote},
};

/// The identity that `--as` asks for, once this cluster's RBAC has allowed the caller each part of it.
pub(super) fn act_as(request: &Request, caller: &Subject, oracle: &mut impl Oracle) -> Result<Option<Identity>, Halt> {
    let Some(wanted) = impersonation::requested(&request.headers)? else { return Ok(None) };
    for what in impersonation::permissions(&wanted) {
        if !oracle.allows(caller, &what)? {
            let (user, name) = (quote(&caller.username), quote(what.name));
            let resource = quote([what.resource, what.subresource].join("/").trim_end_matches('/'));
            let next = "Ask the cluster's admin for the verb \"impersonate\" on it";
            return Err(Refusal::new(
                403,
                format!("user {user} cannot impersonate resource {resource} named {name}. {next}"),
            )
            .into());
        }
    }
    Ok(Some(wanted))
}
