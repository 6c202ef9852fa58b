//! The agent's decision on a request, and its revalidation of open streams.

use spokegate_types::{
    config::{Access, AgentConfig},
    header_names, upstreams,
};

use super::{
    access_groups, http1,
    identity_cache::{MappedIdentity, MappedIdentityCache},
    impersonate::authorize_as,
    service,
};
use crate::{
    credential::{Credential, no_credential},
    headers::{AUTHORIZATION, Edit, Edits, is_internal},
    impersonation::{self, is_impersonation},
    jwt::{JwtSummary, UnverifiedJwt},
    lookup::{Lookups, Stop},
    request::{Request, split_query},
    request_info::RequestInfo,
    status::Denial,
    url::ServiceUrl,
    validity::{CredentialData, StreamCredential, StreamKind, Validity, token_review},
};

pub(crate) struct Allowed {
    pub edits: Edits,
    /// A pass-through token. Only this cluster can say when it is revoked.
    pub credential: Option<(StreamCredential, StreamKind)>,
}

pub(crate) fn decide(
    config: &AgentConfig,
    request: &Request,
    identities: &mut MappedIdentityCache,
    lookups: &mut impl Lookups,
) -> Result<Allowed, Stop> {
    Credential::check_unambiguous(&request.headers)?;
    let mut headers = request.headers.all(header_names::IDENTITY);
    let caller = match (headers.next(), headers.next()) {
        (None, _) => None,
        (Some(header), None) => Some(identities.get_or_map(header, &config.mapping)?),
        _ => return Err(Denial::new(400, "the request has more than one identity header").into()),
    };
    let token = match caller.is_none().then(|| Credential::of(&request.headers)).transpose()? {
        Some(Credential::Bearer(token)) => Some(token),
        _ => None,
    };
    if let Some(token) = &token
        && !config.pass_through.allows(lookups.jwt(token).as_deref().and_then(JwtSummary::service_account))
    {
        return Err(no_credential().into());
    }
    let url = request.url()?;
    let (edits, kind) = match (ServiceUrl::parse(url)?, caller) {
        (Some(url), caller) => {
            let caller = caller.map(|caller| caller.subject.clone());
            let (edits, access) = service::decide(config, request, &url, caller, lookups)?;
            // An open Service has tokens of its own.
            (edits, (access != Access::Open).then_some(StreamKind::Other))
        }
        (None, Some(caller)) => (impersonate(config, request, &caller, lookups)?, None),
        (None, None) if token.is_none() => return Err(no_credential().into()),
        (None, None) => {
            let kind =
                if RequestInfo::parse(request, url).verb == "watch" { StreamKind::Watch } else { StreamKind::Other };
            (pass_through(config, request)?, Some(kind))
        }
    };
    let data = token.map(|token| CredentialData::PassThrough(token.into_owned()));
    let credential = data.map(|data| StreamCredential { data, cluster: None, caller: None });
    Ok(Allowed { edits, credential: credential.zip(kind) })
}

/// Revalidates the pass-through token of open streams.
pub(crate) fn revalidate(
    credential: &StreamCredential,
    has_expired: bool,
    lookups: &mut impl Lookups,
) -> Result<Validity, Stop> {
    let CredentialData::PassThrough(token) = &credential.data else { return Ok(Validity::Unknown) };
    let validity = if has_expired { Validity::Expired } else { token_review(token, &[], lookups)?.0 };
    // The hub sees a JWT expire too, and it alone knows whether the user still authenticates.
    let defer_to_hub = validity == Validity::Expired && UnverifiedJwt::parse(token).is_some();
    Ok(if defer_to_hub { Validity::Unknown } else { validity })
}

/// The header of an extra under `spokegate.io/`.
macro_rules! extra_header {
    ($key:literal) => {
        concat!("impersonate-extra-spokegate.io%2f", $key)
    };
}

/// The only route to the upstream that injects the agent's token. It always sets `Impersonate-User`.
fn impersonate(
    config: &AgentConfig,
    request: &Request,
    MappedIdentity { subject: caller, requests, headers }: &MappedIdentity,
    lookups: &mut impl Lookups,
) -> Result<Edits, Stop> {
    if !config.impersonation {
        let message = "this cluster takes no hub identities, as its agent has enableImpersonation: false. \
                       Use a token of the cluster itself";
        return Err(Denial::new(403, message).into());
    }
    let requested = authorize_as(&config.mapping, request, caller, lookups)?;
    let mut edits =
        Edits::removing(&request.headers, |name| is_internal(name) || is_impersonation(name) || name == AUTHORIZATION);
    match &requested {
        Some(user) => impersonation::write(user, &mut edits),
        None => edits.0.push(Edit::AddAll(headers.clone())),
    }
    // `UserInfo::check` denies extras under our prefix, so the caller cannot add values to these.
    edits.add(extra_header!("cluster"), config.cluster.clone());
    requests.iter().for_each(|name| edits.add(extra_header!("access-request"), name.clone()));
    if requested.is_some() {
        edits.add(extra_header!("original-user"), caller.username.clone());
        caller.groups.iter().for_each(|group| edits.add(extra_header!("original-groups"), group.clone()));
        if !caller.uid.is_empty() {
            edits.add(extra_header!("original-uid"), caller.uid.clone());
        }
    }
    let use_http1 = request.is_upgrade() || may_be_proxied(request.url()?);
    if use_http1 {
        http1::adapt(request, &mut edits);
    }
    edits.route(if use_http1 { upstreams::API_IMPERSONATED_HTTP1 } else { upstreams::API_IMPERSONATED });
    Ok(edits)
}

/// Whether the response may come from a pod or a Service. An oversized header in it would close an HTTP/2 connection to
/// the API server, and every watch on it.
fn may_be_proxied(url: &str) -> bool {
    let path = split_query(url).0;
    path.contains('%') || path.contains("/proxy")
}

/// The API server authenticates the token, and authorizes any `--as` that comes with it.
fn pass_through(config: &AgentConfig, request: &Request) -> Result<Edits, Stop> {
    if let Some(requested) = impersonation::requested(&request.headers)? {
        access_groups::check_local(&config.mapping, &requested.groups)?;
    }
    let mut edits = Edits::removing(&request.headers, is_internal);
    http1::adapt(request, &mut edits);
    edits.route(upstreams::API_PASS_THROUGH);
    Ok(edits)
}
