//! The open upgrades of a hub worker: sends them through the recorder, and ends those that `required` comes to forbid.

use std::{collections::BTreeMap, time::Duration};

use spokegate_types::{
    config::HubConfig,
    header_names::TICKET,
    names::ClusterName,
    recording::{Mode, OUTCOME_HEADER, RECORDED},
};

use super::{stream_groups::Termination, tickets::Tickets};
use crate::{
    audit::AuditRecord,
    headers::{Edits, Headers},
    hub::{
        Fleet,
        recording::{self, HeldRequest, Plan, Target, Upgrade},
    },
    request::Request,
    request_info::truncate,
    status::Denial,
    validity::{CredentialData, StreamCredential},
};

#[derive(Default)]
pub(super) struct Upgrades {
    /// All but the sessions that began under `required`, which the recorder ends if it cannot record them.
    unguarded: BTreeMap<u32, (ClusterName, Target)>,
    /// The audit fields of each stream that waits for the recorder's response, without the recording's id.
    awaiting_recorder: BTreeMap<u32, String>,
}

/// What a stream needs to get a ticket.
pub(super) struct TicketIssuer<'a> {
    pub tickets: &'a mut Tickets,
    pub seed: Option<&'a str>,
    pub stream: u32,
    pub now: Duration,
}

fn missed_field(cause: &str) -> String {
    format!("\"recordingMissed\":{},", serde_json::Value::from(truncate(cause)))
}

impl Upgrades {
    /// `edits` send the request straight to the agent. They are replaced if it is to be recorded.
    pub fn open(
        &mut self,
        TicketIssuer { tickets, seed, stream, now }: TicketIssuer,
        (cluster, Upgrade { target, plan }): (ClusterName, Upgrade),
        request: &Request,
        edits: &mut Edits,
        record: &mut AuditRecord,
    ) -> Result<(), Denial> {
        let is_guarded = matches!(&plan, Plan::Recorded(session) if session.is_required);
        match plan {
            Plan::Unrecorded => {}
            Plan::Missed(cause) => record.recording_fields = missed_field(cause),
            Plan::Recorded(mut session) => {
                let held = serde_json::to_vec(&HeldRequest::new(request, edits, &session)?).unwrap_or_default();
                match tickets.issue_for_upgrade(stream, &held, seed, now) {
                    Ok((id, ticket)) => {
                        self.awaiting_recorder.insert(stream, record.json_fields(request, None));
                        session.id = format!("{}-{:.16}", now.as_secs(), id.request_id());
                        record.recording_fields = format!("\"recording\":\"{}\",", session.id);
                        *edits = HeldRequest::to_recorder(request, &session, ticket, record.json_fields(request, None));
                    }
                    Err(denial) if is_guarded => return Err(denial),
                    Err(denial) => record.recording_fields = missed_field(&denial.message),
                }
            }
        }
        if !is_guarded {
            self.unguarded.insert(stream, (cluster, target));
        }
        Ok(())
    }

    /// New audit fields, if the response shows that the stream has no recording after all.
    pub fn on_response(&mut self, stream: u32, headers: &Headers) -> Option<String> {
        let fields = self.awaiting_recorder.remove(&stream)?;
        match headers.text(OUTCOME_HEADER) {
            Some(RECORDED) => None,
            Some(cause) => Some(fields + &missed_field(cause)),
            None if headers.text(":status") == Some("101") => Some(fields + &missed_field("the recorder was down")),
            None => Some(fields),
        }
    }

    pub fn remove(&mut self, stream: u32) {
        self.unguarded.remove(&stream);
        self.awaiting_recorder.remove(&stream);
    }

    /// A session that began under `bestEffort` is among them, since it would outlive a failure of its recording.
    pub fn take_forbidden(&mut self, config: &HubConfig, fleet: &Fleet) -> Vec<Termination> {
        let mut forbidden = Vec::new();
        self.unguarded.retain(|&stream, (cluster, target)| {
            let is_required = recording::mode_of(config, fleet.spokes.get(cluster)) == Mode::Required;
            let Some(cause) = recording::forbids(&config.recording, *target, true).filter(|_| is_required) else {
                return true;
            };
            let reason = recording::refusal(cluster.as_str(), cause).message.into();
            forbidden.push(Termination { stream, reason, reset: true });
            false
        });
        forbidden
    }
}

/// Decides on an upgrade at the inner listener. The caller's own stream holds the credential and the permit, is ended
/// by Locks and revocations, and takes this one with it.
pub(super) fn release(
    tickets: &Tickets,
    request: &Request,
    now: Duration,
) -> Result<(Edits, StreamCredential), Denial> {
    let taken = request.headers.text(TICKET).and_then(|ticket| tickets.take_upgrade(ticket, now));
    let held = taken.and_then(|(id, json)| Some((id, serde_json::from_slice::<HeldRequest>(&json).ok()?)));
    let (id, held) =
        held.ok_or_else(|| Denial::new(403, "the ticket is not that of an upgrade which is waiting; try again"))?;
    Ok((held.release(request)?, StreamCredential { data: CredentialData::Ticket(id), cluster: None, caller: None }))
}
