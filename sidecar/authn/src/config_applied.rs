//! Waits until Envoy has accepted the latest configuration.

use std::sync::Arc;

use futures::{FutureExt, future::BoxFuture};
use spokegate_supervisor::{changed, latest, publish};
use tokio::sync::watch;

/// Returns once Envoy has the newest issuer keys and client trust, or the wait for it has timed out.
pub type ConfigApplied = Arc<dyn Fn() -> BoxFuture<'static, ()> + Send + Sync>;

/// The xDS writer's end. It counts requests and does not queue them, so one round answers any number.
pub struct Rounds {
    requested: watch::Receiver<u64>,
    answered: watch::Sender<u64>,
}

/// The requests that were made before a round read its inputs.
pub struct Round(u64);

pub fn channel() -> (ConfigApplied, Rounds) {
    let ((requests, requested), (answered, answers)) = (watch::channel(0), watch::channel(0));
    let applied = move || {
        let (mut number, mut answers) = (0, answers.clone());
        requests.send_modify(|count| {
            *count += 1;
            number = *count;
        });
        async move { _ = answers.wait_for(|answered| *answered >= number).await }.boxed()
    };
    (Arc::new(applied), Rounds { requested, answered })
}

impl Rounds {
    pub fn begin(&mut self) -> Round {
        Round(latest(&mut self.requested))
    }

    pub fn finish(&self, round: Round) {
        publish(&self.answered, round.0);
    }

    pub async fn requested(&mut self) {
        changed(&mut self.requested).await;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_round_answers_every_earlier_request_and_no_later_one() {
        let (applied, mut rounds) = channel();
        let earlier: Vec<_> = (0..1000).map(|_| applied()).collect();
        let round = rounds.begin();
        let later = applied();
        rounds.finish(round);
        assert!(earlier.into_iter().all(|request| request.now_or_never().is_some()));
        assert!(later.now_or_never().is_none() && rounds.requested().now_or_never().is_some());
    }
}
