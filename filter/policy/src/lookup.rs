//! What a decision may need to find out. A decision asks an [`Oracle`], and halts if the answer is
//! not in yet; it then runs again from the start, so it keeps no state of its own.

use std::{rc::Rc, time::Duration};

use serde::Serialize;
use spokegate_types::config::JwtAuthenticator;

use crate::{
    credential::{ClientCert, Token},
    digest::{Digest, DigestBuilder},
    identity::{Caller, Subject},
    jwt::UnverifiedJwt,
    status::Denial,
};

pub(crate) enum Lookup<'a> {
    /// Whose token is this, by the API server's TokenReview?
    TokenReview { token: &'a Token<'a>, audiences: &'a [String] },
    /// Is this one of the API server's signing keys? It is asked anew for each token, so that the
    /// answer is never older than the token.
    HubSigningKey { token: &'a Token<'a>, key_id: &'a str },
    /// Whose certificate is this, by today's client CAs? Its dates are checked as of `at`, or now.
    ClientCert { certificate: &'a ClientCert<'a>, trust: &'a str, at: Option<u64> },
    /// Did one of the keys that this cluster has reported sign this token?
    ClusterToken { token: &'a Token<'a>, cluster: &'a str, keys_digest: &'a str },
    /// Has the sidecar looked for a key of this issuer that we do not know?
    JwksRefresh { issuer: usize, key_id: &'a str },
    /// Whose OIDC token is this, if its signature holds?
    Oidc { issuer: usize, rules: &'a JwtAuthenticator, token: &'a Token<'a>, jwt: &'a UnverifiedJwt },
    /// Does RBAC allow this?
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
    /// `issuers` is a digest of the OIDC issuers and their keys, on which some answers depend.
    pub fn cache_key(&self, issuers: &Digest) -> Digest {
        let mut digest = DigestBuilder::default();
        match self {
            Self::TokenReview { token, audiences } => {
                digest.add(&["token", token.expose()]);
                audiences.iter().for_each(|audience| digest.add(&[audience]));
            }
            Self::HubSigningKey { token, .. } => digest.add(&["key", token.expose()]),
            Self::ClientCert { certificate, trust, at } => {
                digest.add(&["certificate", &certificate.hash, trust]);
                at.iter().for_each(|at| digest.add(&[&at.to_string()]));
            }
            Self::ClusterToken { token, cluster, keys_digest } => {
                digest.add(&["cluster token", token.expose(), cluster, keys_digest]);
            }
            Self::JwksRefresh { issuer, key_id } => digest.add(&["refresh", &issuer.to_string(), key_id]),
            Self::Oidc { token, .. } => {
                digest.add(&["oidc", token.expose()]);
                digest.add_digest(issuers);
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
    /// With the reason, if there is one that the caller may read.
    No(Rc<str>),
    /// A TokenReview failed because the API server could not reach one of its authenticators.
    Inconclusive,
    /// The request ends here, and so does the next one like it.
    Denied(Rc<Denial>),
    /// Nobody could be asked. This is never kept.
    Unavailable(Rc<Denial>),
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

    fn get_or_deny(&mut self, lookup: &Lookup) -> Result<LookupResult, Stop> {
        match self.get(lookup)? {
            LookupResult::Denied(denial) | LookupResult::Unavailable(denial) => Err(Denial::clone(&denial).into()),
            result => Ok(result),
        }
    }

    /// The caller, or the reason why the credential does not count. Expiry is checked each time.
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
