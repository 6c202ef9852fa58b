//! Kubernetes' `Impersonate-*` headers: reading what a client asks for, and writing our own.

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, percent_encode_byte, utf8_percent_encode};
use spokegate_types::names::{is_label, is_subdomain};

use crate::{
    headers::{Edits, Headers, begins},
    identity::{Identity, check_extra_key},
    lookup::Attributes,
    status::Refusal,
};

pub const USER: &str = "impersonate-user";
const UID: &str = "impersonate-uid";
const GROUP: &str = "impersonate-group";
const EXTRA: &str = "impersonate-extra-";

/// Each header costs a review.
const MAX_HEADERS: usize = 256;

pub(crate) fn is_impersonation(name: &str) -> bool {
    begins(name, "impersonate-")
}

/// The identity that `kubectl --as` asks for, if any.
pub(crate) fn requested(headers: &Headers) -> Result<Option<Identity>, Refusal> {
    let asked = || headers.0.iter().filter(|(name, _)| is_impersonation(name));
    match asked().count() {
        0 => return Ok(None),
        1..=MAX_HEADERS => {}
        _ => return Err(Refusal::new(431, format!("more than {MAX_HEADERS} Impersonate-* headers; ask for fewer"))),
    }
    let bad = |message: &str| Refusal::new(400, message);
    if headers.all(USER).count() > 1 || headers.all(UID).count() > 1 {
        return Err(bad("the request has more than one Impersonate-User or Impersonate-Uid header; send one"));
    }
    let mut identity = Identity::default();
    for (name, value) in asked() {
        let value = String::from_utf8(value.clone()).map_err(|_| bad("Impersonate-* headers must be UTF-8"))?;
        match name.as_str() {
            USER => identity.username = value,
            UID => identity.uid = value,
            GROUP => identity.groups.push(value),
            _ => {
                let key = name.strip_prefix(EXTRA).and_then(decode_key);
                let key =
                    key.ok_or_else(|| bad("an Impersonate-* header is unknown or badly encoded; leave it out"))?;
                check_extra_key(&key)?;
                identity.extra.entry(key).or_default().push(value);
            }
        }
    }
    if identity.username.is_empty() {
        return Err(bad("--as-group, --as-uid and extras need a user; add --as (Impersonate-User)"));
    }
    identity.check()?;
    Ok(Some(identity))
}

/// The API server takes a key with a broken escape as it stands. We refuse one, so that the key
/// that we review is the key that it reads.
fn decode_key(encoded: &str) -> Option<String> {
    let is_escape = |after: &str| after.get(..2).is_some_and(|hex| hex.bytes().all(|b| b.is_ascii_hexdigit()));
    let decoded = percent_decode_str(encoded).decode_utf8().ok()?;
    (encoded.split('%').skip(1).all(is_escape) && !decoded.is_empty()).then(|| decoded.into())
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

pub(crate) fn write(identity: &Identity, edits: &mut Edits) {
    edits.add(USER, identity.username.clone());
    if !identity.uid.is_empty() {
        edits.add(UID, identity.uid.clone());
    }
    for group in &identity.groups {
        edits.add(GROUP, group.clone());
    }
    for (key, values) in &identity.extra {
        let name = encode_key(key);
        for value in values {
            edits.add(name.clone(), value.clone());
        }
    }
}

/// What the API server would check before it let someone act as `wanted`.
pub(crate) fn permissions(wanted: &Identity) -> Vec<Attributes<'_>> {
    let core = |resource, name| Attributes { verb: "impersonate", resource, name, ..Attributes::default() };
    let named = |resource, name| Attributes { group: "authentication.k8s.io", ..core(resource, name) };
    let mut all = vec![match service_account(&wanted.username) {
        Some((namespace, name)) => Attributes { namespace, ..core("serviceaccounts", name) },
        None => core("users", &wanted.username),
    }];
    all.extend(wanted.groups.iter().map(|group| core("groups", group)));
    all.extend((!wanted.uid.is_empty()).then(|| named("uids", &wanted.uid)));
    for (key, values) in &wanted.extra {
        all.extend(values.iter().map(|value| Attributes { subresource: key, ..named("userextras", value) }));
    }
    all
}

/// `wanted`, with the groups that the API server would add to it.
pub(crate) fn completed(mut wanted: Identity) -> Identity {
    const UNAUTHENTICATED: &str = "system:unauthenticated";
    if let Some((namespace, _)) = service_account(&wanted.username).filter(|_| wanted.groups.is_empty()) {
        wanted.groups = vec!["system:serviceaccounts".into(), format!("system:serviceaccounts:{namespace}")];
    }
    if wanted.groups.iter().any(|group| group == UNAUTHENTICATED) {
        return wanted;
    }
    if wanted.username == "system:anonymous" {
        wanted.groups.push(UNAUTHENTICATED.into());
        return wanted;
    }
    wanted.authenticated()
}

fn service_account(username: &str) -> Option<(&str, &str)> {
    let (namespace, name) = username.strip_prefix("system:serviceaccount:")?.split_once(':')?;
    (is_label(namespace) && is_subdomain(name)).then_some((namespace, name))
}
