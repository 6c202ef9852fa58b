//! Runs the decision on a request, and records the stream as allowed or as paused.

use std::time::Duration;

use spokegate_types::config::FilterConfig;

use super::state::{Engine, Stream, Tracking};
use crate::{
    agent,
    audit::{AuditRecord, AuthMethod},
    digest::Digest,
    engine::{
        admission::{Admission, Admitted},
        local_reply::LocalReply,
        singleflight::RequestLookups,
    },
    headers::Edits,
    lookup::{LookupResult, Stop},
    request::Request,
    status::Denial,
};

pub struct Decision {
    pub outcome: Result<Edits, LocalReply>,
    /// `None` on the agent, and for an inner request, which authenticates nobody.
    pub auth_method: Option<AuthMethod>,
    /// Whether the request had to wait for a lookup, which is a cache miss.
    pub waited: bool,
    /// The filter's fields of the audit line.
    pub audit: Option<String>,
    /// It is refused while the audit spool is full, so its line goes to standard output alone.
    pub is_unspooled: bool,
}

impl Engine {
    /// As [`Self::on_arrival`], once it is the request's turn.
    pub(crate) fn on_request(&mut self, stream: u32, request: Request, now: Duration) -> Option<Decision> {
        self.decide(stream, request, Vec::new(), now)
    }

    pub(super) fn decide(
        &mut self,
        stream: u32,
        request: Request,
        mut results: Vec<(Digest, LookupResult)>,
        now: Duration,
    ) -> Option<Decision> {
        self.last_request = now;
        let waited = !results.is_empty();
        let (singleflight, waiting) = (&mut self.singleflight, self.waiting);
        let mut lookups =
            RequestLookups { singleflight, stream, results: &mut results, waiting, is_inner: request.is_inner, now };
        let (mut record, mut waits_for_feed) = (AuditRecord::default(), false);
        let mut ungrouped = |(credential, kind)| {
            self.ungrouped.insert(stream);
            Tracking::Ungrouped { credential, kind, since: now }
        };
        let (result, hub) = match &self.config {
            FilterConfig::Agent(config) => {
                let result = agent::decide(config, &request, &mut self.identities, &mut lookups).map(|allowed| {
                    if let Some(credential) = allowed.credential {
                        self.streams.insert(stream, Stream::Allowed { scope: None, tracking: ungrouped(credential) });
                    }
                    Ok(allowed.edits)
                });
                (result, None)
            }
            FilterConfig::Hub(config) => {
                let fleet = match self.feed.current(now) {
                    Err(Stop::Pending) if waiting >= config.limits.streams_per_cluster as usize => {
                        Err(Denial::new(429, "too many requests wait for the list of clusters; try again").into())
                    }
                    fleet => fleet,
                };
                waits_for_feed = matches!(fleet, Err(Stop::Pending));
                let (limiter, tickets, activity) = (&self.limiter, &mut self.tickets, &mut self.activity);
                let (upgrades, seed) = (&mut self.upgrades, self.feed.seed());
                let admission = Admission { config, limiter, tickets, upgrades, activity, seed, stream, now };
                let result = admission.decide(fleet, &request, &mut lookups, &mut record).map(|it| match it {
                    Admitted::Forwarded { edits, scope, credential } => {
                        let tracking = credential.map_or(Tracking::None, ungrouped);
                        self.streams.insert(stream, Stream::Allowed { scope, tracking });
                        Ok(edits)
                    }
                    Admitted::Answered(reply) => Err(reply),
                });
                (result, Some(config))
            }
        };
        let outcome = match result {
            Ok(outcome) => Ok(outcome),
            Err(Stop::Deny(denial)) => Err(denial),
            Err(Stop::Pending) => {
                self.streams.insert(stream, Stream::Paused { request, results });
                self.waiting += 1;
                self.feed.waiters.extend(waits_for_feed.then_some(stream));
                return None;
            }
        };
        let denial = outcome.as_ref().err().filter(|it| it.location.is_none()).map(|it| it.message.as_str());
        let audit = hub.filter(|config| config.audit).map(|_| record.json_fields(&request, denial));
        let is_unspooled = denial.is_some() && self.feed.is_spool_full();
        let is_listed = record.is_long_running && !request.is_inner && hub.is_some_and(|it| it.fleet_api.is_some());
        if is_listed && matches!(outcome, Ok(Ok(_))) {
            self.open_streams.start(stream, audit.clone().unwrap_or_else(|| record.json_fields(&request, None)), now);
        }
        let auth_method = hub.filter(|_| !request.is_inner).map(|_| record.auth_method);
        if let (Ok(Ok(_)), Some(fields), Some(reader)) = (&outcome, &audit, record.into_options_reader()) {
            self.dry_runs.add(stream, reader, fields.clone());
        }
        let outcome = outcome.unwrap_or_else(|denial| Err(LocalReply::for_request(denial, &request)));
        Some(Decision { outcome, auth_method, waited, audit, is_unspooled })
    }
}
