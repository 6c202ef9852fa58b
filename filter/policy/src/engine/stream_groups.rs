//! Groups open streams by credential and cluster, schedules their revalidation, and picks the streams to terminate.

use std::{
    collections::{BTreeMap, BTreeSet},
    rc::Rc,
    time::Duration,
};

use super::activity::Activity;
use crate::{
    digest::Digest,
    lookup::LookupResult,
    validity::{StreamCredential, StreamKind, Validity},
};

/// Another worker may deny a new request at once, and streams must end within 5 s of that.
pub(super) const CHECK_PERIOD: Duration = Duration::from_secs(4);
/// An expired credential needs no TokenReview, and its deadline should be kept closely.
const EXPIRED_CHECK_PERIOD: Duration = Duration::from_secs(1);
/// After the expiry, the API server has this long to end a watch before it is reset.
const WATCH_END_GRACE: Duration = Duration::from_secs(4);

const EXPIRED: &str = "the credential has expired";
const INACTIVE: &str = "the credential has expired, and its user has not authenticated within the grace period";

/// A stream to terminate, and why.
#[derive(Debug, PartialEq)]
pub struct Termination {
    pub stream: u32,
    pub reason: Rc<str>,
    /// False if the API server is about to end it by `timeoutSeconds`.
    pub reset: bool,
}

pub(super) struct StreamGroup {
    pub credential: StreamCredential,
    /// The lookup results of the check in progress.
    pub results: Vec<(Digest, LookupResult)>,
    user: Option<String>,
    expiry: Option<Duration>,
    /// When the user is last known to have authenticated.
    last_active: Duration,
    /// `None` while a check is in progress.
    next_check: Option<Duration>,
    streams: BTreeMap<u32, StreamKind>,
    /// The watches with a timeout whose reason is already in the audit record.
    audited: BTreeSet<u32>,
    is_rejected: bool,
    /// Until when no Lock holds and every grant does, unless the feed reports a change.
    access_until: Duration,
}

#[derive(Default)]
pub(super) struct StreamGroups(BTreeMap<Digest, StreamGroup>);

impl StreamGroups {
    pub fn add(&mut self, stream: u32, kind: StreamKind, credential: StreamCredential, allowed_at: Duration) -> Digest {
        let key = credential.key();
        let group = self.0.entry(key).or_insert_with(|| StreamGroup {
            user: credential.user(),
            expiry: credential.expiry(allowed_at).map(Duration::from_secs),
            credential,
            results: Vec::new(),
            last_active: allowed_at,
            next_check: Some(Duration::ZERO),
            streams: BTreeMap::new(),
            audited: BTreeSet::new(),
            is_rejected: false,
            access_until: Duration::ZERO,
        });
        // An opaque token may work again.
        group.is_rejected = false;
        group.streams.insert(stream, kind);
        key
    }

    pub fn remove(&mut self, key: &Digest, stream: u32) {
        let Some(group) = self.0.get_mut(key) else { return };
        group.streams.remove(&stream);
        group.audited.remove(&stream);
        if group.streams.is_empty() {
            self.0.remove(key);
        }
    }

    pub fn get(&mut self, key: &Digest) -> Option<&mut StreamGroup> {
        self.0.get_mut(key)
    }

    pub fn make_due(&mut self, is_affected: impl Fn(&StreamCredential) -> bool) {
        let affected = self.0.values_mut().filter(|group| is_affected(&group.credential));
        affected.flat_map(|group| &mut group.next_check).for_each(|at| *at = Duration::ZERO);
    }

    /// The streams that have lost their access, with their groups. `check` gives the time until which it lasts, or why
    /// it has ended. A revalidation in progress does not delay this.
    pub fn check_access(
        &mut self,
        has_changed: bool,
        now: Duration,
        check: impl Fn(&StreamCredential) -> Result<Duration, Rc<str>>,
    ) -> Vec<(Digest, Vec<Termination>)> {
        let due = self.0.iter_mut().filter(|(_, group)| has_changed || group.access_until <= now);
        let ended = due.filter_map(|(key, group)| {
            let reason = check(&group.credential).map(|until| group.access_until = until).err()?;
            Some((*key, group.terminate_all(&reason)))
        });
        ended.collect()
    }

    /// The groups that are due for a check. A clock that jumps back delays none.
    pub fn take_due(&mut self, now: Duration) -> impl Iterator<Item = Digest> {
        let is_due = move |at: &mut Duration| *at <= now || *at > now.saturating_add(CHECK_PERIOD);
        self.0.iter_mut().filter_map(move |(key, group)| group.next_check.take_if(is_due).map(|_| *key))
    }
}

impl StreamGroup {
    pub fn has_expired(&self, now: Duration) -> bool {
        self.is_rejected || self.expiry.is_some_and(|expiry| now >= expiry)
    }

    /// Records a check's outcome, which is valid up to `until`. Returns the streams to terminate.
    pub fn finish_check(
        &mut self,
        validity: Validity,
        until: Duration,
        grace: Duration,
        activity: Option<&mut Activity>,
        now: Duration,
    ) -> Vec<Termination> {
        self.results.clear();
        self.next_check = Some(self.expiry.filter(|expiry| *expiry > now).map_or(until, |expiry| expiry.min(until)));
        let shared = self.user.as_deref().zip(activity);
        match validity {
            Validity::Valid => {
                self.last_active = now;
                // Of a pass-through token, the hub has checked only the signature.
                let accepted = shared.filter(|_| self.credential.caller.is_some());
                accepted.into_iter().for_each(|(user, activity)| activity.authenticated(user));
                Vec::new()
            }
            Validity::Unknown => {
                self.last_active = now;
                Vec::new()
            }
            Validity::Revoked(reason) => self.terminate_all(&reason),
            Validity::Expired => {
                self.is_rejected = true;
                self.next_check = Some(until.min(now.saturating_add(EXPIRED_CHECK_PERIOD)));
                let last_seen = shared.map(|(user, activity)| activity.last_seen(user, now));
                let expired = self.expiry.filter(|expiry| *expiry <= now);
                self.last_active = self.last_active.max(last_seen.max(expired).unwrap_or_default());
                self.terminate_expired(now >= self.last_active.saturating_add(grace), now)
            }
        }
    }

    fn terminate_all(&self, reason: &Rc<str>) -> Vec<Termination> {
        self.streams.keys().map(|&stream| Termination { stream, reason: reason.clone(), reset: true }).collect()
    }

    fn terminate_expired(&mut self, is_inactive: bool, now: Duration) -> Vec<Termination> {
        let is_overdue = self.expiry.is_none_or(|expiry| now >= expiry.saturating_add(WATCH_END_GRACE));
        let termination = |(&stream, kind): (&u32, &StreamKind)| {
            let (reason, reset) = match kind {
                StreamKind::TimedWatch if !is_overdue => self.audited.insert(stream).then_some((EXPIRED, false))?,
                StreamKind::TimedWatch | StreamKind::Watch => (EXPIRED, true),
                StreamKind::Other => is_inactive.then_some((INACTIVE, true))?,
            };
            Some(Termination { stream, reason: reason.into(), reset })
        };
        self.streams.iter().filter_map(termination).collect()
    }
}
