//! The reflectors of the three resources. A replica is unready until it has listed them all.

use std::sync::Arc;

use kube::{Api, Client, ResourceExt};
use spokegate_api::access::{AccessPolicy, AccessRequest, InvalidPolicy, Lock, RawObject, ValidPolicy};
use spokegate_k8s::{Reflector, SyncState, WatchSpec};
use spokegate_supervisor::{Readiness, changed, publish, spawn};
use spokegate_types::access::{ApprovedRequest, PolicyRule};
use tokio::sync::watch;

use super::lock::{self, Locks, ParsedLock};

#[derive(Clone)]
pub struct AccessSources {
    pub(super) policies: Reflector<PolicyRule>,
    pub(super) requests: Reflector<ApprovedRequest>,
    pub(super) locks: Locks,
    pub readiness: Readiness,
}

impl AccessSources {
    pub fn start(client: &Client) -> Self {
        let policies = WatchSpec::all(Api::all(client.clone())).reflect_with(read_policy);
        let requests = WatchSpec::all(Api::all(client.clone())).reflect_with(read_request);
        let parsed_locks = WatchSpec::all(Api::all(client.clone()))
            .reflect_with(|object: RawObject<Lock>| Some(ParsedLock::read(&object)));
        Self {
            readiness: readiness(parsed_locks.clone(), policies.clone(), requests.clone()),
            locks: lock::in_force(parsed_locks),
            policies,
            requests,
        }
    }

    /// Everyone counts as locked until the Locks have been listed.
    pub fn locked(&self) -> spokegate_access::Locked {
        let locks = self.locks.clone();
        Arc::new(move |user, groups| {
            locks.borrow().as_ref().is_none_or(|all| {
                all.values().any(|lock| lock.rule.subjects.contains(user, groups) && lock.holds_now())
            })
        })
    }

    pub async fn changed(&mut self) {
        tokio::select! {
            () = changed(&mut self.policies) => {}
            () = changed(&mut self.requests) => {}
            () = changed(&mut self.locks) => {}
        }
    }
}

fn read_policy(object: RawObject<AccessPolicy>) -> Option<PolicyRule> {
    match ValidPolicy::read(&object) {
        Ok(valid) => return Some(valid.rule),
        Err(InvalidPolicy::Deleted) => {}
        Err(error) => {
            tracing::warn!(name = object.name_any(), error = ?error.to_string(), "an AccessPolicy grants nothing")
        }
    }
    None
}

fn read_request(object: RawObject<AccessRequest>) -> Option<ApprovedRequest> {
    let name = object.name_any();
    let warn = |error: &serde_json::Error| {
        tracing::warn!(name, error = ?error.to_string(), "an AccessRequest cannot be read, and grants nothing");
    };
    object.parse().inspect_err(warn).ok()?.approved()
}

fn readiness(
    mut locks: Reflector<ParsedLock>,
    mut policies: Reflector<PolicyRule>,
    mut requests: Reflector<ApprovedRequest>,
) -> Readiness {
    let (sender, receiver) = watch::channel(listed("Locks", &mut locks));
    spawn("access readiness", async move {
        loop {
            let others = listed("AccessPolicies", &mut policies).and(listed("AccessRequests", &mut requests));
            let state = listed("Locks", &mut locks).and(others);
            if publish(&sender, state.clone())
                && let Err(reason) = state
            {
                tracing::info!("this hub replica is unready: {reason}");
            }
            tokio::select! {
                () = changed(&mut locks) => {}
                () = changed(&mut policies) => {}
                () = changed(&mut requests) => {}
            }
        }
    });
    receiver
}

fn listed<V>(kinds: &str, reflector: &mut Reflector<V>) -> Result<(), String> {
    match &*reflector.borrow_and_update() {
        SyncState::Synced(_) => Ok(()),
        SyncState::Pending => Err(format!("the {kinds} have not been read yet")),
        SyncState::Failed(reason) => Err(format!("the {kinds} cannot be listed: {reason}")),
    }
}
