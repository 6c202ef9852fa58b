//! The decision on a caller's request under `/_fleet/`.

use std::rc::Rc;

use spokegate_types::{
    config::{HubConfig, MACHINE_GROUPS, matches_pattern},
    fleet_caller::FleetCaller,
    fleet_url::{ACCESS, FleetUrl, QueryUrl, Selection},
    header_names,
    upstreams::FLEET_API,
};

use super::{
    access_api,
    api_call::{ApiCall, named_cluster},
    audit_api, forwarded,
    grant::Grant,
};
use crate::{
    audit::{self, AuditRecord},
    digest::DigestBuilder,
    headers::Edits,
    hub::{
        access,
        authentication::{Principal, authenticate},
        fleet::Fleet,
        watch_timeout,
    },
    identity::{Caller, Subject, UserInfo},
    impersonation,
    lookup::{Lookups, Stop},
    request::{Request, split_query},
    status::{Denial, quote},
    url::subdomain,
    validity::{StreamCredential, StreamKind},
};

pub(crate) enum Verdict {
    /// The filter answers with this JSON, so that no unauthenticated request reaches the fleet API.
    Login(String),
    /// The JSON of `/_fleet/access/check`.
    Checked(String),
    Admitted(Box<Admitted>),
}

/// A request for the fleet API or the sidecar, which still needs its ticket.
pub(crate) struct Admitted {
    pub edits: Edits,
    pub grant: Grant,
    pub credential: (StreamCredential, StreamKind),
    /// How many such requests its caller may have open.
    pub limit: u32,
    /// The sidecar calls no cluster, so its request's ticket only counts towards that limit, and is not sent.
    pub is_for_sidecar: bool,
}

pub(crate) fn decide(
    config: &HubConfig,
    fleet: Result<&Fleet, Stop>,
    request: &Request,
    lookups: &mut impl Lookups,
    record: &mut AuditRecord,
) -> Result<Verdict, Stop> {
    let url = request.url()?;
    let (path, query) = split_query(url);
    let Some(settings) = &config.fleet_api else {
        return Err(Denial::new(403, "the fleet API is off, as the hub has fleet.enabled: false").into());
    };
    request.check_framing()?;
    let is_for_sidecar = path.starts_with(ACCESS);
    let mut reading = None;
    let query_url = match FleetUrl::parse(path) {
        _ if is_for_sidecar => access_api::check_form(request, path).map(|()| None)?,
        Err(error) => return Err(Denial::new(400, error.to_string()).into()),
        Ok(FleetUrl::Query(query_url)) => Some(query_url),
        _ if request.method() != "GET" || request.is_upgrade() => {
            return Err(Denial::new(405, format!("{path} takes only GET")).into());
        }
        Ok(FleetUrl::Login) => return Ok(Verdict::Login(settings.login.clone())),
        Ok(FleetUrl::Clusters) => None,
        Ok(FleetUrl::Audit(url)) => {
            reading = Some(url.resource());
            audit_api::describe(url, request, query, record).map(|()| None)?
        }
    };
    if let Some(query_url) = &query_url {
        record.set_fleet_query(request, &[query_url.api_path, query].concat());
    }
    let fleet = fleet?;

    let principal = authenticate(config, request, None, lookups, record)?;
    record.set_caller(principal.auth_method(), principal.caller().cloned());
    let (caller, data) = match principal {
        Principal::HubUser(caller, data) => (caller, data),
        Principal::Anonymous(denial) => return Err(denial.into()),
        Principal::PassThrough(_) => return Err(Denial::new(401, "the fleet API takes hub identities only").into()),
    };
    access::check_fleet_lock(fleet, caller.subject(), lookups.now())?;
    refuse_machines(caller.subject())?;
    record.impersonated = impersonation::requested(&request.headers)?;
    let parse =
        |url: &QueryUrl| ApiCall::parse(request, url.api_path, query).ok_or_else(|| refusal(config, request, url));
    let grant = Grant {
        caller: UserInfo::clone(caller.subject()),
        auth_method: record.auth_method,
        impersonated: record.impersonated.clone(),
        source: request.source.clone(),
        audit_id: audit::id(&request.headers).unwrap_or_default().into(),
        call: query_url.as_ref().map(parse).transpose()?,
        reading,
        only: query_url.and_then(|url| if let Selection::Only(names) = url.selection { Some(names) } else { None }),
    };
    audit_api::refuse_impersonation(&grant)?;

    let mut edits = forwarded::only_known(&request.headers);
    if request.authority().is_empty() {
        edits.replace(":authority", header_names::DEFAULT_HOST);
    }
    edits.add("audit-id", grant.audit_id.clone());
    if !is_for_sidecar {
        edits.add(header_names::FLEET_CALLER, describe(&caller, grant.impersonated.as_ref()));
        edits.route(FLEET_API);
    } else if let access_api::Verdict::Checked(json) =
        access_api::decide(fleet, request, (&caller, &data), lookups, &mut edits)?
    {
        return Ok(Verdict::Checked(json));
    }
    let credential = StreamCredential { data, cluster: None, caller: Some(caller) };
    let (kind, timed_url) = watch_timeout::for_stream(url, record.is_watch(), Some(&credential), lookups.now());
    if let Some(url) = timed_url {
        edits.replace(":path", url);
    }
    let limit = settings.requests_per_caller;
    Ok(Verdict::Admitted(Box::new(Admitted { edits, grant, credential: (credential, kind), limit, is_for_sidecar })))
}

/// Each managed cluster holds such an identity, and must not learn of the others.
fn refuse_machines(caller: &Subject) -> Result<(), Denial> {
    let is_machines = |group: &&String| MACHINE_GROUPS.iter().any(|pattern| matches_pattern(pattern, group));
    caller.groups.iter().find(is_machines).map_or(Ok(()), |group| {
        let cause = format!("the group {} is held by clusters or nodes", quote(group));
        Err(Denial::new(403, format!("the fleet API refuses you: {cause}. Sign in as a user or a ServiceAccount")))
    })
}

fn describe(caller: &Rc<Caller>, impersonated: Option<&UserInfo>) -> String {
    let (subject, mut digest) = (caller.subject(), DigestBuilder::default());
    digest.add(&[&subject.username, &subject.uid]);
    if let Some(user) = impersonated {
        digest.add_digest(Subject::new(user.clone()).digest());
    }
    serde_json::to_string(&FleetCaller { user: subject.username.clone(), digest: digest.finish() }).unwrap_or_default()
}

/// The 405 for a call that is no read, with the URL that takes it.
fn refusal(config: &HubConfig, request: &Request, url: &QueryUrl) -> Denial {
    let selected = match &url.selection {
        Selection::Only(names) if names.len() == 1 => names.first().cloned(),
        _ => None,
    };
    let cluster = named_cluster(url.api_path).or(selected);
    let (cluster, authority) = (cluster.as_ref().map_or("<cluster>", |name| name.as_str()), request.authority());
    let authority = &authority[..authority.floor_char_boundary(260)];
    let own_url = match config.domain.as_deref().filter(|domain| subdomain(authority, domain).is_some()) {
        Some(domain) => format!("{cluster}.{domain}{}", authority.find(':').map_or("", |at| &authority[at..])),
        None => format!("{authority}/{cluster}"),
    };
    let rule = "a fleet query takes only discovery, the SelfSubject reviews, and get, list and watch of a resource";
    Denial::new(
        405,
        format!("{rule}. Send this to the cluster's own URL, https://{own_url}, and leave out any @{cluster}"),
    )
}
