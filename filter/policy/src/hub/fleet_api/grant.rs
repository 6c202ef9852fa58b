//! What a ticket stands for.

use std::{collections::BTreeSet, rc::Rc};

use serde::{Deserialize, Serialize};
use spokegate_types::{audit_url::AuditResource, names::ClusterName};

use super::api_call::ApiCall;
use crate::{
    audit::AuthMethod,
    identity::{Caller, UserInfo},
    status::Denial,
    validity::TicketId,
};

/// The filter writes it when it admits the outer request. It stays in Envoy, and the fleet API cannot change it.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Grant {
    pub caller: UserInfo,
    pub auth_method: AuthMethod,
    pub impersonated: Option<UserInfo>,
    /// The caller's address.
    pub source: String,
    pub audit_id: String,
    /// `None` for `/_fleet/clusters`, which calls no cluster.
    pub call: Option<ApiCall>,
    /// What the caller reads under hub RBAC. Such a call reaches no cluster either.
    pub reading: Option<AuditResource>,
    /// The clusters of `/only/`.
    pub only: Option<BTreeSet<ClusterName>>,
}

impl Grant {
    pub fn permits(&self, cluster: &ClusterName, inner: &ApiCall) -> bool {
        self.only.as_ref().is_none_or(|only| only.contains(cluster))
            && self.call.as_ref().is_some_and(|call| call.permits(cluster, inner))
    }
}

/// A ticket whose request is open.
pub(crate) struct Redeemed {
    pub id: TicketId,
    pub grant: Grant,
    pub caller: Rc<Caller>,
}

pub(super) fn wrong_ticket() -> Denial {
    Denial::new(403, "the ticket is not for this call, but for the one that its caller made")
}
