//! The AccessPolicies whose groups the hub gives one caller on one cluster.

use std::rc::Rc;

use serde_json::json;
use spokegate_types::{access::BindingId, terminal_controls::escape_in_json};

use crate::{
    digest::{Digest, DigestBuilder},
    request_info::truncate,
};

/// Of the policies, and of the requests, in one audit record. A header carries the record of a long-running request.
const MAX_AUDITED: usize = 32;

#[derive(Debug, PartialEq, Eq)]
pub(crate) struct PolicyGrant {
    pub policy: String,
    pub policy_uid: String,
    pub binding: Option<BindingId>,
    /// `None` for a standing policy.
    pub request: Option<GrantingRequest>,
}

#[derive(Debug, PartialEq, Eq)]
pub(crate) struct GrantingRequest {
    pub name: String,
    pub reason: String,
}

/// Each encoding is made once, and not for each request.
#[derive(Debug, PartialEq, Eq)]
pub(crate) struct Grants {
    pub list: Vec<PolicyGrant>,
    /// The identity header, with the fields `access` and `requests`.
    pub header: Rc<str>,
    /// JSON fields, each with a trailing comma.
    pub audit_fields: String,
    pub digest: Digest,
}

impl Grants {
    /// `identity` is the caller's header, a JSON object.
    pub fn new(list: Vec<PolicyGrant>, identity: &str) -> Self {
        let policies: Vec<&str> = list.iter().map(|grant| grant.policy.as_str()).collect();
        let requests: Vec<&GrantingRequest> = list.iter().flat_map(|grant| &grant.request).collect();
        let mut header = format!("{},\"access\":{}", identity.strip_suffix('}').unwrap_or(identity), json!(policies));
        let mut audit_fields = format!("\"accessPolicies\":{},", json!(policies[..policies.len().min(MAX_AUDITED)]));
        if !requests.is_empty() {
            header += &format!(",\"requests\":{}", json!(Vec::from_iter(requests.iter().map(|it| &it.name))));
            let audited = requests.iter().map(|it| json!({"name": it.name, "reason": truncate(&it.reason)}));
            audit_fields += &format!("\"accessRequests\":{},", json!(Vec::from_iter(audited.take(MAX_AUDITED))));
        }
        if policies.len() > MAX_AUDITED {
            audit_fields += "\"accessTruncated\":true,";
        }
        let mut digest = DigestBuilder::default();
        for PolicyGrant { policy, policy_uid, binding, .. } in &list {
            digest.add(&[policy, policy_uid, binding.as_ref().map_or("", |id| &id.0)]);
        }
        Self {
            header: (header + "}").into(),
            audit_fields: escape_in_json(&audit_fields),
            digest: digest.finish(),
            list,
        }
    }
}
