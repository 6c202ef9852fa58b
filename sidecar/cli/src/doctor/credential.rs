//! Why a credential is rejected, as far as the credential itself tells.

use k8s_openapi::jiff::Timestamp;
use kube::config::AuthInfo;

use super::report::{Cause, Fault};
use crate::kubeconfig::{certificate_expiry, is_service_account, token_expiry};

/// `by_gateway` tells the gateway's refusal from that of the hub's API server.
pub(super) fn rejected(user: &AuthInfo, message: &str, by_gateway: bool) -> Fault {
    let (now, certificate_end) = (Timestamp::now(), certificate_expiry(user));
    if let Some(end) = certificate_end.filter(|end| *end < now) {
        let message = format!("your client certificate expired at {end}");
        return Cause::CertificateExpired.fault(message, "get a new one from whoever issued it");
    }
    let fix = match token_expiry(user).filter(|end| *end < now) {
        Some(end) => format!("sign in again: your token expired at {end}"),
        None if certificate_end.is_some() && by_gateway => {
            "add your certificate's CA to the hub's Helm value clientCA.sources, or use a token".into()
        }
        None if is_service_account(user) && by_gateway => "get a new token if it is the hub's. A managed cluster's \
            own works for that cluster only, once its agent's value passThrough.serviceAccounts lists the account"
            .into(),
        None => "sign in to the hub again, or choose another credential with --context".into(),
    };
    Cause::CredentialRejected.fault(format!("your credential is rejected: {message}"), fix)
}
