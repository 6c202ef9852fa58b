//! The credential of an open stream, and whether it still holds.

use std::{rc::Rc, time::Duration};

use spokegate_types::names::ClusterName;

use crate::{
    credential::{Certificate, Token},
    fingerprint::{Fingerprint, Key},
    identity::Caller,
    jwt::Unverified,
    lookup::{Answer, Halt, Oracle, Question},
};

/// An authenticator whose clock is ahead of ours rejects a token this long before we see it expire.
const CLOCK_SKEW: Duration = Duration::from_secs(30);

/// What a stream was admitted with.
pub(crate) struct StreamCredential {
    pub secret: Secret,
    /// `None` on the agent.
    pub cluster: Option<ClusterName>,
    /// `None` for a token that passes through.
    pub caller: Option<Rc<Caller>>,
}

pub(crate) enum Secret {
    Certificate(Certificate<'static>),
    Oidc(Token<'static>),
    Reviewed(Token<'static>),
    PassThrough(Token<'static>),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum StreamKind {
    Watch,
    /// A watch whose `timeoutSeconds` ends it when its credential expires.
    LimitedWatch,
    Other,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Validity {
    Valid,
    /// Nobody could be asked, which ends nothing.
    Unknown,
    /// It has expired, or is an opaque token that no longer works.
    Expired,
    /// With the reason, for the audit record.
    Revoked(Rc<str>),
}

impl StreamCredential {
    /// Streams with equal keys are checked as one.
    pub fn key(&self) -> Key {
        let (kind, secret) = match &self.secret {
            Secret::Certificate(certificate) => ("certificate", &*certificate.hash),
            Secret::Oidc(token) => ("oidc", token.expose()),
            Secret::Reviewed(token) => ("reviewed", token.expose()),
            Secret::PassThrough(token) => ("pass-through", token.expose()),
        };
        let mut print = Fingerprint::default();
        print.add(&[kind, secret, self.cluster.as_ref().map_or("", ClusterName::as_str)]);
        if let Some(caller) = &self.caller {
            print.add_key(caller.identity().key());
        }
        print.finish()
    }

    /// In Unix seconds. A token that was accepted after its `exp` counts as having none.
    pub fn expiry(&self, admitted: Duration) -> Option<u64> {
        match &self.secret {
            Secret::Certificate(_) | Secret::Oidc(_) => self.caller.as_ref()?.expiry(),
            Secret::Reviewed(token) | Secret::PassThrough(token) => {
                Unverified::read(token)?.expiry().filter(|expiry| *expiry > admitted.as_secs())
            }
        }
    }

    /// Names the user across credentials. A cluster's own user is no user of the hub.
    pub fn user(&self) -> Option<String> {
        match (&self.caller, &self.secret) {
            (Some(caller), _) => Some(caller.identity().username.clone()),
            (None, Secret::PassThrough(token)) => {
                let jwt = Unverified::read(token)?;
                // No hub user's name has a line break.
                Some(format!(
                    "{}\n{}\n{}",
                    self.cluster.as_ref()?,
                    jwt.text("iss").unwrap_or_default(),
                    jwt.text("sub")?
                ))
            }
            (None, _) => None,
        }
    }
}

/// Asks the API server about a token that has not expired. If it is valid, the caller comes too.
pub(crate) fn review(
    token: &Token,
    audiences: &[String],
    oracle: &mut impl Oracle,
) -> Result<(Validity, Option<Rc<Caller>>), Halt> {
    let validity = match oracle.lookup(&Question::Token { token, audiences })? {
        Answer::Known(caller) => return Ok((Validity::Valid, Some(caller))),
        Answer::Inconclusive | Answer::Unavailable(_) => Validity::Unknown,
        _ => match Unverified::read(token).map(|jwt| jwt.expiry()) {
            // Nothing tells an opaque token that has expired from one that was revoked.
            None => Validity::Expired,
            Some(Some(expiry)) if (oracle.now() + CLOCK_SKEW).as_secs() >= expiry => Validity::Expired,
            Some(_) => Validity::Revoked("the API server rejects the token".into()),
        },
    };
    Ok((validity, None))
}
