//! The agent's decision on a request, and on the token of a stream that is open.

use spokegate_types::{
    config::{Access, AgentConfig},
    header_names, upstreams,
};

use super::{act_as::act_as, identity_cache::Visitors, service};
use crate::{
    audit::is_watch,
    credential::{Credential, no_credential},
    headers::{AUTHORIZATION, Edits, is_ours},
    identity::Subject,
    impersonation::{self, is_impersonation},
    jwt::Unverified,
    lookup::{Halt, Oracle},
    request::{Request, split_query},
    status::Refusal,
    target::ServiceUrl,
    validity::{Secret, StreamCredential, StreamKind, Validity, review},
};

pub(crate) struct Admission {
    pub edits: Edits,
    /// A token of this cluster. Only this cluster can say when it is revoked.
    pub credential: Option<(StreamCredential, StreamKind)>,
}

pub(crate) fn decide(
    config: &AgentConfig,
    request: &Request,
    visitors: &mut Visitors,
    oracle: &mut impl Oracle,
) -> Result<Admission, Halt> {
    Credential::check_unambiguous(&request.headers)?;
    let mut stated = request.headers.all(header_names::IDENTITY);
    let caller = match (stated.next(), stated.next()) {
        (None, _) => None,
        (Some(header), None) => Some(visitors.mapped(header, &config.mapping)?),
        _ => return Err(Refusal::new(400, "the request states two identities").into()),
    };
    let token = match caller.is_none().then(|| Credential::of(&request.headers)).transpose()? {
        Some(Credential::Bearer(token)) => Some(token),
        _ => None,
    };
    if token.as_ref().is_some_and(|token| {
        !config.pass_through.allows(Unverified::read(token).as_ref().and_then(Unverified::service_account))
    }) {
        return Err(no_credential().into());
    }
    let url = request.url()?;
    let (edits, kind) = match (ServiceUrl::parse(url)?, caller) {
        (Some(url), caller) => {
            let (edits, access) = service::decide(config, request, &url, caller, oracle)?;
            // An open Service has tokens of its own.
            (edits, (access != Access::Open).then_some(StreamKind::Other))
        }
        (None, Some(caller)) => (impersonate(config, request, &caller, oracle)?, None),
        (None, None) if token.is_none() => return Err(no_credential().into()),
        (None, None) => {
            let kind = if is_watch(request.method(), url) { StreamKind::Watch } else { StreamKind::Other };
            (pass_through(request)?, Some(kind))
        }
    };
    let secret = token.map(|token| Secret::PassThrough(token.into_owned()));
    let credential = secret.map(|secret| StreamCredential { secret, cluster: None, caller: None });
    Ok(Admission { edits, credential: credential.zip(kind) })
}

/// Decides again on the token of streams that are open.
pub(crate) fn revalidate(
    credential: &StreamCredential,
    has_expired: bool,
    oracle: &mut impl Oracle,
) -> Result<Validity, Halt> {
    let Secret::PassThrough(token) = &credential.secret else { return Ok(Validity::Unknown) };
    let validity = if has_expired { Validity::Expired } else { review(token, &[], oracle)?.0 };
    // The hub sees a JWT expire too, and it alone knows whether the user still authenticates.
    let is_left_to_hub = validity == Validity::Expired && Unverified::read(token).is_some();
    Ok(if is_left_to_hub { Validity::Unknown } else { validity })
}

/// The header of an extra under `spokegate.io/`.
macro_rules! our_extra {
    ($key:literal) => {
        concat!("impersonate-extra-spokegate.io%2f", $key)
    };
}

/// The only way to the upstream that has the agent's credential. It always writes a user.
fn impersonate(
    config: &AgentConfig,
    request: &Request,
    caller: &Subject,
    oracle: &mut impl Oracle,
) -> Result<Edits, Halt> {
    if !config.impersonation {
        let message = "this cluster takes no hub identities, as its agent has enableImpersonation: false. \
                       Use a token of the cluster itself";
        return Err(Refusal::new(403, message).into());
    }
    let wanted = act_as(request, caller, oracle)?;
    let mut edits =
        Edits::removing(&request.headers, |name| is_ours(name) || is_impersonation(name) || name == AUTHORIZATION);
    impersonation::write(wanted.as_ref().unwrap_or(caller), &mut edits);
    // `Identity::check` has refused any extra under our prefix, so each of these stands alone.
    edits.add(our_extra!("cluster"), config.cluster.clone());
    if wanted.is_some() {
        edits.add(our_extra!("original-user"), caller.username.clone());
        caller.groups.iter().for_each(|group| edits.add(our_extra!("original-groups"), group.clone()));
        if !caller.uid.is_empty() {
            edits.add(our_extra!("original-uid"), caller.uid.clone());
        }
    }
    let alone = request.is_upgrade() || may_be_proxied(request.url()?);
    edits.route(if alone { upstreams::API_IMPERSONATED_ALONE } else { upstreams::API_IMPERSONATED });
    Ok(edits)
}

/// Whether the answer may come from a pod or a Service. An oversized header in it would close an
/// HTTP/2 connection to the API server, and every watch on it.
fn may_be_proxied(url: &str) -> bool {
    let path = split_query(url).0;
    path.contains('%') || path.contains("/proxy")
}

/// The API server judges the token, and any `--as` that comes with it.
fn pass_through(request: &Request) -> Result<Edits, Halt> {
    impersonation::requested(&request.headers)?;
    let mut edits = Edits::removing(&request.headers, is_ours);
    edits.route(upstreams::API_OWN_TOKEN);
    Ok(edits)
}
