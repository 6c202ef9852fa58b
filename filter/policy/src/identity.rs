//! The caller's identity, its validation, and the `x-spokegate-identity` header that carries it from hub to agent.

use std::{collections::BTreeMap, ops::Deref, rc::Rc};

use serde::{Deserialize, Serialize};
use spokegate_types::{
    access::RESERVED_GROUP_PREFIX,
    config::{Capability, OCM_GROUPS, is_built_in, matches_pattern},
    names::is_subdomain,
};

use crate::{
    digest::{Digest, DigestBuilder},
    grants::Grants,
    status::{Denial, quote},
};

pub(crate) const AUTHENTICATED: &str = "system:authenticated";
/// Followed by `<namespace>:<name>`, it is the user name of a ServiceAccount.
pub(crate) const SERVICE_ACCOUNT_PREFIX: &str = "system:serviceaccount:";
pub(crate) const CREDENTIAL_ID: &str = "authentication.kubernetes.io/credential-id";
/// Only the gateway sets extras under this prefix.
const RESERVED_EXTRA_PREFIX: &str = "spokegate.io/";

/// Each group and each value of an extra becomes a header. Both limits leave room, within the API
/// server's 1 MiB of headers, for their names and for the caller's own headers.
const MAX_VALUES: usize = 4096;
const MAX_BYTES: usize = 192 * 1024;
/// A field of over 256 KiB would close the HTTP/2 connection to the agent, which all callers share.
const MAX_HEADER_BYTES: usize = 240 * 1024;

/// Kubernetes' `UserInfo`. Its JSON is also the value of the identity header.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct UserInfo {
    pub username: String,
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub uid: String,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub groups: Vec<String>,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub extra: BTreeMap<String, Vec<String>>,
}

impl UserInfo {
    /// Adds `system:authenticated`, as the API server does.
    pub fn authenticated(mut self) -> Self {
        if !self.groups.iter().any(|group| group == AUTHENTICATED) {
            self.groups.push(AUTHENTICATED.into());
        }
        self
    }

    /// Denies an identity that headers cannot carry unchanged. Sanitizing it could turn it into another user.
    pub fn check(&self) -> Result<(), Denial> {
        let values =
            || [&self.username, &self.uid].into_iter().chain(&self.groups).chain(self.extra.values().flatten());
        if self.username.is_empty() {
            return Err(Denial::new(403, "the identity has no user name; ask the admin of its provider"));
        }
        let keys: usize = self.extra.iter().map(|(key, values)| key.len() * values.len()).sum();
        if values().count() > MAX_VALUES || keys + values().map(String::len).sum::<usize>() > MAX_BYTES {
            return Err(too_large());
        }
        if let Some(value) = values().find(|value| !is_header_safe(value)) {
            let cause = "has a control character, or a space at one end, so a header cannot carry it unchanged";
            return Err(Denial::new(403, format!("the name {} {cause}; have it renamed", quote(value))));
        }
        self.extra.keys().try_for_each(|key| check_extra_key(key))
    }

    /// Denies groups that a caller has, or asks for, if one is reserved for AccessPolicies.
    pub fn check_own_groups(&self) -> Result<(), Denial> {
        self.groups.iter().find(|group| group.starts_with(RESERVED_GROUP_PREFIX)).map_or(Ok(()), |group| {
            let cause = format!("only the gateway gives the group {}, by an AccessPolicy", quote(group));
            Err(Denial::new(403, format!("{cause}. Leave it out, or have it removed from your identity")))
        })
    }

    fn has_built_in_name(&self) -> bool {
        is_built_in(&self.username)
            || self.groups.iter().any(|group| is_built_in(group) || matches_pattern(OCM_GROUPS, group))
    }
}

/// The identity header, as the agent reads it.
#[derive(Debug, Default)]
pub(crate) struct HubIdentity {
    pub user: UserInfo,
    /// The AccessPolicies whose groups the hub gives for this request.
    pub access: Vec<String>,
    /// The AccessRequests by which it gives them.
    pub requests: Vec<String>,
}

impl HubIdentity {
    pub fn from_header(value: &[u8]) -> Result<Self, Denial> {
        /// A field that a newer hub adds may be a restriction, so an unknown one is refused.
        #[derive(Deserialize)]
        #[serde(deny_unknown_fields)]
        struct Strict {
            username: String,
            #[serde(default)]
            uid: String,
            #[serde(default)]
            groups: Vec<String>,
            #[serde(default)]
            extra: BTreeMap<String, Vec<String>>,
            #[serde(default)]
            access: Vec<String>,
            #[serde(default)]
            requests: Vec<String>,
            /// Only parsed: this agent implements every `Capability` that it can deserialize.
            #[serde(default, rename = "requires")]
            _requires: Vec<Capability>,
        }
        let Strict { username, uid, groups, extra, access, requests, .. } = serde_json::from_slice(value)
            .map_err(|_| Denial::new(403, "the agent cannot read the identity that the hub sent; upgrade the agent"))?;
        let user = UserInfo { username, uid, groups, extra };
        user.check()?;
        if access.len() + requests.len() > MAX_VALUES {
            return Err(too_large());
        }
        if let Some(name) = access.iter().chain(&requests).find(|name| !is_subdomain(name)) {
            return Err(Denial::new(403, format!("the hub sent {} as the name of a policy or request", quote(name))));
        }
        Ok(Self { user, access, requests })
    }
}

