//! Makes the agent's bindings match the roles that the hub has sent, and reports the result.
//!
//! A binding is never updated. One that is outdated or edited is deleted, and then made anew.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::{Duration, SystemTime},
};

use spokegate_api::settings::AgentSettings;
use spokegate_control::roles::{HeldRoles, PolicyRole, Roles};
use spokegate_storage::role_report::{RoleProblem, RoleReason, RoleReport, RoleStatus};
use spokegate_supervisor::{Backoff, RateLimiter, changed, publish, sleep_until, spawn, wait_for_some};
use tokio::sync::watch;

use super::{
    plan::plan,
    store::{Binding, BindingStore, Observed, StoreError, StoredBinding},
};

/// No watch shows that a foreign binding is gone or a permission is back, so a failure is retried.
const MIN_RETRY: Duration = Duration::from_millis(200);
const MAX_RETRY: Duration = Duration::from_secs(4);
/// Limits the rounds that the cluster causes. In a rollout, pods with different values undo each other's work.
const CHANGE_BURST: u32 = 10;
const CHANGE_INTERVAL: Duration = Duration::from_secs(1);

/// `None` until the reconciler has been through the present roles.
pub type ReportReceiver = watch::Receiver<Option<Arc<HeldRoles>>>;

pub struct RoleChannels {
    /// `None` until the agent's stored identity has been read.
    pub roles: watch::Sender<Option<Arc<Roles>>>,
    pub report: ReportReceiver,
}

pub fn start(settings: Arc<AgentSettings>, store: impl BindingStore) -> RoleChannels {
    let ((roles, receiver), (sender, report)) = (watch::channel(None), watch::channel(None));
    spawn(
        "role binding reconciler",
        Reconciler { settings, store, roles: receiver, places: BTreeSet::new() }.run(sender),
    );
    RoleChannels { roles, report }
}

/// The hub polls until it has the first report on the roles that it sent. For a later one it needs a new tunnel.
pub async fn redial_on_change(mut reports: ReportReceiver, redial: impl Fn()) {
    let mut last = wait_for_some(&mut reports).await;
    loop {
        changed(&mut reports).await;
        let next = wait_for_some(&mut reports).await;
        if next.digest == last.digest && next != last {
            redial();
        }
        last = next;
    }
}

pub(super) struct Reconciler<S> {
    pub settings: Arc<AgentSettings>,
    pub store: S,
    pub roles: watch::Receiver<Option<Arc<Roles>>>,
    /// Each policy and namespace where a binding is wanted, or is left from when one was.
    pub places: BTreeSet<Place>,
}

type Place = (String, Option<String>);
type Plans<'a> = BTreeMap<&'a String, Vec<Result<Binding, RoleProblem>>>;

/// The result of one round.
pub(super) struct Round {
    pub report: RoleReport,
    pub needs_retry: bool,
}

impl<S: BindingStore> Reconciler<S> {
    async fn run(mut self, reports: watch::Sender<Option<Arc<HeldRoles>>>) {
        let (mut backoff, mut last) = (Backoff::new(MIN_RETRY, MAX_RETRY), RoleReport::default());
        let mut changes = RateLimiter::new(CHANGE_BURST, CHANGE_INTERVAL);
        loop {
            let roles = wait_for_some(&mut self.roles).await;
            let digest = roles.digest();
            reports.send_if_modified(|held| held.take_if(|held| held.digest != digest).is_some());
            last.retire(|policy, id| roles.contains(policy, id));
            let round = match self.reconcile(&roles).await {
                Ok(Some(round)) => round,
                Ok(None) => continue,
                // An outage changes no binding, and a new report would end the streams of the policies' subjects.
                Err(StoreError::Unavailable(cause)) => {
                    tracing::warn!("cannot list the agent's bindings: {cause}");
                    backoff.wait().await;
                    continue;
                }
                Err(error) => Round { report: refused(&roles, &last, &error), needs_retry: true },
            };
            log_problems(&last, &round.report);
            last = round.report;
            let report = Some(last.clone().sanitized(|_, _| true));
            publish(&reports, Some(Arc::new(HeldRoles { digest, report })));

            if !round.needs_retry {
                backoff.reset();
            }
            let retry_at = round.needs_retry.then(|| backoff.next_deadline());
            let cluster_changed = async {
                self.store.changed().await;
                sleep_until(Some(changes.reserve(SystemTime::now()))).await;
            };
            tokio::select! {
                () = changed(&mut self.roles) => backoff.reset(),
                () = cluster_changed => {}
                () = sleep_until(retry_at) => {}
            }
        }
    }

