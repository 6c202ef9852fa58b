//! Diagnoses a rejected credential from its contents.

use k8s_openapi::jiff::Timestamp;
use kube::config::AuthInfo;

use super::report::{Cause, Finding};
use crate::kubeconfig::{certificate_expiry, is_service_account, token_expiry};

/// `by_gateway` is whether the 401 came from the gateway rather than the hub's API server.
pub(super) fn rejected(user: &AuthInfo, message: &str, by_gateway: bool) -> Finding {
    let (now, cert_expiry) = (Timestamp::now(), certificate_expiry(user));
    if let Some(expiry) = cert_expiry.filter(|expiry| *expiry < now) {
        let message = format!("your client certificate expired at {expiry}");
        return Cause::CertificateExpired.finding(message, "get a new one from whoever issued it");
    }
    let fix = match token_expiry(user).filter(|expiry| *expiry < now) {
        Some(expiry) => format!("sign in again: your token expired at {expiry}"),
        None if cert_expiry.is_some() && by_gateway => {
            "add your certificate's CA to the hub's Helm value clientCA.sources, or use a token".into()
        }
        None if is_service_account(user) && by_gateway => "get a new token if it is the hub's. A managed cluster's \
            own works for that cluster only, once its agent's value passThrough.serviceAccounts lists the account"
            .into(),
        None => "sign in to the hub again, or choose another credential with --context".into(),
    };
    Cause::CredentialRejected.finding(format!("your credential is rejected: {message}"), fix)
}
