//! Rate limits the addition of Spokes to the filter's route table.
//!
//! Envoy retains each version of the table while a stream that started under it is open. A controller that opens a
//! watch on each new cluster would therefore pin one copy per cluster.

use std::{
    sync::Arc,
    time::{Duration, SystemTime},
};

use spokegate_supervisor::{RateLimiter, changed, latest, publish, sleep_until, spawn};
use spokegate_types::config::SpokeRoute;
use tokio::sync::watch;

use super::index::SpokeRoutes;

type Table = Option<Arc<SpokeRoutes>>;

/// The delay grows with the fleet, as the table does, so the memory that ten minutes of watches pin stays constant.
pub const DELAY_PER_SPOKE: Duration = Duration::from_millis(2);
/// This many additions pass without delay.
const BURST: u32 = 8;

/// Forwards `input`. Any change but an addition passes immediately, since it may be a restriction.
pub fn throttled(mut input: watch::Receiver<Table>, delay_per_spoke: Duration) -> watch::Receiver<Table> {
    let (output, receiver) = watch::channel(latest(&mut input));
    spawn("route throttle", async move {
        let mut limiter = RateLimiter::new(BURST, Duration::ZERO);
        loop {
            changed(&mut input).await;
            let sent = output.borrow().clone();
            if let Some(sent) = sent.filter(|sent| only_adds(sent, &input.borrow())) {
                limiter.set_interval(delay_per_spoke.mul_f64(sent.len() as f64));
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
    let is_kept = |old: &SpokeRoute, now: &SpokeRoute| {
        let without_additions = || SpokeRoute {
            server_name: old.server_name.as_ref().and(now.server_name.clone()),
            pass_through: old.pass_through.as_ref().and(now.pass_through.clone()),
            capabilities: &now.capabilities & &old.capabilities,
            ..now.clone()
        };
        old == now || *old == without_additions()
    };
    let Some(after) = after else { return false };
    before.iter().all(|(name, old)| after.get(name).is_some_and(|now| is_kept(old, now)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn additions_beyond_the_burst_are_delayed_and_restrictions_are_not() {
        let restrictions: [fn(&mut SpokeRoutes); 3] = [
            |table| table.values_mut().for_each(|route| route.suspended = true),
            |table| table.values_mut().for_each(|route| route.server_name = None),
            |table| drop(table.pop_first()),
        ];
        for restrict in restrictions {
            let fleet = (0..1000).map(|number| (format!("old{number}").parse().unwrap(), SpokeRoute::default()));
            let input = watch::Sender::new(Some(Arc::new(fleet.collect())));
            let output = throttled(input.subscribe(), Duration::from_hours(1));
            let passes = async |change: &dyn Fn(&mut SpokeRoutes)| {
                input.send_modify(|table| change(Arc::make_mut(table.as_mut().unwrap())));
                // The runtime is single-threaded, so yielding lets the task run.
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
