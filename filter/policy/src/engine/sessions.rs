//! Open streams by credential and cluster, and when each such session is checked again.

use std::{
    collections::{BTreeMap, BTreeSet},
    rc::Rc,
    time::Duration,
};

use super::activity::Activity;
use crate::{
    fingerprint::Key,
    lookup::Answer,
    validity::{StreamCredential, StreamKind, Validity},
};

/// Another worker may refuse a new request at once, and streams must end within 5 s of that.
pub(super) const CHECK_PERIOD: Duration = Duration::from_secs(4);
/// An expired credential needs no TokenReview, and its deadline should be kept closely.
const EXPIRED_CHECK_PERIOD: Duration = Duration::from_secs(1);
/// After the expiry, the API server has this long to end a watch before it is reset.
const WATCH_END_TIME: Duration = Duration::from_secs(4);

const EXPIRED: &str = "the credential has expired";
const INACTIVE: &str = "the credential has expired, and its user has not authenticated within the grace period";

/// A stream that is over, and why.
#[derive(Debug, PartialEq)]
pub struct Ending {
    pub stream: u32,
    pub reason: Rc<str>,
    /// If not, the API server is about to end it.
    pub reset: bool,
}

pub(super) struct Session {
    pub credential: StreamCredential,
    /// The replies that the check under way has had.
    pub answers: Vec<(Key, Answer)>,
    user: Option<String>,
    expiry: Option<Duration>,
    /// When the user is last known to have authenticated.
    last_active: Duration,
    /// `None` while a check is under way.
    next_check: Option<Duration>,
    streams: BTreeMap<u32, StreamKind>,
    /// The limited watches whose end has its reason in the audit record.
    explained: BTreeSet<u32>,
    is_rejected: bool,
}

#[derive(Default)]
pub(super) struct Sessions(BTreeMap<Key, Session>);

impl Sessions {
    pub fn add(&mut self, stream: u32, kind: StreamKind, credential: StreamCredential, admitted: Duration) -> Key {
        let key = credential.key();
        let session = self.0.entry(key).or_insert_with(|| Session {
            user: credential.user(),
            expiry: credential.expiry(admitted).map(Duration::from_secs),
            credential,
            answers: Vec::new(),
            last_active: admitted,
            next_check: Some(Duration::ZERO),
            streams: BTreeMap::new(),
            explained: BTreeSet::new(),
            is_rejected: false,
        });
        // An opaque token may work again.
        session.is_rejected = false;
        session.streams.insert(stream, kind);
        key
    }

    pub fn remove(&mut self, key: &Key, stream: u32) {
        let Some(session) = self.0.get_mut(key) else { return };
        session.streams.remove(&stream);
        session.explained.remove(&stream);
        if session.streams.is_empty() {
            self.0.remove(key);
        }
    }

    pub fn get(&mut self, key: &Key) -> Option<&mut Session> {
        self.0.get_mut(key)
    }

    pub fn make_all_due(&mut self) {
        self.0.values_mut().flat_map(|session| &mut session.next_check).for_each(|at| *at = Duration::ZERO);
    }

    /// Those whose check must start. A clock that was set back puts off none.
    pub fn take_due(&mut self, now: Duration) -> impl Iterator<Item = Key> {
        let is_due = move |at: &mut Duration| *at <= now || *at > now.saturating_add(CHECK_PERIOD);
        self.0.iter_mut().filter_map(move |(key, session)| session.next_check.take_if(is_due).map(|_| *key))
    }
}

impl Session {
    pub fn has_expired(&self, now: Duration) -> bool {
        self.is_rejected || self.expiry.is_some_and(|expiry| now >= expiry)
    }

    /// Ends a check, whose answers hold `until` then. Returns the streams that it ends.
    pub fn conclude(
        &mut self,
        validity: Validity,
        until: Duration,
        grace: Duration,
        activity: Option<&mut Activity>,
        now: Duration,
    ) -> Vec<Ending> {
        self.answers.clear();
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
            Validity::Revoked(reason) => self.end_all(&reason),
            Validity::Expired => {
                self.is_rejected = true;
                self.next_check = Some(until.min(now.saturating_add(EXPIRED_CHECK_PERIOD)));
                let elsewhere = shared.map(|(user, activity)| activity.last_seen(user, now));
                let expired = self.expiry.filter(|expiry| *expiry <= now);
                self.last_active = self.last_active.max(elsewhere.max(expired).unwrap_or_default());
                self.end_expired(now >= self.last_active.saturating_add(grace), now)
            }
        }
    }

    fn end_all(&self, reason: &Rc<str>) -> Vec<Ending> {
        self.streams.keys().map(|&stream| Ending { stream, reason: reason.clone(), reset: true }).collect()
    }

    fn end_expired(&mut self, is_inactive: bool, now: Duration) -> Vec<Ending> {
        let is_overdue = self.expiry.is_none_or(|expiry| now >= expiry.saturating_add(WATCH_END_TIME));
        let ending = |(&stream, kind): (&u32, &StreamKind)| {
            let (reason, reset) = match kind {
                StreamKind::LimitedWatch if !is_overdue => self.explained.insert(stream).then_some((EXPIRED, false))?,
                StreamKind::LimitedWatch | StreamKind::Watch => (EXPIRED, true),
                StreamKind::Other => is_inactive.then_some((INACTIVE, true))?,
            };
            Some(Ending { stream, reason: reason.into(), reset })
        };
        self.streams.iter().filter_map(ending).collect()
    }
}
