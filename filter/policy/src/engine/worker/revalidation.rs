//! Revalidates a group of open streams, and queues the terminations of those that may not stay.

use std::{collections::BTreeSet, time::Duration};

use spokegate_types::config::FilterConfig;

use super::state::{Engine, Stream, Tracking};
use crate::{
    agent,
    digest::Digest,
    engine::{singleflight::GroupLookups, stream_groups::Termination},
    hub,
    validity::{CredentialData, Validity},
};

/// An agent cannot tell whether the holder of an opaque token still authenticates with another.
const AGENT_GRACE: Duration = Duration::from_hours(4);

impl Engine {
    pub(super) fn revalidate(&mut self, key: Digest, now: Duration) -> Option<()> {
        let group = self.groups.get(&key)?;
        let mut lookups = GroupLookups::new(&mut self.singleflight, key, &group.results, now);
        let (credential, has_expired) = (&group.credential, group.has_expired(now));
        let is_orphaned = matches!(&credential.data, CredentialData::Ticket(id) if !self.tickets.is_open(id, now));
        let (validity, grace, activity) = match &self.config {
            _ if is_orphaned => (Ok(Validity::Revoked("its fleet request has ended".into())), Duration::ZERO, None),
            FilterConfig::Hub(config) => (
                hub::revalidate(config, self.feed.last_known(), credential, has_expired, &mut lookups),
                Duration::from_secs(config.expired_stream_grace_seconds),
                Some(&mut self.activity),
            ),
            FilterConfig::Agent(_) => (agent::revalidate(credential, has_expired, &mut lookups), AGENT_GRACE, None),
        };
        let until = lookups.until;
        let terminations = group.finish_check(validity.ok()?, until, grace, activity, now);
        self.terminate(&key, terminations);
        Some(())
    }

    pub(super) fn end_unrecorded(&mut self) {
        let FilterConfig::Hub(config) = &self.config else { return };
        let queued: BTreeSet<u32> = self.terminations.iter().map(|it| it.stream).collect();
        for termination in self.upgrades.take_forbidden(config, self.feed.last_known()) {
            let group = match self.streams.get(&termination.stream) {
                _ if queued.contains(&termination.stream) => continue,
                Some(Stream::Allowed { tracking: Tracking::Grouped(key), .. }) => *key,
                _ => Digest::default(),
            };
            self.terminate(&group, vec![termination]);
        }
    }

    pub(super) fn terminate(&mut self, group: &Digest, terminations: Vec<Termination>) {
        for termination in terminations {
            if termination.reset
                && let Some(Stream::Allowed { tracking, .. }) = self.streams.get_mut(&termination.stream)
            {
                *tracking = Tracking::None;
                self.groups.remove(group, termination.stream);
            }
            self.terminations.push_back(termination);
        }
    }
}
