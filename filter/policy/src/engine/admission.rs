//! Picks the hub's decision for a request, and takes what an allowed one holds: a permit or a ticket.

use std::time::Duration;

use spokegate_types::{config::HubConfig, header_names};

use super::{
    activity::Activity,
    local_reply::LocalReply,
    stream_limiter::{Permit, StreamLimiter},
    tickets::Tickets,
    upgrades::{self, TicketIssuer, Upgrades},
};
use crate::{
    audit::{AuditRecord, FleetFields},
    headers::Edits,
    hub::{
        self, Allowed, Fleet, Forwarded,
        fleet_api::{inner, outer},
    },
    lookup::{Lookups, Stop},
    request::Request,
    response::Scope,
    validity::{StreamCredential, StreamKind},
};

pub(super) struct Admission<'a> {
    pub config: &'a HubConfig,
    pub limiter: &'a StreamLimiter,
    pub tickets: &'a mut Tickets,
    pub upgrades: &'a mut Upgrades,
    pub activity: &'a mut Activity,
    pub seed: Option<&'a str>,
    pub stream: u32,
    pub now: Duration,
}

#[allow(
    clippy::large_enum_variant,
    reason = "nearly every request is forwarded, and a box would cost each an allocation"
)]
pub(super) enum Admitted {
    Forwarded { edits: Edits, scope: Option<(Scope, Permit)>, credential: Option<(StreamCredential, StreamKind)> },
    Answered(LocalReply),
}

impl Admission<'_> {
    pub fn decide(
        mut self,
        fleet: Result<&Fleet, Stop>,
        request: &Request,
        lookups: &mut impl Lookups,
        record: &mut AuditRecord,
    ) -> Result<Admitted, Stop> {
        if request.is_inner && request.is_upgrade() {
            let (edits, credential) = upgrades::release(self.tickets, request, self.now)?;
            return Ok(Admitted::Forwarded { edits, scope: None, credential: Some((credential, StreamKind::Other)) });
        }
        if request.is_inner {
            // It is no sign of the user's activity, which would prolong the streams of an expired credential.
            let ticket = request.headers.text(header_names::TICKET).and_then(|it| self.tickets.redeem(it, self.now));
            return match inner::decide(self.config, fleet, request, ticket.as_deref(), lookups, record)? {
                inner::Verdict::Cluster(allowed) => self.with_permit(allowed, request, record),
                inner::Verdict::ForSidecar(edits) => Ok(Admitted::Forwarded { edits, scope: None, credential: None }),
                inner::Verdict::Authorized => Ok(Admitted::Answered(LocalReply::json("{}".into()))),
            };
        }
        if request.is_for_fleet_api() {
            return match outer::decide(self.config, fleet, request, lookups, record)? {
                outer::Verdict::Login(json) | outer::Verdict::Checked(json) => {
                    Ok(Admitted::Answered(LocalReply::json(json)))
                }
                outer::Verdict::Admitted(admitted) => self.with_ticket(*admitted, request, record),
            };
        }
        let allowed = hub::decide(self.config, fleet, request, lookups, record)?;
        record.caller.iter().for_each(|caller| self.activity.authenticated(&caller.subject().username));
        self.with_permit(allowed, request, record)
    }

    fn with_permit(&mut self, allowed: Allowed, request: &Request, record: &mut AuditRecord) -> Result<Admitted, Stop> {
        let Allowed { cluster, forwarded: Forwarded { mut edits, scope, credential }, upgrade } = allowed;
        let caller = record.caller.as_deref();
        let permit = self.limiter.acquire(&self.config.limits, cluster, caller, request.is_upgrade())?;
        if let Some(upgrade) = upgrade {
            let issuer = TicketIssuer { tickets: self.tickets, seed: self.seed, stream: self.stream, now: self.now };
            self.upgrades.open(issuer, (permit.cluster().clone(), upgrade), request, &mut edits, record)?;
        }
        Ok(Admitted::Forwarded { edits, scope: Some((scope, permit)), credential })
    }

    fn with_ticket(
        &mut self,
        admitted: outer::Admitted,
        request: &Request,
        record: &mut AuditRecord,
    ) -> Result<Admitted, Stop> {
        let outer::Admitted { mut edits, grant, credential, limit, is_for_sidecar } = admitted;
        self.activity.authenticated(&grant.caller.username);
        let (id, ticket) = self.tickets.issue(self.stream, &grant, self.seed, limit, self.now)?;
        if !is_for_sidecar {
            edits.add(header_names::TICKET, ticket);
        }
        record.fleet = Some(Box::new(FleetFields { request_id: id.request_id(), audit_id: grant.audit_id }));
        record.log_start(self.config, request, &mut edits);
        Ok(Admitted::Forwarded { edits, scope: None, credential: Some(credential) })
    }
}
