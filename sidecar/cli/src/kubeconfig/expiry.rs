//! Reads the expiry of a kubeconfig user's credentials. Signatures are not verified.

use anyhow::{Result, bail};
use base64::prelude::*;
use k8s_openapi::jiff::{SignedDuration, Timestamp, civil::DateTime, tz::TimeZone};
use kube::config::AuthInfo;
use spokegate_pki::bundle::{Certificate, read_chain};

use crate::{
    client::{jwt_claims, static_token},
    client_config::read_data_or_file,
    terminal::format_age,
};

/// A copied credential that expires sooner than this gets a warning.
const SHORT_LIVED: SignedDuration = SignedDuration::from_hours(30 * 24);
/// EKS ignores the expiry in the token's URL, and accepts it for this long after signing.
const EKS_LIFETIME: SignedDuration = SignedDuration::from_mins(15);

/// How the output includes a credential that the kubeconfig references by path.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum FileCredentials {
    /// The output references the same path, and so picks up renewals.
    Referenced,
    Copied,
}

/// Fails on an expired credential, and returns a warning for each short-lived one that is copied.
pub(super) fn check(user: &AuthInfo, files: FileCredentials, now: Timestamp) -> Result<Vec<String>> {
    let mut warnings = Vec::new();
    for (kind, expiry, is_inline) in [
        ("token", token_expiry(user), user.token_file.is_none()),
        ("client certificate", certificate_expiry(user), user.client_certificate_data.is_some()),
    ] {
        let Some(expiry) = expiry else { continue };
        let remaining = expiry.duration_since(now);
        if !remaining.is_positive() {
            bail!(
                "the {kind} of the hub's context expired at {expiry}; sign in again, or choose another with --context"
            );
        }
        if remaining < SHORT_LIVED && (is_inline || files == FileCredentials::Copied) {
            warnings.push(format!(
                "The {kind} of the hub's context expires in {}, at {expiry}, and so does this copy. \
                 A context with an exec plugin renews its own.",
                format_age(remaining.as_secs())
            ));
        }
    }
    Ok(warnings)
}

pub fn certificate_expiry(user: &AuthInfo) -> Option<Timestamp> {
    Timestamp::from_second(certificate(user)?.not_after().unix_timestamp()).ok()
}

fn certificate(user: &AuthInfo) -> Option<Certificate> {
    let (data, file) = (user.client_certificate_data.as_deref(), user.client_certificate.as_deref());
    let pem = read_data_or_file("client-certificate", data, file).ok()??;
    read_chain(pem).ok()?.into_iter().next()
}

pub fn token_expiry(user: &AuthInfo) -> Option<Timestamp> {
    let token = token(user)?;
    match token.strip_prefix("k8s-aws-v1.") {
        Some(url) => eks_expiry(url),
        // A NumericDate may have a fraction.
        None => Timestamp::from_second(jwt_claims(&token)?["exp"].as_f64()? as i64).ok(),
    }
}

pub fn is_service_account(user: &AuthInfo) -> bool {
    let claims = token(user).and_then(|token| jwt_claims(&token)).unwrap_or_default();
    claims["sub"].as_str().is_some_and(|subject| subject.starts_with("system:serviceaccount:"))
}

fn token(user: &AuthInfo) -> Option<String> {
    static_token(user).ok()?
}

/// The token is a presigned URL.
fn eks_expiry(encoded_url: &str) -> Option<Timestamp> {
    let url = String::from_utf8(decode(encoded_url)?).ok()?;
    let date = url.split(['?', '&']).find_map(|parameter| parameter.strip_prefix("X-Amz-Date="))?;
    let signed = TimeZone::UTC.to_timestamp(DateTime::strptime("%Y%m%dT%H%M%SZ", date).ok()?).ok()?;
    signed.checked_add(EKS_LIFETIME).ok()
}

fn decode(text: &str) -> Option<Vec<u8>> {
    BASE64_URL_SAFE_NO_PAD.decode(text.trim_end_matches('=')).ok()
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    const NOW: i64 = 1_900_000_000;

    fn jwt(exp: impl Into<Value>) -> String {
        format!("e30.{}.c2ln", BASE64_URL_SAFE_NO_PAD.encode(json!({"exp": exp.into()}).to_string()))
    }

    fn warnings(user: Value, files: FileCredentials) -> Result<Vec<String>> {
        check(&serde_json::from_value(user).unwrap(), files, Timestamp::from_second(NOW).unwrap())
    }

    #[test]
    fn short_lived_token_file_warns_only_when_copied() {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, jwt(NOW as f64 + 600.5) + "\n").unwrap();
        let user = json!({"tokenFile": file.path()});
        assert!(warnings(user.clone(), FileCredentials::Referenced).unwrap().is_empty());
        let copied = warnings(user.clone(), FileCredentials::Copied).unwrap();
        assert!(copied[0].contains("expires in 10m, at 2030-03-17T17:56:40Z"));
        std::fs::write(&file, jwt(NOW)).unwrap();
        assert!(warnings(user, FileCredentials::Referenced).is_err());
    }

    #[test]
    fn eks_token_expires_after_15_minutes() {
        let url = "https://sts.example/?Action=GetCallerIdentity&X-Amz-Date=20300317T174640Z&X-Amz-Expires=60";
        let token = format!("k8s-aws-v1.{}", BASE64_URL_SAFE_NO_PAD.encode(url));
        assert!(warnings(json!({"token": token}), FileCredentials::Referenced).unwrap()[0].contains("expires in 15m"));
    }

    #[test]
    fn token_fails_warns_or_passes_depending_on_expiry() {
        for days in -40..80 {
            let count = warnings(json!({"token": jwt(NOW + days * 86_400)}), FileCredentials::Referenced)
                .map(|warnings| warnings.len());
            assert_eq!(count.ok(), (days > 0).then_some(usize::from(days < 30)), "{days}");
        }
    }

    #[test]
    fn token_without_expiry_passes() {
        let whole = jwt(NOW);
        let truncated = (0..whole.rfind('.').unwrap()).map(|length| whole[..length].to_owned());
        for token in truncated.chain([jwt("soon"), jwt(1e300), jwt(Value::Null), "k8s-aws-v1.é".into()]) {
            assert!(warnings(json!({"token": token}), FileCredentials::Copied).unwrap().is_empty(), "{token}");
        }
    }
}
