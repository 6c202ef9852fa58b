//! Sums up a policy's coverage of the fleet in a status whose size does not depend on the fleet's.

use std::{cmp::Reverse, collections::BTreeMap};

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::api::ObjectMeta;
use spokegate_api::access::{AccessPolicyStatus, NotInForce};
use spokegate_k8s::status::condition;
use spokegate_types::terminal_controls;

use super::coverage::{Cause, Coverage};

const IN_FORCE: &str = "InForce";
const MAX_CLUSTERS: usize = 10;
/// Agents choose the messages. The rarer ones of a reason share one more entry, so no cluster hides another reason.
const MAX_MESSAGES_PER_REASON: usize = 3;
const MAX_ERROR_CHARS: usize = 400;

/// `clusters` are in the order of their names, or else there is the reason why the policy is invalid.
pub fn status<'a>(
    metadata: &ObjectMeta,
    clusters: Result<impl Iterator<Item = (&'a str, Coverage<'a>)>, &str>,
    previous: &AccessPolicyStatus,
    now: Time,
) -> AccessPolicyStatus {
    let (mut status, invalid) = match clusters {
        Ok(clusters) => (count(clusters), None),
        Err(error) => (AccessPolicyStatus::default(), Some(error)),
    };
    let counts = format!("in force on {} of {} selected clusters", status.in_force, status.selected);
    let verdict = match (invalid, status.not_in_force.first()) {
        (Some(error), _) => (false, "Invalid", terminal_controls::blank(error, MAX_ERROR_CHARS)),
        (None, Some(NotInForce { reason, message, clusters, .. })) => (
            false,
            reason.as_str(),
            format!("{counts}; not on {}: {message}", clusters.first().map_or("", String::as_str)),
        ),
        (None, None) if status.selected == 0 => (false, "NoClusters", "it selects no Spoke".into()),
        (None, None) => (true, IN_FORCE, counts),
    };
    let previous = previous.conditions.iter().find(|it| it.type_ == IN_FORCE);
    status.conditions = vec![condition(metadata, IN_FORCE, verdict, previous, now)];
    status
}

/// Whether `stored` has all of `status`. Other controllers may have added conditions.
pub fn is_stored(status: &AccessPolicyStatus, stored: &AccessPolicyStatus) -> bool {
    let conditions = stored.conditions.iter().filter(|it| it.type_ == IN_FORCE).cloned().collect();
    *status == AccessPolicyStatus { conditions, ..stored.clone() }
}

fn count<'a>(clusters: impl Iterator<Item = (&'a str, Coverage<'a>)>) -> AccessPolicyStatus {
    let (mut status, mut by_cause) = (AccessPolicyStatus::default(), BTreeMap::<Cause, Vec<&str>>::new());
    for (name, coverage) in clusters {
        match coverage {
            Coverage::NotSelected => continue,
            Coverage::InForce => status.in_force += 1,
            Coverage::NotInForce(cause) => by_cause.entry(cause).or_default().push(name),
        }
        status.selected += 1;
    }
    let mut causes = Vec::from_iter(by_cause);
    causes.sort_by_key(|(_, names)| Reverse(names.len()));
    for (Cause { reason, message }, names) in causes {
        let listed = &mut status.not_in_force;
        if listed.iter().filter(|it| it.reason == reason).count() <= MAX_MESSAGES_PER_REASON {
            listed.push(NotInForce { reason: reason.into(), message: message.into(), ..NotInForce::default() });
        }
        if let Some(entry) = listed.iter_mut().rfind(|it| it.reason == reason) {
            entry.count += names.len() as u32;
            let room = MAX_CLUSTERS - entry.clusters.len();
            entry.clusters.extend(names.into_iter().take(room).map(Into::into));
        }
    }
    status
}

#[cfg(test)]
mod tests {
    use spokegate_api::json_size;

    use super::*;

    #[test]
    fn ten_thousand_different_messages_make_a_small_status_that_counts_every_cluster() {
        let names: Vec<_> = (0..10_000).map(|number| format!("{number:063}")).collect();
        let coverage = |number: usize, message| match number {
            0..100 => Coverage::InForce,
            100..200 => Coverage::NotSelected,
            200 => Coverage::NotInForce(Cause { reason: "Rare", message }),
            _ => Coverage::NotInForce(Cause { reason: "Failed", message }),
        };
        let clusters =
            || names.iter().enumerate().map(|(number, name)| (name.as_str(), coverage(number, name.as_str())));
        let at = |seconds| Time(k8s_openapi::jiff::Timestamp::from_second(seconds).unwrap());
        let first = status(&ObjectMeta::default(), Ok(clusters()), &AccessPolicyStatus::default(), at(1));
        assert_eq!((first.selected, first.in_force), (9_900, 100));
        assert_eq!(first.not_in_force.iter().map(|it| it.count).sum::<u32>(), 9_800);
        assert!(first.not_in_force.iter().any(|it| it.reason == "Rare") && json_size(&first) < 4096);
        assert!(is_stored(&status(&ObjectMeta::default(), Ok(clusters()), &first, at(2)), &first));
    }
}
