//! Revalidates the credential of open streams on the hub.

use spokegate_types::config::HubConfig;

use super::{
    access, authentication,
    fleet::Fleet,
    gate,
    pass_through::{self, Destination},
};
use crate::{
    credential::{ClientCert, Token},
    identity::Subject,
    jwt::UnverifiedJwt,
    lookup::{Lookup, LookupResult, Lookups, Stop},
    status::Denial,
    validity::{CredentialData, StreamCredential, Validity, token_review},
};

const ISSUER_REMOVED: &str = "the token's OIDC issuer or key is no longer trusted";

/// An expired credential can still be revoked, so every check that still applies is made.
pub(crate) fn revalidate(
    config: &HubConfig,
    fleet: &Fleet,
    credential: &StreamCredential,
    has_expired: bool,
    lookups: &mut impl Lookups,
) -> Result<Validity, Stop> {
    // A request to the fleet API has no cluster. The gate applies to each of its inner streams.
    let cluster = credential.cluster.as_ref();
    let mut caller = credential.caller.clone();
    let validity = match &credential.data {
        CredentialData::ClientCert(certificate) => {
            let last_valid = caller.as_ref().and_then(|caller| caller.expiry()?.checked_sub(1));
            check_certificate(config, certificate, last_valid, lookups)?
        }
        CredentialData::PassThrough(token) => {
            let Some(cluster) = cluster else { return Ok(Validity::Unknown) };
            let dest = Destination { cluster, spoke: fleet.spokes.get(cluster) };
            or_unknown(check_pass_through(token, &dest, has_expired, lookups))?
        }
        // The engine has checked that it is still open.
        CredentialData::Ticket(_) => Validity::Valid,
        // Only the issuer is checked, since it rotates a key out once that key's tokens have expired.
        CredentialData::Oidc(token) if has_expired => {
            let jwt = UnverifiedJwt::parse(token);
            let issuer = jwt.as_ref().and_then(UnverifiedJwt::issuer);
            valid_if(config.issuers.iter().any(|trusted| issuer == Some(&trusted.rules.issuer.url)), ISSUER_REMOVED)
        }
        CredentialData::TokenReview(_) if has_expired => Validity::Expired,
        CredentialData::Oidc(token) => match authentication::oidc(config, token, lookups) {
            Ok(Some(_)) => Validity::Valid,
            Ok(None) | Err(Stop::Deny(Denial { code: 401, .. })) => Validity::Revoked(ISSUER_REMOVED.into()),
            Err(stop) => or_unknown(Err(stop))?,
        },
        CredentialData::TokenReview(token) => {
            let (validity, current) = token_review(token, &config.token_audiences, lookups)?;
            // Locks, policies and the gate use the caller's current groups.
            let renamed =
                current.as_ref().filter(|now| caller.as_ref().is_some_and(|it| it.subject() != now.subject()));
            if let Some(Err(reason)) =
                renamed.map(|it| access::recheck_caller(fleet, credential, it.subject(), lookups.now()))
            {
                return Ok(Validity::Revoked(reason));
            }
            caller = current.or(caller);
            validity
        }
    };
    if let Validity::Revoked(_) = validity {
        return Ok(validity);
    }
    if let Some(caller) = caller.filter(|caller| gate::applies(config, caller.subject()))
        && let Some(cluster) = cluster
        && !matches!(access::admit(fleet, &caller, cluster, lookups.now()), Ok(Some(_)))
        && let revoked @ Validity::Revoked(_) = or_unknown(check_gate(caller.subject(), cluster.as_str(), lookups))?
    {
        return Ok(revoked);
    }
    Ok(if has_expired { Validity::Expired } else { validity })
}

fn or_unknown(outcome: Result<Validity, Stop>) -> Result<Validity, Stop> {
    if let Err(Stop::Deny(_)) = outcome { Ok(Validity::Unknown) } else { outcome }
}

fn valid_if(is_valid: bool, otherwise: &str) -> Validity {
    if is_valid { Validity::Valid } else { Validity::Revoked(otherwise.into()) }
}

/// Verified as of `at`, within its validity period, so that expiry does not hide a revocation.
fn check_certificate(
    config: &HubConfig,
    certificate: &ClientCert,
    at: Option<u64>,
    lookups: &mut impl Lookups,
) -> Result<Validity, Stop> {
    let Some(trust) = &config.client_trust else { return Ok(valid_if(false, "no client CA is trusted any more")) };
    Ok(match lookups.get(&Lookup::ClientCert { certificate, trust, at })? {
        LookupResult::Authenticated(_) => Validity::Valid,
        LookupResult::CertRefused(refusal) => Validity::Revoked(refusal.reason.clone()),
        _ => Validity::Unknown,
    })
}

fn check_pass_through(
    token: &Token,
    dest: &Destination,
    has_expired: bool,
    lookups: &mut impl Lookups,
) -> Result<Validity, Stop> {
    let jwt = lookups.jwt(token);
    let needs_signature = !has_expired && jwt.as_ref().is_some_and(|jwt| jwt.service_account().is_some());
    let passes = pass_through::is_allowed(jwt.as_deref(), dest)
        && (!needs_signature || pass_through::is_cluster_signed(token, dest, lookups)?);
    Ok(valid_if(passes, "the token may no longer pass through"))
}

/// One SubjectAccessReview covers a controller that may connect to every cluster, and watches thousands.
fn check_gate(caller: &Subject, cluster: &str, lookups: &mut impl Lookups) -> Result<Validity, Stop> {
    let allowed = gate::allows(caller, "", lookups)? || gate::allows(caller, cluster, lookups)?;
    Ok(valid_if(allowed, "the gate no longer allows the caller"))
}
