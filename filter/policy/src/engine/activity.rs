//! When each user last authenticated, which decides how long their streams outlive a credential.
//! A user's requests land on any worker of any replica, so the sidecar keeps the record.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use spokegate_types::activity::{ActivityReport, LastSeen};

use crate::{
    callout::{Callout, CalloutResponse},
    digest::Digest,
};

/// The key of the activity callout. No lookup has this digest.
pub(super) const CALLOUT_KEY: Digest = [0; 32];
const REPORT_INTERVAL: Duration = Duration::from_secs(1);
/// Bounds the names in one report. A user who is left out is reported with a later request.
const MAX_BYTES: usize = 512 * 1024;

#[derive(Default)]
pub(super) struct Activity {
    report: ActivityReport,
    bytes: usize,
    last_seen: BTreeMap<String, u64>,
    next_report: Duration,
}

impl Activity {
    pub fn authenticated(&mut self, user: &str) {
        add(&mut self.report.authenticated, user, &mut self.bytes);
    }

    /// The last known time. The next report asks the sidecar for a newer one.
    pub fn last_seen(&mut self, user: &str, now: Duration) -> Duration {
        // Each of these has an open stream, and none may be left out.
        if !self.report.wanted.contains(user) {
            self.report.wanted.insert(user.into());
        }
        if self.report.authenticated.contains(user) {
            return now;
        }
        Duration::from_secs(self.last_seen.get(user).copied().unwrap_or_default())
    }

    pub fn is_idle(&self) -> bool {
        self.report.authenticated.is_empty() && self.report.wanted.is_empty()
    }

    pub fn take_report(&mut self, now: Duration) -> Option<Callout> {
        if self.is_idle() || (now < self.next_report && self.next_report <= now.saturating_add(REPORT_INTERVAL)) {
            return None;
        }
        (self.bytes, self.next_report) = (0, now.saturating_add(REPORT_INTERVAL));
        Callout::activity(&std::mem::take(&mut self.report))
    }

    pub fn on_response(&mut self, response: &CalloutResponse) {
        if let (Some(200), Ok(LastSeen(users))) = (response.status, serde_json::from_slice(response.body)) {
            self.last_seen = users;
        }
    }
}

fn add(users: &mut BTreeSet<String>, user: &str, bytes: &mut usize) {
    if *bytes < MAX_BYTES && !users.contains(user) {
        *bytes += user.len() + 32;
        users.insert(user.into());
    }
}
