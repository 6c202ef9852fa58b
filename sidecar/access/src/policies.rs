//! The AccessPolicies, each with the generation since which its role is known to be the same.
//!
//! A role that is changed and changed back looks untouched to a reader of a cache. So this reflector follows every
//! event, and takes any generation that it has missed for a change.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex, PoisonError, Weak},
    time::Duration,
};

use kube::Api;
use spokegate_api::access::{AccessPolicy, RawObject};
use spokegate_k8s::{Reflector, WatchSpec};
use spokegate_supervisor::idle;
use spokegate_types::names::is_label;

use crate::{error::ApiError, state::Policy};

const CATCH_UP_TIMEOUT: Duration = Duration::from_secs(5);

/// Consecutive generations of one policy with one binding.
#[derive(PartialEq)]
struct Span {
    uid: String,
    binding: Option<String>,
    first: i64,
    last: i64,
}

#[derive(PartialEq)]
pub struct ObservedPolicy {
    pub policy: Policy,
    /// Keeps its entry in the [`History`] alive.
    span: Arc<Span>,
}

#[derive(Default)]
struct History(HashMap<String, Weak<Span>>);

impl History {
    fn observe(&mut self, policy: Policy) -> ObservedPolicy {
        let (generation, known) = (policy.generation, self.0.get(&policy.name).and_then(Weak::upgrade));
        let known = known.filter(|span| span.uid == policy.uid);
        // A list may be older than the watch that runs beside it.
        let is_outdated = known.as_ref().is_some_and(|span| generation < span.last);
        let span_from = |first| {
            Arc::new(Span { uid: policy.uid.clone(), binding: policy.binding.clone(), first, last: generation })
        };
        let span = match known.filter(|span| span.binding == policy.binding) {
            Some(span) if (span.first..=span.last).contains(&generation) => span,
            Some(span) if generation - 1 == span.last => span_from(span.first),
            _ => span_from(generation),
        };
        if !is_outdated && self.0.insert(policy.name.clone(), Arc::downgrade(&span)).is_none() {
            self.0.retain(|_, span| span.strong_count() > 0);
        }
        ObservedPolicy { policy: Policy { binding_since: span.first, ..policy }, span }
    }
}

pub struct Policies {
    api: Api<RawObject<AccessPolicy>>,
    pub cache: Reflector<ObservedPolicy>,
}

/// One that cannot be read, or is being deleted, counts as absent.
fn usable(object: RawObject<AccessPolicy>) -> Option<Policy> {
    object
        .parse_without_status()
        .ok()
        .filter(|policy| policy.metadata.deletion_timestamp.is_none())
        .as_ref()
        .map(Policy::from)
}

impl Policies {
    pub fn start(client: &kube::Client) -> Self {
        let (api, history) = (Api::all(client.clone()), Mutex::new(History::default()));
        let observe =
            move |object| Some(history.lock().unwrap_or_else(PoisonError::into_inner).observe(usable(object)?));
        Self { cache: WatchSpec::all(api.clone()).optional().reflect_with(observe), api }
    }

    /// Reads it from the API server, and waits until the cache is at least as new, for its `binding_since`.
    pub async fn fresh(&self, name: &str) -> Result<Option<Policy>, ApiError> {
        if !is_label(name) {
            return Ok(None);
        }
        let Some(read) = self.api.get_opt(name).await?.and_then(usable) else { return Ok(None) };
        let (mut cache, mut current) = (self.cache.clone(), None);
        let caught_up = cache.wait_for(|state| {
            let cached = state.synced().and_then(|all| all.get(name)).map(|observed| &observed.policy);
            current = cached.filter(|it| it.uid == read.uid && it.generation >= read.generation).cloned();
            current.is_some()
        });
        drop(idle(tokio::time::timeout(CATCH_UP_TIMEOUT, caught_up)).await);
        current.map(Some).ok_or(ApiError::NotSynced("AccessPolicies"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The `binding_since` after each event, which is a UID, a generation and a role.
    fn since(events: &[(&str, i64, &str)]) -> Vec<i64> {
        let (mut history, mut held) = (History::default(), Vec::new());
        for &(uid, generation, role) in events {
            let blank = Policy::from(&AccessPolicy::new("prod", Default::default()));
            held.push(history.observe(Policy { uid: uid.into(), generation, binding: Some(role.into()), ..blank }));
        }
        held.iter().map(|observed| observed.policy.binding_since).collect()
    }

    #[test]
    fn a_span_ends_at_another_role_another_uid_or_a_missed_generation() {
        assert_eq!(since(&[("a", 1, "view"), ("a", 1, "view"), ("a", 2, "view"), ("a", 3, "view")]), [1, 1, 1, 1]);
        assert_eq!(since(&[("a", 1, "view"), ("a", 2, "admin"), ("a", 3, "view")]), [1, 2, 3]);
        assert_eq!(since(&[("a", 1, "view"), ("a", 3, "view"), ("b", 4, "view")]), [1, 3, 4]);
        assert_eq!(since(&[("a", 2, "admin"), ("a", 1, "view"), ("a", 3, "admin")]), [2, 1, 2]);
    }
}
