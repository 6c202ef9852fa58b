//! Kubernetes' `Impersonate-*` headers: reading what a client asks for, and writing our own.

use std::borrow::Cow;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, percent_encode_byte, utf8_percent_encode};
use spokegate_types::names::{is_label, is_subdomain};

use crate::{
    headers::{Edit, Edits, Headers, has_prefix},
    identity::{SERVICE_ACCOUNT_PREFIX, UserInfo, check_extra_key},
    lookup::ResourceAttributes,
    query::has_valid_escapes,
    status::Denial,
};

pub const USER: &str = "impersonate-user";
const UID: &str = "impersonate-uid";
const GROUP: &str = "impersonate-group";
const EXTRA: &str = "impersonate-extra-";

/// Each header costs a SubjectAccessReview.
const MAX_HEADERS: usize = 256;

pub(crate) fn is_impersonation(name: &str) -> bool {
    has_prefix(name, "impersonate-")
}

/// The identity that `kubectl --as` asks for, if any.
pub(crate) fn requested(headers: &Headers) -> Result<Option<UserInfo>, Denial> {
    // The API server takes an empty user or uid for none.
    let is_unset = |name: &str, value: &[u8]| value.is_empty() && matches!(name, USER | UID);
    let matching = || headers.iter().filter(|(name, value)| is_impersonation(name) && !is_unset(name, value));
    match matching().count() {
        0 => return Ok(None),
        1..=MAX_HEADERS => {}
        _ => return Err(Denial::new(431, format!("more than {MAX_HEADERS} Impersonate-* headers; ask for fewer"))),
    }
    let bad_request = |message: &str| Denial::new(400, message);
    if headers.all(USER).count() > 1 || headers.all(UID).count() > 1 {
        return Err(bad_request("the request has more than one Impersonate-User or Impersonate-Uid header; send one"));
    }
    let mut identity = UserInfo::default();
    for (name, value) in matching() {
        let value =
            String::from_utf8(value.to_vec()).map_err(|_| bad_request("Impersonate-* headers must be UTF-8"))?;
        match name {
            USER => identity.username = value,
            UID => identity.uid = value,
            GROUP => identity.groups.push(value),
            _ => {
                let key = name.strip_prefix(EXTRA).and_then(decode_key);
                let key = key
                    .ok_or_else(|| bad_request("an Impersonate-* header is unknown or badly encoded; leave it out"))?;
                check_extra_key(&key)?;
                identity.extra.entry(key).or_default().push(value);
            }
        }
    }
    if identity.username.is_empty() {
        return Err(bad_request("--as-group, --as-uid and extras need a user; add --as (Impersonate-User)"));
    }
    identity.check()?;
    identity.check_own_groups()?;
    Ok(Some(identity))
}

/// The API server accepts a malformed escape literally. We deny it, so that we authorize the key that it will read.
fn decode_key(encoded: &str) -> Option<String> {
    let decoded = percent_decode_str(encoded).decode_utf8().ok()?;
    (has_valid_escapes(encoded) && !decoded.is_empty()).then(|| decoded.into())
}

/// The API server lower-cases a key before it decodes it, so capitals survive only when encoded.
fn encode_key(key: &str) -> String {
    const UNSAFE: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.');
    let mut name = String::from(EXTRA);
    for piece in utf8_percent_encode(key, UNSAFE) {
        if piece.starts_with('%') || !piece.bytes().any(|b| b.is_ascii_uppercase()) {
            name.push_str(piece);
            continue;
        }
        for byte in piece.bytes() {
            if byte.is_ascii_uppercase() { name.push_str(percent_encode_byte(byte)) } else { name.push(byte.into()) }
        }
    }
    name.make_ascii_lowercase();
    name
}

pub(crate) fn write(identity: &UserInfo, edits: &mut Edits) {
    edits.0.push(Edit::AddAll(headers(identity).into()));
}

pub(crate) fn headers(identity: &UserInfo) -> Vec<(Cow<'static, str>, String)> {
    let mut headers = vec![(USER.into(), identity.username.clone())];
    headers.extend((!identity.uid.is_empty()).then(|| (UID.into(), identity.uid.clone())));
    headers.extend(identity.groups.iter().map(|group| (GROUP.into(), group.clone())));
    for (key, values) in &identity.extra {
        let name = encode_key(key);
        headers.extend(values.iter().map(|value| (name.clone().into(), value.clone())));
    }
    headers
}

/// The SubjectAccessReviews that the API server would make to allow impersonating `user`.
pub(crate) fn permissions(user: &UserInfo) -> Vec<ResourceAttributes<'_>> {
    let core = |resource, name| ResourceAttributes { verb: "impersonate", resource, name, ..Default::default() };
    let authn = |resource, name| ResourceAttributes { group: "authentication.k8s.io", ..core(resource, name) };
    let mut all = vec![match service_account(&user.username) {
        Some((namespace, name)) => ResourceAttributes { namespace, ..core("serviceaccounts", name) },
        None => core("users", &user.username),
    }];
    all.extend(user.groups.iter().map(|group| core("groups", group)));
    all.extend((!user.uid.is_empty()).then(|| authn("uids", &user.uid)));
    for (key, values) in &user.extra {
        all.extend(values.iter().map(|value| ResourceAttributes { subresource: key, ..authn("userextras", value) }));
    }
    all
}

/// `user`, with the groups that the API server would add to it.
pub(crate) fn with_implied_groups(mut user: UserInfo) -> UserInfo {
    const UNAUTHENTICATED: &str = "system:unauthenticated";
    if let Some((namespace, _)) = service_account(&user.username).filter(|_| user.groups.is_empty()) {
        user.groups = vec!["system:serviceaccounts".into(), format!("system:serviceaccounts:{namespace}")];
    }
    if user.groups.iter().any(|group| group == UNAUTHENTICATED) {
        return user;
    }
    if user.username == "system:anonymous" {
        user.groups.push(UNAUTHENTICATED.into());
        return user;
    }
    user.authenticated()
}

fn service_account(username: &str) -> Option<(&str, &str)> {
    let (namespace, name) = username.strip_prefix(SERVICE_ACCOUNT_PREFIX)?.split_once(':')?;
    (is_label(namespace) && is_subdomain(name)).then_some((namespace, name))
}
