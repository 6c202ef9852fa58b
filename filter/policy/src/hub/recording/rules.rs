//! Which requests are recorded, and which ones `required` refuses.

use spokegate_types::{
    config::{HubConfig, SpokeRoute},
    recording::{Mode, Recorder, RecordingConfig, Session},
};

use super::{session, target::Target};
use crate::{
    audit::AuditRecord,
    request::{Request, split_query},
    status::Denial,
    url::ClusterUrl,
};

/// An upgrade that is allowed.
pub(crate) struct Upgrade {
    pub target: Target,
    pub plan: Plan,
}

pub(crate) enum Plan {
    Unrecorded,
    /// Under `bestEffort`, with the cause.
    Missed(&'static str),
    /// It has no id yet.
    Recorded(Box<Session>),
}

/// The stricter of the hub's and the Spoke's.
pub(crate) fn mode_of(config: &HubConfig, spoke: Option<&SpokeRoute>) -> Mode {
    config.recording.mode.max(spoke.map_or(Mode::Off, |spoke| spoke.recording))
}

/// `None` for a request that is no upgrade. The caller has been admitted to the cluster, however they authenticated.
pub(crate) fn decide(
    config: &HubConfig,
    spoke: Option<&SpokeRoute>,
    request: &Request,
    url: &ClusterUrl,
    is_service: bool,
    record: &AuditRecord,
) -> Result<Option<Upgrade>, Denial> {
    let (mode, is_upgrade) = (mode_of(config, spoke), record.is_long_running && request.is_upgrade());
    if mode != Mode::Required && !is_upgrade {
        return Ok(None);
    }
    let (target, pod) = Target::of(split_query(&url.rest).0, is_service);
    let is_required = mode == Mode::Required;
    let plan = match (pod.filter(|_| is_upgrade && mode != Mode::Off), absence(config.recording.recorder)) {
        (Some(_), Some(cause)) if is_required => return Err(refusal(url.cluster.as_str(), cause)),
        (Some(_), Some(cause)) => Plan::Missed(cause),
        (Some(pod), None) => {
            Plan::Recorded(Box::new(Session { is_required, ..session::describe(request, url, target, pod, record) }))
        }
        (None, _) => match forbids(&config.recording, target, is_upgrade).filter(|_| is_required) {
            Some(cause) => return Err(refusal(url.cluster.as_str(), cause)),
            None => Plan::Unrecorded,
        },
    };
    Ok(is_upgrade.then_some(Upgrade { target, plan }))
}

/// Why `required` does not let this pass unrecorded.
pub(crate) fn forbids(config: &RecordingConfig, target: Target, is_upgrade: bool) -> Option<&'static str> {
    Some(match target {
        Target::Exec | Target::Attach if is_upgrade => "this session began before that; open a new one",
        Target::Exec | Target::Attach => "an exec or attach is recorded only as a WebSocket or SPDY/3.1 upgrade",
        Target::PortForward if config.allow_port_forward => return None,
        Target::PortForward => "a port-forward cannot be recorded. The hub value recording.allowPortForward allows it",
        Target::Proxy => "nodes/proxy and pods/proxy cannot be recorded. Use kubectl exec, or call a Service",
        Target::Indirect => "this path may lead to a command that cannot be recorded. Use kubectl exec",
        Target::Other if is_upgrade => "of the API's upgrades, only exec and attach can be recorded",
        Target::Service | Target::Other => return None,
    })
}

fn absence(recorder: Recorder) -> Option<&'static str> {
    match recorder {
        Recorder::NoStore => Some("the hub has no audit.store to keep a recording in"),
        Recorder::NoFleetApi => Some("the hub has fleet.enabled: false, so it has no recorder"),
        Recorder::Present => None,
    }
}

pub(crate) fn refusal(cluster: &str, cause: &str) -> Denial {
    Denial::new(403, format!("cluster \"{cluster}\" requires recording, and {cause}"))
}
