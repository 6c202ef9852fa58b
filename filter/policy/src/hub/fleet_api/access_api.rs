//! The decision on a request under `/_fleet/access/`. The sidecar serves these, and learns the caller from a header.

use spokegate_types::{
    access::{AccessCaller, CALLER_HEADER},
    fleet_url::{ACCESS, ACCESS_CHECK},
    upstreams::ACCESS_API,
};

use crate::{
    headers::Edits,
    hub::{access, fleet::Fleet},
    identity::{Caller, SERVICE_ACCOUNT_PREFIX, UserInfo},
    impersonation::is_impersonation,
    jwt::UnverifiedJwt,
    lookup::{Lookups, Stop},
    request::{Request, split_query},
    status::Denial,
    validity::CredentialData,
};

const MAX_PATH_BYTES: usize = 512;

pub(super) enum Verdict {
    /// The JSON of the check.
    Checked(String),
    ForSidecar,
}

/// What needs no caller.
pub(super) fn check_form(request: &Request, path: &str) -> Result<(), Denial> {
    let is_name = |segment: &str| {
        let is_allowed = |byte: u8| byte.is_ascii_lowercase() || byte.is_ascii_digit() || b"-.".contains(&byte);
        !segment.is_empty() && !segment.starts_with('.') && segment.bytes().all(is_allowed)
    };
    if path.len() > MAX_PATH_BYTES || !path.strip_prefix(ACCESS).is_some_and(|rest| rest.split('/').all(is_name)) {
        return Err(Denial::new(400, format!("this is no URL under {ACCESS}; see `spokegate access --help`")));
    }
    // A page of another origin cannot send this type without a preflight, which gets a 405.
    let media_type = request.headers.text("content-type").and_then(|value| value.split(';').next());
    let is_json = media_type.is_some_and(|media_type| media_type.trim().eq_ignore_ascii_case("application/json"));
    match (request.method(), request.is_upgrade()) {
        ("GET", false) => Ok(()),
        ("POST", false) if path != ACCESS_CHECK && is_json => Ok(()),
        ("POST", false) if path != ACCESS_CHECK => {
            Err(Denial::new(415, "an access action is a POST with a JSON body; send Content-Type: application/json"))
        }
        _ => Err(Denial::new(405, format!("{ACCESS} takes only GET, and POST for an action"))),
    }
}

/// Adds to `edits` what the sidecar needs.
pub(super) fn decide(
    fleet: &Fleet,
    request: &Request,
    (caller, credential): (&Caller, &CredentialData),
    lookups: &mut impl Lookups,
    edits: &mut Edits,
) -> Result<Verdict, Stop> {
    if request.headers.iter().any(|(name, value)| is_impersonation(name) && !value.is_empty()) {
        return Err(Denial::new(403, "access requests are made and decided in your own name; leave out --as").into());
    }
    let (path, query) = split_query(request.url()?);
    if path == ACCESS_CHECK {
        return access::answer_check(fleet, caller.subject(), query, lookups).map(Verdict::Checked);
    }
    // Someone who is locked out of a cluster must not approve another's way into it. They may still deny and revoke.
    if path.ends_with("/approve") {
        access::check_any_lock(fleet, caller.subject(), lookups.now())?;
    }
    let unknown = || Denial::new(500, "the gateway cannot tell who vouches for you");
    let UserInfo { username, uid, groups, extra } = UserInfo::clone(caller.subject());
    let authority = authority(caller, credential).ok_or_else(unknown)?;
    let json =
        serde_json::to_string(&AccessCaller { username, uid, groups, extra, authority }).map_err(|_| unknown())?;
    edits.add(CALLER_HEADER, json);
    edits.route(ACCESS_API);
    Ok(Verdict::ForSidecar)
}

fn authority(caller: &Caller, credential: &CredentialData) -> Option<String> {
    match credential {
        CredentialData::ClientCert(_) => Some(format!("ca:{}", caller.client_ca()?)),
        // The token has been verified with the keys of the issuer that it names.
        CredentialData::Oidc(token) => Some(format!("oidc:{}", UnverifiedJwt::parse(token)?.issuer()?)),
        // The API server may have several issuers, and one person can often get a ServiceAccount's token too.
        CredentialData::TokenReview(_) if caller.subject().username.starts_with(SERVICE_ACCOUNT_PREFIX) => {
            Some("tokenReview:serviceAccount".into())
        }
        CredentialData::TokenReview(token) => {
            Some(match UnverifiedJwt::parse(token).as_ref().and_then(UnverifiedJwt::issuer) {
                Some(issuer) => format!("tokenReview:iss:{issuer}"),
                None => "tokenReview".into(),
            })
        }
        CredentialData::PassThrough(_) | CredentialData::Ticket(_) => None,
    }
}
