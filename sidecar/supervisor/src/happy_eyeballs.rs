//! Staggered connection attempts.

use std::time::Duration;

use futures::{StreamExt, stream::FuturesUnordered};
use tokio::time::sleep;

/// The first attempt to succeed, or every error. The next starts when one fails or after `stagger`,
/// as in Happy Eyeballs, so an unresponsive address does not cost a full timeout.
pub async fn first_success<T, E, F>(attempts: Vec<F>, stagger: Duration) -> Result<T, Vec<E>>
where
    F: Future<Output = Result<T, E>>,
{
    let mut waiting = attempts.into_iter();
    let mut running = FuturesUnordered::new();
    let mut errors = Vec::new();
    loop {
        running.extend(waiting.next());
        tokio::select! {
            outcome = running.next() => match outcome {
                Some(Ok(value)) => return Ok(value),
                Some(Err(error)) => errors.push(error),
                None => return Err(errors),
            },
            () = sleep(stagger), if waiting.len() > 0 => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use futures::{
        FutureExt,
        future::{pending, ready},
    };

    use super::*;

    #[tokio::test]
    async fn next_attempt_starts_after_the_stagger_or_on_failure() {
        let attempts = vec![pending().boxed(), ready(Ok::<u8, u8>(2)).boxed()];
        assert_eq!(first_success(attempts, Duration::from_millis(1)).await, Ok(2));
        let attempts = vec![ready(Err::<u8, u8>(1)), ready(Err(2))];
        assert_eq!(first_success(attempts, Duration::from_secs(3600)).await, Err(vec![1, 2]));
    }
}
