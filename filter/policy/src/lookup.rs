//! What a decision needs from outside the filter. It calls [`Lookups`], and stops with [`Stop::Pending`] on a cache
//! miss. When the result arrives it runs again from the start, so it keeps no state of its own.

use std::{rc::Rc, time::Duration};

use serde::{Deserialize, Serialize};
use spokegate_types::config::TrustedIssuer;

use crate::{
    credential::{ClientCert, Token},
    digest::{Digest, DigestBuilder},
    identity::{Caller, Subject},
    jwt::JwtSummary,
    status::Denial,
};

pub(crate) enum Lookup<'a> {
    /// Authenticates a token with the local API server.
    TokenReview { token: &'a Token<'a>, audiences: &'a [String] },
    /// Whether this `kid` is in the hub API server's JWKS. Cached per token, so the result is never older than it.
    HubSigningKey { token: &'a Token<'a>, key_id: &'a str },
    /// Verifies a client certificate against the current client CAs, as of the time `at`, or now.
    ClientCert { certificate: &'a ClientCert<'a>, trust: &'a str, at: Option<u64> },
    /// Whether one of the ServiceAccount keys that this managed cluster has reported signed this token.
    ClusterToken { token: &'a Token<'a>, cluster: &'a str, keys_digest: &'a str },
    /// Has the sidecar fetch the issuer's JWKS again, because of an unknown `kid`.
    JwksRefresh { issuer: usize, key_id: &'a str },
    /// Verifies an OIDC token's signature, and maps its claims to a user.
    Oidc { issuer: usize, trusted: &'a TrustedIssuer, token: &'a Token<'a>, jwt: &'a JwtSummary },
    /// Authorizes with the local API server.
    SubjectAccessReview { subject: &'a Subject, attrs: &'a ResourceAttributes<'a> },
}

/// The `resourceAttributes` of a SubjectAccessReview.
#[derive(Debug, Default, PartialEq, Serialize)]
pub(crate) struct ResourceAttributes<'a> {
    pub verb: &'a str,
    pub group: &'a str,
    pub resource: &'a str,
    pub subresource: &'a str,
    pub namespace: &'a str,
    pub name: &'a str,
}

impl Lookup<'_> {
    /// `issuers` is a digest of the OIDC issuers' rules, without their keys.
    pub fn cache_key(&self, issuers: &Digest) -> Digest {
        let mut digest = DigestBuilder::default();
        match self {
            Self::TokenReview { token, audiences: [] } => return *token.digest(),
            Self::TokenReview { token, audiences } => {
                digest.add(&["audiences"]);
                audiences.iter().for_each(|audience| digest.add(&[audience]));
                digest.add_digest(token.digest());
            }
            Self::HubSigningKey { token, .. } => {
                digest.add(&["key"]);
                digest.add_digest(token.digest());
            }
            Self::ClientCert { certificate, trust, at } => {
                digest.add(&["certificate", &certificate.hash, certificate.intermediates(), trust]);
                at.iter().for_each(|at| digest.add(&[&at.to_string()]));
            }
            Self::ClusterToken { token, cluster, keys_digest } => {
                digest.add(&["cluster token", cluster, keys_digest]);
                digest.add_digest(token.digest());
            }
            Self::JwksRefresh { issuer, key_id } => digest.add(&["refresh", &issuer.to_string(), key_id]),
            Self::Oidc { trusted, token, jwt, .. } => {
                digest.add(&["oidc"]);
                // So a result lasts just as long as the keys that could have verified the token.
                trusted.keys_for(&jwt.key_id).for_each(|key| digest.add(&[key]));
                [token.digest(), issuers].into_iter().for_each(|part| digest.add_digest(part));
            }
            Self::SubjectAccessReview { subject, attrs } => {
                let ResourceAttributes { verb, group, resource, subresource, namespace, name } = attrs;
                digest.add(&["access", verb, group, resource, subresource, namespace, name]);
                digest.add_digest(subject.digest());
            }
        }
        digest.finish()
    }
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum LookupResult {
    Authenticated(Rc<Caller>),
    Yes,
    /// With the reason, if the caller may see it.
    No(Rc<str>),
    CertRefused(Rc<CertRefusal>),
    /// A TokenReview failed because the API server could not reach one of its authenticators.
    Inconclusive,
    /// Denies the request. Cached as a negative entry.
    Denied(Rc<Denial>),
    /// The callout failed. Never cached.
    Unavailable(Rc<Denial>),
}

/// Why a client certificate authenticates nobody.
#[derive(Debug, PartialEq, Deserialize)]
pub(crate) struct CertRefusal {
    pub reason: Rc<str>,
    /// Given only if a client CA has signed the certificate.
    pub subject: Option<Rc<str>>,
}

#[derive(Debug, PartialEq)]
pub(crate) enum Stop {
    Deny(Denial),
    Pending,
}

impl From<Denial> for Stop {
    fn from(denial: Denial) -> Self {
        Self::Deny(denial)
    }
}

pub(crate) trait Lookups {
    /// Since the Unix epoch.
    fn now(&self) -> Duration;

    fn get(&mut self, lookup: &Lookup) -> Result<LookupResult, Stop>;

    /// What the token claims, if it is a JWT.
    fn jwt(&mut self, token: &Token) -> Option<Rc<JwtSummary>> {
        JwtSummary::parse(token).map(Rc::new)
    }

    fn get_or_deny(&mut self, lookup: &Lookup) -> Result<LookupResult, Stop> {
        match self.get(lookup)? {
            LookupResult::Denied(denial) | LookupResult::Unavailable(denial) => Err(Denial::clone(&denial).into()),
            result => Ok(result),
        }
    }

    /// The caller, or why the credential is not accepted. Expiry is checked on cache hits too.
    fn authenticate(&mut self, lookup: &Lookup) -> Result<Result<Rc<Caller>, Rc<str>>, Stop> {
        Ok(match self.get_or_deny(lookup)? {
            LookupResult::Authenticated(caller) if caller.has_expired(self.now()) => Err("it has expired".into()),
            LookupResult::Authenticated(caller) => Ok(caller),
            LookupResult::No(reason) => Err(reason),
            _ => Err("".into()),
        })
    }

    fn allows(&mut self, subject: &Subject, attrs: &ResourceAttributes) -> Result<bool, Stop> {
        Ok(self.get_or_deny(&Lookup::SubjectAccessReview { subject, attrs })? == LookupResult::Yes)
    }
}
