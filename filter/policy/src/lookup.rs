//! What a decision may need to find out. A decision asks an [`Oracle`], and halts if the answer is
//! not in yet; it then runs again from the start, so it keeps no state of its own.

use std::{rc::Rc, time::Duration};

use serde::Serialize;
use spokegate_types::config::JwtAuthenticator;

use crate::{
    credential::{Certificate, Token},
    fingerprint::{Fingerprint, Key},
    identity::{Caller, Subject},
    jwt::Unverified,
    status::Refusal,
};

pub(crate) enum Question<'a> {
    /// Whose token is this, by the API server's TokenReview?
    Token { token: &'a Token<'a>, audiences: &'a [String] },
    /// Is this one of the API server's signing keys? It is asked anew for each token, so that the
    /// answer is never older than the token.
    OwnKey { token: &'a Token<'a>, key_id: &'a str },
    /// Whose certificate is this, by today's client CAs? Its dates are checked as of `at`, or now.
    Certificate { certificate: &'a Certificate<'a>, trust: &'a str, at: Option<u64> },
    /// Did one of the keys that this cluster has reported sign this token?
    ClusterToken { token: &'a Token<'a>, cluster: &'a str, keys_digest: &'a str },
    /// Has the sidecar looked for a key of this issuer that we do not know?
    Refresh { issuer: usize, key_id: &'a str },
    /// Whose OIDC token is this, if its signature holds?
    Oidc { issuer: usize, rules: &'a JwtAuthenticator, token: &'a Token<'a>, jwt: &'a Unverified },
    /// Does RBAC allow this?
    Access { who: &'a Subject, what: &'a Attributes<'a> },
}

/// The `resourceAttributes` of a SubjectAccessReview.
#[derive(Debug, Default, PartialEq, Serialize)]
pub(crate) struct Attributes<'a> {
    pub verb: &'a str,
    pub group: &'a str,
    pub resource: &'a str,
    pub subresource: &'a str,
    pub namespace: &'a str,
    pub name: &'a str,
}

impl Question<'_> {
    /// `issuers` is a digest of the OIDC issuers and their keys, on which some answers depend.
    pub fn key(&self, issuers: &Key) -> Key {
        let mut print = Fingerprint::default();
        match self {
            Self::Token { token, audiences } => {
                print.add(&["token", token.expose()]);
                audiences.iter().for_each(|audience| print.add(&[audience]));
            }
            Self::OwnKey { token, .. } => print.add(&["key", token.expose()]),
            Self::Certificate { certificate, trust, at } => {
                print.add(&["certificate", &certificate.hash, trust]);
                at.iter().for_each(|at| print.add(&[&at.to_string()]));
            }
            Self::ClusterToken { token, cluster, keys_digest } => {
                print.add(&["cluster token", token.expose(), cluster, keys_digest]);
            }
            Self::Refresh { issuer, key_id } => print.add(&["refresh", &issuer.to_string(), key_id]),
            Self::Oidc { token, .. } => {
                print.add(&["oidc", token.expose()]);
                print.add_key(issuers);
            }
            Self::Access { who, what } => {
                let Attributes { verb, group, resource, subresource, namespace, name } = what;
                print.add(&["access", verb, group, resource, subresource, namespace, name]);
                print.add_key(who.key());
            }
        }
        print.finish()
    }
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Answer {
    Known(Rc<Caller>),
    Yes,
    /// With the reason, if there is one that the caller may read.
    No(Rc<str>),
    /// A TokenReview failed because the API server could not reach one of its authenticators.
    Inconclusive,
    /// The request ends here, and so does the next one like it.
    Refused(Rc<Refusal>),
    /// Nobody could be asked. This is never kept.
    Unavailable(Rc<Refusal>),
}

#[derive(Debug, PartialEq)]
pub(crate) enum Halt {
    Refuse(Refusal),
    Wait,
}

impl From<Refusal> for Halt {
    fn from(refusal: Refusal) -> Self {
        Self::Refuse(refusal)
    }
}

pub(crate) trait Oracle {
    /// Since the Unix epoch.
    fn now(&self) -> Duration;

    fn lookup(&mut self, question: &Question) -> Result<Answer, Halt>;

    fn ask(&mut self, question: &Question) -> Result<Answer, Halt> {
        match self.lookup(question)? {
            Answer::Refused(refusal) | Answer::Unavailable(refusal) => Err(Refusal::clone(&refusal).into()),
            answer => Ok(answer),
        }
    }

    /// The caller, or the reason why the credential does not count. Expiry is checked each time.
    fn identify(&mut self, question: &Question) -> Result<Result<Rc<Caller>, Rc<str>>, Halt> {
        Ok(match self.ask(question)? {
            Answer::Known(caller) if caller.has_expired(self.now()) => Err("it has expired".into()),
            Answer::Known(caller) => Ok(caller),
            Answer::No(reason) => Err(reason),
            _ => Err("".into()),
        })
    }

    fn allows(&mut self, who: &Subject, what: &Attributes) -> Result<bool, Halt> {
        Ok(self.ask(&Question::Access { who, what })? == Answer::Yes)
    }
}
