//! Spaces out the arrival of new Spokes in the filter's table.
//!
//! Envoy keeps each version of the table for as long as a stream lives that began under it. A
//! controller that opens a watch on each new cluster would so keep a copy for each cluster.

use std::{
    sync::Arc,
    time::{Duration, SystemTime},
};

use spokegate_supervisor::{
    channel::{changed, latest, publish},
    clock::sleep_until,
    rate_limiter::RateLimiter,
};
use spokegate_types::config::SpokeRoute;
use tokio::sync::watch;

use super::index::SpokeRoutes;

type Table = Option<Arc<SpokeRoutes>>;

/// A copy grows with the fleet, and so does the pause. What ten minutes of watches keep then does not.
pub const PAUSE_PER_SPOKE: Duration = Duration::from_millis(2);
/// A few joins at a time never wait.
const BURST: u32 = 8;

/// Follows `input`. Any change but an addition passes at once, since it may be a restriction.
pub fn paced(mut input: watch::Receiver<Table>, pause_per_spoke: Duration) -> watch::Receiver<Table> {
    let (output, receiver) = watch::channel(latest(&mut input));
    tokio::spawn(async move {
        let mut limiter = RateLimiter::new(BURST, Duration::ZERO);
        loop {
            changed(&mut input).await;
            let sent = output.borrow().clone();
            if let Some(sent) = sent.filter(|sent| only_adds(sent, &input.borrow())) {
                limiter.set_interval(pause_per_spoke.mul_f64(sent.len() as f64));
                tokio::select! {
                    () = sleep_until(Some(limiter.reserve(SystemTime::now()))) => {}
                    _ = input.wait_for(|table| !only_adds(&sent, table)) => {}
                }
            }
            publish(&output, latest(&mut input));
        }
    });
    receiver
}

/// New Spokes, first joins, and the first report of an agent that had none.
fn only_adds(before: &SpokeRoutes, after: &Table) -> bool {
    let is_kept = |was: &SpokeRoute, now: &SpokeRoute| {
        let without_additions = || SpokeRoute {
            server_name: was.server_name.as_ref().and(now.server_name.clone()),
            pass_through: was.pass_through.as_ref().and(now.pass_through.clone()),
            capabilities: &now.capabilities & &was.capabilities,
            ..now.clone()
        };
        was == now || *was == without_additions()
    };
    after
        .as_ref()
        .is_some_and(|after| before.iter().all(|(name, was)| after.get(name).is_some_and(|now| is_kept(was, now))))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_crowd_of_additions_waits_and_a_restriction_never_does() {
        let restrictions: [fn(&mut SpokeRoutes); 3] = [
            |table| table.values_mut().for_each(|route| route.suspended = true),
            |table| table.values_mut().for_each(|route| route.server_name = None),
            |table| drop(table.pop_first()),
        ];
        for restrict in restrictions {
            let fleet = (0..1000).map(|number| (format!("old{number}").parse().unwrap(), SpokeRoute::default()));
            let input = watch::Sender::new(Some(Arc::new(fleet.collect())));
            let output = paced(input.subscribe(), Duration::from_hours(1));
            let passes = async |change: &dyn Fn(&mut SpokeRoutes)| {
                input.send_modify(|table| change(Arc::make_mut(table.as_mut().unwrap())));
                // The runtime has one thread, so the task has had its turn.
                tokio::task::yield_now().await;
                *output.borrow() == *input.borrow()
            };
            let mut passed = Vec::new();
            for number in 0..2 * BURST {
                let route = SpokeRoute { server_name: Some("joined".into()), ..SpokeRoute::default() };
                let name = format!("c{number}");
                passed.push(passes(&|table| drop(table.insert(name.parse().unwrap(), route.clone()))).await);
            }
            assert!(passed[..BURST as usize].iter().all(|at_once| *at_once), "{passed:?}");
            assert!(!passes(&|table| drop(table.insert("late".parse().unwrap(), SpokeRoute::default()))).await);
            assert!(passes(&restrict).await);
        }
    }
}