    /// `None` if other roles have arrived meanwhile.
    pub async fn reconcile(&mut self, roles: &Roles) -> Result<Option<Round>, StoreError> {
        let Observed { mut bindings, namespaces } = self.store.observe().await?;
        let plans: Plans =
            roles.0.iter().map(|(policy, role)| (policy, plan(&self.settings, policy, role, &namespaces))).collect();
        let wanted: BTreeSet<&Binding> = plans.values().flatten().flatten().collect();
        let is_outdated = |stored: &StoredBinding| !stored.is_intact || !wanted.contains(&stored.binding);

        let stored_places: BTreeSet<_> = bindings.iter().map(|stored| place(&stored.binding)).collect();
        self.places.retain(|it| stored_places.contains(it));
        self.places.extend(wanted.iter().copied().map(place));

        let outdated: Vec<_> =
            bindings.iter().filter(|stored| is_outdated(stored) && !stored.is_deleted).cloned().collect();
        let mut undeleted = BTreeSet::new();
        let mut delete_errors = BTreeMap::new();
        for stored in &outdated {
            let Binding { policy, namespace, .. } = &stored.binding;
            match self.store.delete(stored).await {
                Ok(()) => tracing::info!(?policy, ?namespace, "deleted a binding"),
                Err(error) => {
                    delete_errors.insert(policy, error.to_string());
                    undeleted.insert(&stored.uid);
                }
            }
        }
        // A finalizer keeps a deleted binding in force.
        if !outdated.is_empty() {
            bindings = self.store.observe().await?.bindings;
        }
        // Any tenant can forge a binding in their own namespace, and that must not take a policy out of force.
        let is_leftover = |stored: &&StoredBinding| {
            let is_genuine = stored.binding.namespace.is_none() || self.places.contains(&place(&stored.binding));
            is_outdated(stored) && (is_genuine || !stored.is_deleted && undeleted.contains(&stored.uid))
        };
        let leftovers: BTreeSet<_> =
            bindings.iter().filter(is_leftover).map(|stored| stored.binding.policy.clone()).collect();
        let present: BTreeSet<_> = bindings.iter().map(|stored| &stored.binding).collect();

        let (mut policies, mut needs_retry) = (BTreeMap::new(), !leftovers.is_empty());
        for (policy, role) in &roles.0 {
            let mut results = Vec::new();
            if leftovers.contains(policy) {
                let cause = delete_errors.get(policy).map_or("it is still there", String::as_str);
                let message = format!("cannot delete an outdated binding: {cause}");
                results.push(Err(RoleProblem::new(RoleReason::Failed, &message)));
            } else {
                for planned in &plans[policy] {
                    results.push(match planned {
                        Ok(binding) if present.contains(binding) => Ok(()),
                        Ok(_) if self.roles.has_changed().unwrap_or(false) => return Ok(None),
                        Ok(binding) => self.create(binding).await.inspect_err(|_| needs_retry = true),
                        Err(problem) => Err(problem.clone()),
                    });
                }
            }
            policies.insert(policy.clone(), RoleStatus { id: role.id.clone(), problem: summarize(results) });
        }
        Ok(Some(Round { report: RoleReport { policies, leftovers, is_truncated: false }, needs_retry }))
    }

    async fn create(&self, binding: &Binding) -> Result<(), RoleProblem> {
        self.store.create(binding).await.map_err(|error| {
            let is_conflict = matches!(error, StoreError::Conflict(_));
            RoleProblem::new(if is_conflict { RoleReason::Conflict } else { RoleReason::Failed }, &error.to_string())
        })?;
        let Binding { policy, namespace, cluster_role, .. } = binding;
        tracing::info!(?policy, ?namespace, ?cluster_role, "made a binding");
        Ok(())
    }
}

fn place(binding: &Binding) -> Place {
    (binding.policy.clone(), binding.namespace.clone())
}

fn summarize(results: Vec<Result<(), RoleProblem>>) -> Option<RoleProblem> {
    let (bound, all) = (results.iter().filter(|result| result.is_ok()).count(), results.len());
    let first = results.into_iter().find_map(Result::err)?;
    if bound == 0 {
        return Some(first);
    }
    Some(RoleProblem::new(RoleReason::PartlyBound, &format!("bound in {bound} of {all} namespaces: {}", first.message)))
}

/// The report if the agent may not list its bindings.
fn refused(roles: &Roles, last: &RoleReport, error: &StoreError) -> RoleReport {
    let problem = Some(RoleProblem::new(RoleReason::Failed, &error.to_string()));
    let failed = |role: &PolicyRole| RoleStatus { id: role.id.clone(), problem: problem.clone() };
    let policies = roles.0.iter().map(|(policy, role)| (policy.clone(), failed(role))).collect();
    RoleReport { policies, ..last.clone() }
}

fn log_problems(before: &RoleReport, now: &RoleReport) {
    for (policy, status) in now.policies.iter().filter(|(policy, status)| before.policies.get(*policy) != Some(status))
    {
        status.problem.iter().for_each(|it| tracing::info!(?policy, reason = ?it.reason, "{}", it.message));
    }
    for policy in now.leftovers.difference(&before.leftovers) {
        tracing::warn!(?policy, "cannot delete an outdated binding");
    }
}
