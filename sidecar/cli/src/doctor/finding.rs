//! A problem that `doctor` has found, its fix, and who can apply that.

use serde::Serialize;

use crate::terminal::sanitize;

/// The cause of a finding. Scripts may match on these names.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub(super) enum Cause {
    Kubeconfig,
    HubUnreachable,
    HubUnavailable,
    GatewayUnknown,
    Dns,
    GatewayUnreachable,
    Tls,
    MissingSan,
    CertificateExpired,
    ClockSkew,
    CredentialRejected,
    ClusterUnknown,
    NeverJoined,
    EarlierEnrolment,
    Suspended,
    Offline,
    #[serde(rename = "APIServerUnavailable")]
    ApiServerUnavailable,
    AgentRbac,
    CallerRbac,
    UnprefixedAdmin,
    AdminsUnchecked,
    ResourceUnknown,
    ServiceNotExposed,
    ServiceRefused,
    ServiceUnreachable,
    Refused,
    Unavailable,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) enum Reader {
    #[default]
    User,
    /// May do anything in the hub's namespace, and change Spokes.
    HubAdmin,
}

#[derive(Debug, Serialize)]
pub(super) struct Finding {
    pub cause: Cause,
    pub message: String,
    pub fix: String,
    /// YAML to apply on the managed cluster.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub manifest: Option<String>,
    /// The fix for [`Reader::HubAdmin`], if that differs.
    #[serde(skip)]
    pub fix_for_hub_admin: Option<String>,
}

impl Cause {
    /// With a fix that needs no permission, or that says whom to ask.
    pub fn finding(self, message: impl AsRef<str>, fix: impl AsRef<str>) -> Finding {
        let (message, fix) = (sanitize(message.as_ref()), sanitize(fix.as_ref()));
        Finding { cause: self, message, fix, manifest: None, fix_for_hub_admin: None }
    }

    /// `action` begins with a verb.
    pub fn for_hub_admin(self, message: impl AsRef<str>, action: impl AsRef<str>) -> Finding {
        let action = action.as_ref();
        let finding = self.finding(message, format!("ask an admin of the hub to {action}"));
        Finding { fix_for_hub_admin: Some(sanitize(action)), ..finding }
    }

    /// The reader's permissions on a cluster that fails cannot be known, so this always says whom to ask.
    pub fn for_cluster_admin(self, message: impl AsRef<str>, action: impl AsRef<str>) -> Finding {
        self.finding(message, format!("ask an admin of the managed cluster to {}", action.as_ref()))
    }
}

impl Finding {
    pub fn addressed_to(mut self, reader: Reader) -> Self {
        if let Some(fix) = self.fix_for_hub_admin.take().filter(|_| reader == Reader::HubAdmin) {
            self.fix = fix;
        }
        self
    }
}
