//! The credential of an open stream, and whether it is still valid.

use std::{rc::Rc, time::Duration};

use spokegate_types::names::ClusterName;

use crate::{
    credential::{ClientCert, Token},
    digest::{Digest, DigestBuilder, to_hex},
    identity::Caller,
    jwt::UnverifiedJwt,
    lookup::{Lookup, LookupResult, Lookups, Stop},
};

/// An authenticator whose clock is ahead of ours rejects a token this long before we see it expire.
const CLOCK_SKEW: Duration = Duration::from_secs(30);

/// The credential with which a stream was allowed.
pub(crate) struct StreamCredential {
    pub data: CredentialData,
    /// `None` on the agent, and for a request to the fleet API.
    pub cluster: Option<ClusterName>,
    /// `None` for a pass-through token.
    pub caller: Option<Rc<Caller>>,
}

pub(crate) enum CredentialData {
    ClientCert(ClientCert<'static>),
    Oidc(Token<'static>),
    TokenReview(Token<'static>),
    PassThrough(Token<'static>),
    /// Of an inner request. The outer request has the credential, and the ticket ends with that request.
    Ticket(TicketId),
}

/// Identifies a ticket without holding its secret.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct TicketId {
    pub slot: u32,
    pub digest: Digest,
}

impl TicketId {
    /// The audit field `fleetRequest`, which ties the inner requests to the outer one. No caller can choose it.
    pub fn request_id(&self) -> String {
        to_hex(&self.digest[..16])
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum StreamKind {
    Watch,
    /// A watch whose `timeoutSeconds` ends it when its credential expires.
    TimedWatch,
    Other,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Validity {
    Valid,
    /// The lookup failed. Streams stay open.
    Unknown,
    /// It has expired, or is an opaque token that no longer works.
    Expired,
    /// With the reason, for the audit record.
    Revoked(Rc<str>),
}

impl StreamCredential {
    /// Streams with equal keys form one `StreamGroup`, and are revalidated together.
    pub fn key(&self) -> Digest {
        let request_id;
        let (kind, value) = match &self.data {
            CredentialData::ClientCert(certificate) => ("certificate", &*certificate.hash),
            CredentialData::Oidc(token) => ("oidc", token.expose()),
            CredentialData::TokenReview(token) => ("reviewed", token.expose()),
            CredentialData::PassThrough(token) => ("pass-through", token.expose()),
            CredentialData::Ticket(id) => {
                request_id = id.request_id();
                ("ticket", request_id.as_str())
            }
        };
        let mut digest = DigestBuilder::default();
        digest.add(&[kind, value, self.cluster.as_ref().map_or("", ClusterName::as_str)]);
        if let CredentialData::ClientCert(certificate) = &self.data {
            digest.add(&[certificate.intermediates()]);
        }
        if let Some(caller) = &self.caller {
            digest.add_digest(caller.subject().digest());
            caller.grants().into_iter().for_each(|grants| digest.add_digest(&grants.digest));
        }
        digest.finish()
    }

    /// In Unix seconds. A token that was accepted after its `exp` counts as having none.
    pub fn expiry(&self, allowed_at: Duration) -> Option<u64> {
        match &self.data {
            CredentialData::ClientCert(_) | CredentialData::Oidc(_) => self.caller.as_ref()?.expiry(),
            CredentialData::TokenReview(token) | CredentialData::PassThrough(token) => {
                UnverifiedJwt::parse(token)?.expiry().filter(|expiry| *expiry > allowed_at.as_secs())
            }
            CredentialData::Ticket(_) => None,
        }
    }

    /// Identifies the user across credentials. A managed cluster's user never collides with a hub user.
    pub fn user(&self) -> Option<String> {
        match (&self.caller, &self.data) {
            // A valid ticket does not show that its user still authenticates.
            (_, CredentialData::Ticket(_)) => None,
            (Some(caller), _) => Some(caller.subject().username.clone()),
            (None, CredentialData::PassThrough(token)) => {
                let jwt = UnverifiedJwt::parse(token)?;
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

/// Revalidates an unexpired token by TokenReview. If it is valid, also returns the current caller.
pub(crate) fn token_review(
    token: &Token,
    audiences: &[String],
    lookups: &mut impl Lookups,
) -> Result<(Validity, Option<Rc<Caller>>), Stop> {
    let validity = match lookups.get(&Lookup::TokenReview { token, audiences })? {
        LookupResult::Authenticated(caller) => return Ok((Validity::Valid, Some(caller))),
        LookupResult::Inconclusive | LookupResult::Unavailable(_) => Validity::Unknown,
        _ => match UnverifiedJwt::parse(token).map(|jwt| jwt.expiry()) {
            // For an opaque token, expiry and revocation are indistinguishable.
            None => Validity::Expired,
            Some(Some(expiry)) if (lookups.now() + CLOCK_SKEW).as_secs() >= expiry => Validity::Expired,
            Some(_) => Validity::Revoked("the API server rejects the token".into()),
        },
    };
    Ok((validity, None))
}