pub(crate) fn check_extra_key(key: &str) -> Result<(), Denial> {
    if key.get(..RESERVED_EXTRA_PREFIX.len()).is_some_and(|start| start.eq_ignore_ascii_case(RESERVED_EXTRA_PREFIX)) {
        return Err(Denial::new(403, format!("only the gateway may set the extra {}; leave it out", quote(key))));
    }
    Ok(())
}

fn too_large() -> Denial {
    let limit = format!("{MAX_VALUES} groups and extras, or {MAX_BYTES} bytes");
    Denial::new(431, format!("the identity has more than {limit}; sign in with fewer groups"))
}

fn is_header_safe(value: &str) -> bool {
    value.trim_matches([' ', '\t']).len() == value.len() && value.bytes().all(|b| b == b'\t' || !b.is_ascii_control())
}

/// The user of a SubjectAccessReview. Its digest is computed once, not per lookup.
#[derive(Debug, PartialEq, Eq)]
pub(crate) struct Subject {
    identity: UserInfo,
    digest: Digest,
}

impl Subject {
    pub fn new(identity: UserInfo) -> Rc<Self> {
        let UserInfo { username, uid, groups, extra } = &identity;
        let mut digest = DigestBuilder::default();
        digest.add(&[username, uid]);
        groups.iter().for_each(|group| digest.add(&[group]));
        for (key, values) in extra {
            values.iter().for_each(|value| digest.add(&[key, value]));
        }
        Rc::new(Self { digest: digest.finish(), identity })
    }

    pub fn digest(&self) -> &Digest {
        &self.digest
    }
}

impl Deref for Subject {
    type Target = UserInfo;

    fn deref(&self) -> &UserInfo {
        &self.identity
    }
}

/// An authenticated and validated user. Only this type can become the identity header.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Caller {
    subject: Rc<Subject>,
    /// Encoded once per cache entry, not per request.
    header: Rc<str>,
    /// Unix seconds.
    expiry: Option<u64>,
    has_built_in_name: bool,
    /// The key id of the CA that vouches for a client certificate.
    client_ca: Option<Rc<str>>,
    /// On the cluster of one request. A cached caller has none.
    grants: Option<Rc<Grants>>,
}

#[derive(Serialize)]
struct Header<'a> {
    #[serde(flatten)]
    identity: &'a UserInfo,
    /// The agent replica that reported its capabilities may not be the one that serves the request. One that does not
    /// know this field, or a value of it, denies the request.
    #[serde(skip_serializing_if = "Option::is_none")]
    requires: Option<[Capability; 1]>,
}

impl Caller {
    pub fn new(identity: UserInfo, expiry: Option<u64>) -> Result<Self, Denial> {
        identity.check()?;
        identity.check_own_groups()?;
        let has_built_in_name = identity.has_built_in_name();
        let header = Header { identity: &identity, requires: has_built_in_name.then_some([Capability::BuiltInNames]) };
        let header = serde_json::to_string(&header).map_err(|error| Denial::new(500, error.to_string()))?;
        if header.len() > MAX_HEADER_BYTES {
            return Err(too_large());
        }
        let (subject, header) = (Subject::new(identity), header.into());
        Ok(Self { subject, header, expiry, has_built_in_name, client_ca: None, grants: None })
    }

    pub fn with_client_ca(self, client_ca: Option<Rc<str>>) -> Self {
        Self { client_ca, ..self }
    }

    pub fn with_grants(&self, grants: Rc<Grants>) -> Result<Self, Denial> {
        if grants.header.len() > MAX_HEADER_BYTES {
            return Err(too_large());
        }
        Ok(Self { grants: Some(grants), ..self.clone() })
    }

    pub fn client_ca(&self) -> Option<&str> {
        self.client_ca.as_deref()
    }

    pub fn grants(&self) -> Option<&Grants> {
        self.grants.as_deref()
    }

    pub fn subject(&self) -> &Rc<Subject> {
        &self.subject
    }

    pub fn header(&self) -> &Rc<str> {
        self.grants().map_or(&self.header, |grants| &grants.header)
    }

    pub fn header_without_grants(&self) -> &str {
        &self.header
    }

    pub fn has_built_in_name(&self) -> bool {
        self.has_built_in_name
    }

    pub fn expiry(&self) -> Option<u64> {
        self.expiry
    }

    pub fn has_expired(&self, now: std::time::Duration) -> bool {
        self.expiry.is_some_and(|expiry| now.as_secs() >= expiry)
    }
}
