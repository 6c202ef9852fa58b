//! Decides again on the credential of streams that are open.

use spokegate_types::config::HubConfig;

use super::{
    authentication, gate,
    pass_through::{self, Destination},
};
use crate::{
    credential::{Certificate, Token},
    identity::Subject,
    jwt::Unverified,
    lookup::{Answer, Halt, Oracle, Question},
    status::Refusal,
    validity::{Secret, StreamCredential, Validity, review},
};

const ISSUER_WITHDRAWN: &str = "the token's OIDC issuer or key is no longer trusted";

/// What has expired can still be revoked, so all that can be checked of it still is.
pub(crate) fn revalidate(
    config: &HubConfig,
    credential: &StreamCredential,
    has_expired: bool,
    oracle: &mut impl Oracle,
) -> Result<Validity, Halt> {
    let Some(cluster) = &credential.cluster else { return Ok(Validity::Unknown) };
    let to = Destination { cluster, spoke: config.spokes.get(cluster) };
    let mut caller = credential.caller.clone();
    let validity = match &credential.secret {
        Secret::Certificate(certificate) => {
            let last_second = caller.as_ref().and_then(|caller| caller.expiry()?.checked_sub(1));
            check_certificate(config, certificate, last_second, oracle)?
        }
        Secret::PassThrough(token) => or_unknown(check_pass_through(token, &to, has_expired, oracle))?,
        // Not its key, since an issuer withdraws that once its tokens have expired.
        Secret::Oidc(token) if has_expired => {
            let jwt = Unverified::read(token);
            let issuer = jwt.as_ref().and_then(|jwt| jwt.text("iss"));
            valid_if(config.issuers.iter().any(|trusted| issuer == Some(&trusted.rules.issuer.url)), ISSUER_WITHDRAWN)
        }
        Secret::Reviewed(_) if has_expired => Validity::Expired,
        Secret::Oidc(token) => match authentication::oidc(config, token, oracle) {
            Ok(Some(_)) => Validity::Valid,
            Ok(None) | Err(Halt::Refuse(Refusal { code: 401, .. })) => Validity::Revoked(ISSUER_WITHDRAWN.into()),
            Err(halt) => or_unknown(Err(halt))?,
        },
        Secret::Reviewed(token) => {
            let (validity, today) = review(token, &config.token_audiences, oracle)?;
            // The gate goes by today's groups.
            caller = today.or(caller);
            validity
        }
    };
    if let Validity::Revoked(_) = validity {
        return Ok(validity);
    }
    if let Some(caller) = caller.filter(|caller| gate::applies(config, caller.identity()))
        && let revoked @ Validity::Revoked(_) = or_unknown(check_gate(caller.identity(), cluster.as_str(), oracle))?
    {
        return Ok(revoked);
    }
    Ok(if has_expired { Validity::Expired } else { validity })
}

fn or_unknown(outcome: Result<Validity, Halt>) -> Result<Validity, Halt> {
    if let Err(Halt::Refuse(_)) = outcome { Ok(Validity::Unknown) } else { outcome }
}

fn valid_if(holds: bool, otherwise: &str) -> Validity {
    if holds { Validity::Valid } else { Validity::Revoked(otherwise.into()) }
}

/// It is verified as of a time `at` which it is in date, so that expiry hides no revocation.
fn check_certificate(
    config: &HubConfig,
    certificate: &Certificate,
    at: Option<u64>,
    oracle: &mut impl Oracle,
) -> Result<Validity, Halt> {
    let Some(trust) = &config.client_trust else { return Ok(valid_if(false, "no client CA is trusted any more")) };
    Ok(match oracle.lookup(&Question::Certificate { certificate, trust, at })? {
        Answer::Known(_) => Validity::Valid,
        Answer::No(reason) => Validity::Revoked(reason),
        _ => Validity::Unknown,
    })
}

fn check_pass_through(
    token: &Token,
    to: &Destination,
    has_expired: bool,
    oracle: &mut impl Oracle,
) -> Result<Validity, Halt> {
    let jwt = Unverified::read(token);
    let needs_signature = !has_expired && jwt.as_ref().is_some_and(|jwt| jwt.service_account().is_some());
    let passes = pass_through::is_allowed(jwt.as_ref(), to)
        && (!needs_signature || pass_through::is_signed_by_cluster(token, to, oracle)?);
    Ok(valid_if(passes, "the token may no longer pass through"))
}

/// One review covers a controller that may connect to every cluster, and watches thousands.
fn check_gate(caller: &Subject, cluster: &str, oracle: &mut impl Oracle) -> Result<Validity, Halt> {
    let allowed = gate::allows(caller, "", oracle)? || gate::allows(caller, cluster, oracle)?;
    Ok(valid_if(allowed, "the gate no longer allows the caller"))
}
