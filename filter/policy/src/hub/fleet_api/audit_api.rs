//! The decisions on a call that reads audit records, recordings or open streams. Hub RBAC authorizes each, and its
//! ticket reaches no cluster.

use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use spokegate_types::{
    audit_url::{AuditResource, AuditUrl},
    names::ClusterName,
};

use super::grant::{Grant, wrong_ticket};
use crate::{
    audit::AuditRecord,
    hub::{access, fleet::Fleet},
    identity::Caller,
    lookup::{Lookups, ResourceAttributes, Stop},
    request::Request,
    status::{Denial, quote},
};

/// One field of the audit record holds them whole, so no padding hides what was searched for.
const MAX_TERMS_BYTES: usize = 1024;

/// Records the call as the read of its resource, with its terms as the field selector.
pub(super) fn describe(url: AuditUrl, request: &Request, query: &str, record: &mut AuditRecord) -> Result<(), Denial> {
    let terms = query.get(1..).unwrap_or_default();
    let collection = format!("/apis/{}/v1/{}", AuditResource::GROUP, url.resource().plural());
    let read = match url {
        AuditUrl::Recording(id) => format!("{collection}/{id}"),
        _ if terms.len() > MAX_TERMS_BYTES => collection,
        _ => format!("{collection}?fieldSelector={}", utf8_percent_encode(terms, NON_ALPHANUMERIC)),
    };
    record.set_fleet_query(request, &read);
    if terms.len() > MAX_TERMS_BYTES {
        return Err(Denial::new(414, format!("the search terms are longer than {MAX_TERMS_BYTES} bytes; give fewer")));
    }
    // So it has a record from its start, and is listed while it is open.
    record.is_long_running = url != AuditUrl::Streams;
    Ok(())
}

/// No cluster takes part that could authorize `--as`.
pub(super) fn refuse_impersonation(grant: &Grant) -> Result<(), Denial> {
    match (grant.reading, &grant.impersonated) {
        (Some(_), Some(_)) => {
            Err(Denial::new(403, "audit records, recordings and streams are read in your own name; leave out --as"))
        }
        _ => Ok(()),
    }
}

/// Whether the caller has the right of their call on the cluster `name`. An empty name stands for every cluster, and
/// for what has none. A Lock hides its clusters, and so narrows that right too.
pub(super) fn check_right(
    fleet: &Fleet,
    (grant, caller): (&Grant, &Caller),
    name: &str,
    lookups: &mut impl Lookups,
) -> Result<(), Stop> {
    let right = grant.reading.ok_or_else(wrong_ticket)?;
    if name.is_empty() {
        access::check_any_lock(fleet, caller.subject(), lookups.now())?;
    } else {
        let cluster = name.parse::<ClusterName>().map_err(|error| Denial::new(400, error.to_string()))?;
        access::admit(fleet, caller, &cluster, lookups.now())?;
    }
    let (verb, group, resource) = (right.verb(), AuditResource::GROUP, right.plural());
    let mut allows = |name| {
        lookups.allows(caller.subject(), &ResourceAttributes { verb, group, resource, name, ..Default::default() })
    };
    if allows("")? || (!name.is_empty() && allows(name)?) {
        return Ok(());
    }
    let user = quote(&caller.subject().username);
    let place = if name.is_empty() { String::new() } else { format!(" for the cluster \"{name}\"") };
    Err(Denial::new(403, format!("user {user} lacks {right}{place}. Ask a hub admin for it")).into())
}

pub(super) fn check_streams(grant: &Grant, request: &Request) -> Result<(), Denial> {
    let is_permitted = grant.reading == Some(AuditResource::Streams) && request.method() == "GET";
    is_permitted.then_some(()).ok_or_else(wrong_ticket)
}
