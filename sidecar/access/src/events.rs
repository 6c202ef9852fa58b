//! An Event for each step of a request. Users' text is quoted with escapes, and comes last, where a long note is cut.

use backon::{ExponentialBuilder, Retryable};
use spokegate_api::access::{AccessRequestStatus, RequestState};
use spokegate_k8s::{Event, EventRecorder, PodContext};
use spokegate_supervisor::spawn_isolated;
use tokio::sync::Semaphore;

use crate::store::Request;

/// Further Events are only logged.
static PENDING_WRITES: Semaphore = Semaphore::const_new(1024);

/// `before` is `None` for a new request. Logs the Events, and writes them in the background.
pub fn record(pod: &PodContext, before: Option<&AccessRequestStatus>, request: &Request) {
    for event in describe(before, request) {
        let (object, recorder) = (request.object_ref(), EventRecorder::new(pod).with_controller("spokegate.io/hub"));
        event.log(&object);
        let Ok(permit) = PENDING_WRITES.try_acquire() else { continue };
        spawn_isolated(async move {
            let _permit = permit;
            if let Err(error) = (|| recorder.publish(&event, &object)).retry(ExponentialBuilder::new()).await {
                tracing::warn!(%error, "cannot write an Event");
            }
        });
    }
}

fn describe(before: Option<&AccessRequestStatus>, Request { spec, status, .. }: &Request) -> Vec<Event> {
    let (mut events, requester) = (Vec::new(), &status.requester.user);
    if before.is_none() {
        let scope = match status.clusters.as_slice() {
            [only] => only.clone(),
            all => format!("{} clusters", all.len()),
        };
        let (policy, duration, reason) = (&spec.policy, &spec.duration, &spec.reason);
        let note = format!("{requester:?} asks for {policy} on {scope} for {duration}: {reason:?}");
        events.push(Event::normal("Requested", note));
    }
    if before.map_or(RequestState::Pending, |before| before.state) == status.state {
        let last = status.approvals.last().filter(|_| before.is_some_and(|it| it.approvals != status.approvals));
        let count = format!("approval {} of {}", status.approvals.len(), status.required_approvals);
        events.extend(last.map(|last| Event::normal("ApprovalAdded", format!("{:?} gives {count}", last.user))));
        return events;
    }
    let approvers: Vec<&String> = status.approvals.iter().map(|approval| &approval.user).collect();
    let access = format!("{requester:?} has {} until {}", spec.policy, status.until.0);
    let note = match (status.state, &status.ended_by) {
        (RequestState::Approved, _) if approvers.is_empty() => format!("{access}; the policy needs no approval"),
        (RequestState::Approved, _) => format!("{access}, approved by {approvers:?}"),
        (_, None) => format!("the request of {requester:?} has ended: {}", status.message),
        (_, Some(actor)) if status.message.is_empty() => {
            format!("{:?} has ended the request of {requester:?}", actor.user)
        }
        (_, Some(actor)) => format!("{:?} has ended the request of {requester:?}: {:?}", actor.user, status.message),
    };
    events.push(Event::normal(&format!("{:?}", status.state), note));
    events
}
