//! Diagnoses a rejected credential from the reason given, and from its contents.

use k8s_openapi::jiff::Timestamp;
use kube::config::AuthInfo;

use super::finding::{Cause, Finding};
use crate::kubeconfig::{certificate_expiry, is_service_account, token_expiry};

pub(super) fn rejected_by_hub(user: &AuthInfo, reason: &str) -> Finding {
    expired(user, reason).unwrap_or_else(|| {
        let fix = "sign in again, or choose another credential with --context; if only the gateway knows you, pass \
                   --server and --certificate-authority";
        Cause::CredentialRejected.finding(format!("your credential is rejected: {reason}"), fix)
    })
}

pub(super) fn rejected_by_gateway(user: &AuthInfo, reason: &str) -> Finding {
    let (cause, message) = (Cause::CredentialRejected, format!("your credential is rejected: {reason}"));
    // The gateway says why it has ignored a certificate, unless it has no client CA at all.
    let is_ignored = reason.contains("its client certificate is ignored");
    if reason.contains("is revoked") {
        let fix = "ask whoever issued it for a new certificate, or use a token; only an admin of the hub can undo a \
                   revocation";
        cause.finding("your client certificate, or a CA above it, is revoked", fix)
    } else if reason.contains("record of revocations") {
        cause.for_hub_admin(message, "restore the Secret spokegate-revocations; until then, a token works")
    } else if let Some(finding) = expired(user, reason) {
        finding
    } else if reason.contains("leads to no CA") || (!is_ignored && certificate_expiry(user).is_some()) {
        cause.for_hub_admin(message, "add your certificate's CA to the Helm value clientCA.sources; or use a token")
    } else if is_ignored {
        cause.finding(message, "ask whoever issued your certificate for another, or use a token")
    } else if is_service_account(user) {
        let fix = "get a new token if it is the hub's. A managed cluster's own works for that cluster only: ask its \
                   admin to list the account in the agent's value passThrough.serviceAccounts";
        cause.finding(message, fix)
    } else {
        cause.finding(message, "sign in to the hub again, or choose another credential with --context")
    }
}

fn expired(user: &AuthInfo, reason: &str) -> Option<Finding> {
    let has_passed = |expiry: &Timestamp| *expiry < Timestamp::now();
    if let Some(expiry) = certificate_expiry(user).filter(has_passed) {
        let message = format!("your client certificate expired at {expiry}");
        return Some(Cause::CertificateExpired.finding(message, "get a new one from whoever issued it"));
    }
    let fix = format!("sign in again: your token expired at {}", token_expiry(user).filter(has_passed)?);
    Some(Cause::CredentialRejected.finding(format!("your credential is rejected: {reason}"), fix))
}
