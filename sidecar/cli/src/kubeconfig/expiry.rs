//! When a kubeconfig user's credentials expire, as far as they say so themselves. Nothing is verified.

use anyhow::{Result, bail};
use base64::prelude::*;
use k8s_openapi::jiff::{SignedDuration, Timestamp, civil::DateTime, tz::TimeZone};
use kube::config::AuthInfo;
use secrecy::ExposeSecret;
use serde_json::Value;
use spokegate_api::token_file;
use spokegate_pki::bundle::{Certificate, read_chain};

use crate::terminal::span;

/// A copy that ends sooner than this will surprise whoever set it up and left it.
const SHORT_LIVED: SignedDuration = SignedDuration::from_hours(30 * 24);
/// EKS ignores the expiry in the token's URL, and takes it for this long after it was signed.
const EKS_LIFETIME: SignedDuration = SignedDuration::from_mins(15);

/// What becomes of a credential that the kubeconfig names by its file.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Files {
    /// The output names the file too, and so follows its renewals.
    Referenced,
    Copied,
}

/// Refuses a credential that has expired, and returns a line about each copy that soon will.
pub(super) fn check(user: &AuthInfo, files: Files, now: Timestamp) -> Result<Vec<String>> {
    let mut notes = Vec::new();
    for (kind, end, is_inline) in [
        ("token", token_expiry(user), user.token.is_some()),
        ("client certificate", certificate_expiry(user), user.client_certificate_data.is_some()),
    ] {
        let Some(end) = end else { continue };
        let left = end.duration_since(now);
        if !left.is_positive() {
            bail!("the {kind} of the hub's context expired at {end}; sign in again, or choose another with --context");
        }
        if left < SHORT_LIVED && (is_inline || files == Files::Copied) {
            notes.push(format!(
                "The {kind} of the hub's context expires in {}, at {end}, and so does this copy. \
                 A context with an exec plugin renews its own.",
                span(left.as_secs())
            ));
        }
    }
    Ok(notes)
}

pub fn certificate_expiry(user: &AuthInfo) -> Option<Timestamp> {
    Timestamp::from_second(certificate(user)?.not_after().unix_timestamp()).ok()
}

fn certificate(user: &AuthInfo) -> Option<Certificate> {
    let pem = match &user.client_certificate_data {
        Some(data) => BASE64_STANDARD.decode(data.split_whitespace().collect::<String>()).ok()?,
        None => std::fs::read(user.client_certificate.as_ref()?).ok()?,
    };
    read_chain(pem).ok()?.into_iter().next()
}

pub fn token_expiry(user: &AuthInfo) -> Option<Timestamp> {
    let token = token(user)?;
    match token.strip_prefix("k8s-aws-v1.") {
        Some(url) => eks_expiry(url),
        // A NumericDate may have a fraction.
        None => Timestamp::from_second(claims(&token)?["exp"].as_f64()? as i64).ok(),
    }
}

pub fn is_service_account(user: &AuthInfo) -> bool {
    let claims = token(user).and_then(|token| claims(&token)).unwrap_or_default();
    claims["sub"].as_str().is_some_and(|subject| subject.starts_with("system:serviceaccount:"))
}

fn token(user: &AuthInfo) -> Option<String> {
    match &user.token {
        Some(token) => Some(token.expose_secret().into()),
        None => Some(token_file::parse(&std::fs::read(user.token_file.as_ref()?).ok()?)),
    }
}

fn claims(token: &str) -> Option<Value> {
    serde_json::from_slice(&decode(token.split('.').nth(1)?)?).ok()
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
    use serde_json::json;

    use super::*;

    const NOW: i64 = 1_900_000_000;

    fn jwt(exp: impl Into<Value>) -> String {
        format!("e30.{}.c2ln", BASE64_URL_SAFE_NO_PAD.encode(json!({"exp": exp.into()}).to_string()))
    }

    fn notes(user: Value, files: Files) -> Result<Vec<String>> {
        check(&serde_json::from_value(user).unwrap(), files, Timestamp::from_second(NOW).unwrap())
    }

    #[test]
    fn a_token_file_is_short_lived_only_where_it_is_copied() {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, jwt(NOW as f64 + 600.5) + "\n").unwrap();
        let user = json!({"tokenFile": file.path()});
        assert!(notes(user.clone(), Files::Referenced).unwrap().is_empty());
        assert!(notes(user.clone(), Files::Copied).unwrap()[0].contains("expires in 10m, at 2030-03-17T17:56:40Z"));
        std::fs::write(&file, jwt(NOW)).unwrap();
        assert!(notes(user, Files::Referenced).is_err());
    }

    #[test]
    fn an_eks_token_lasts_a_quarter_of_an_hour() {
        let url = "https://sts.example/?Action=GetCallerIdentity&X-Amz-Date=20300317T174640Z&X-Amz-Expires=60";
        let token = format!("k8s-aws-v1.{}", BASE64_URL_SAFE_NO_PAD.encode(url));
        assert!(notes(json!({"token": token}), Files::Referenced).unwrap()[0].contains("expires in 15m"));
    }

    #[test]
    fn a_token_is_refused_named_or_passed_by_its_expiry() {
        for days in -40..80 {
            let named = notes(json!({"token": jwt(NOW + days * 86_400)}), Files::Referenced).map(|notes| notes.len());
            assert_eq!(named.ok(), (days > 0).then_some(usize::from(days < 30)), "{days}");
        }
    }

    #[test]
    fn a_token_that_gives_no_expiry_passes() {
        let whole = jwt(NOW);
        let cut_off = (0..whole.rfind('.').unwrap()).map(|length| whole[..length].to_owned());
        for token in cut_off.chain([jwt("soon"), jwt(1e300), jwt(Value::Null), "k8s-aws-v1.é".into()]) {
            assert!(notes(json!({"token": token}), Files::Copied).unwrap().is_empty(), "{token}");
        }
    }
}
