//! Why a credential is rejected, as far as the credential itself tells.

use base64::prelude::*;
use k8s_openapi::jiff::Timestamp;
use kube::config::AuthInfo;
use secrecy::ExposeSecret;
use spokegate_pki::bundle::{Certificate, read_chain};

use super::{
    date,
    report::{Cause, Fault},
};

/// `by_gateway` tells the gateway's refusal from that of the hub's API server.
pub(super) fn rejected(user: &AuthInfo, message: &str, by_gateway: bool) -> Fault {
    let now = Timestamp::now().as_second();
    let certificate = certificate(user);
    let certificate_end = certificate.as_ref().map(|certificate| certificate.not_after().unix_timestamp());
    if let Some(end) = certificate_end.filter(|end| *end < now) {
        let message = format!("your client certificate expired at {}", date(end));
        return Cause::CertificateExpired.fault(message, "get a new one from whoever issued it");
    }
    let fix = match token_end(user).filter(|end| *end < now) {
        Some(end) => format!("sign in again: your token expired at {}", date(end)),
        None if certificate.is_some() && by_gateway => {
            "add your certificate's CA to the hub's Helm value clientCA.sources, or use a token".into()
        }
        None => "sign in to the hub again, or choose another credential with --context".into(),
    };
    Cause::CredentialRejected.fault(format!("your credential is rejected: {message}"), fix)
}

fn certificate(user: &AuthInfo) -> Option<Certificate> {
    let pem = match &user.client_certificate_data {
        Some(data) => BASE64_STANDARD.decode(data).ok()?,
        None => std::fs::read(user.client_certificate.as_ref()?).ok()?,
    };
    read_chain(pem).ok()?.into_iter().next()
}

/// Unverified, as it only words a hint.
fn token_end(user: &AuthInfo) -> Option<i64> {
    let claims = BASE64_URL_SAFE_NO_PAD.decode(user.token.as_ref()?.expose_secret().split('.').nth(1)?).ok()?;
    serde_json::from_slice::<serde_json::Value>(&claims).ok()?["exp"].as_i64()
}
