//! Sends writes, and holds back one that an earlier pass has sent already.

use std::{
    collections::HashMap,
    time::{Duration, SystemTime},
};

use futures::{StreamExt, stream};
use kube::Client;
use spokegate_supervisor::Backoff;

use super::{
    problem::Problem,
    write::{Action, Sent, Write},
};

const CONCURRENCY: usize = 16;
/// Long enough for a watch to deliver a write's result.
const MIN_RETRY_DELAY: Duration = Duration::from_secs(2);
/// A cause such as a missing permission fails the writes for a whole fleet.
const MAX_RETRY_DELAY: Duration = Duration::from_secs(60);

struct Attempt {
    write: Write,
    problem: Option<Problem>,
    backoff: Backoff,
    /// `None` if sending it again would change nothing.
    retry_at: Option<SystemTime>,
}

pub struct Writer {
    client: Client,
    /// By object, for the writes that the last pass needed.
    attempts: HashMap<String, Attempt>,
}

impl Writer {
    pub fn new(client: &Client) -> Self {
        Self { client: client.clone(), attempts: HashMap::new() }
    }

    /// Takes all the writes that are needed now, at most one for each object.
    pub async fn send(&mut self, writes: Vec<Write>) {
        let (mut earlier, mut due, now) = (std::mem::take(&mut self.attempts), Vec::new(), SystemTime::now());
        for write in writes {
            let object = write.to_string();
            // A condition has the present time, so a write that failed is held back even if it differs now.
            match earlier.remove(&object).filter(|attempt| attempt.write == write || attempt.problem.is_some()) {
                Some(attempt) if attempt.retry_at.is_none_or(|at| now < at) => {
                    _ = self.attempts.insert(object, attempt)
                }
                Some(attempt) => due.push(send(self.client.clone(), Attempt { write, ..attempt })),
                None => {
                    let backoff = Backoff::new(MIN_RETRY_DELAY, MAX_RETRY_DELAY);
                    due.push(send(self.client.clone(), Attempt { write, problem: None, backoff, retry_at: None }));
                }
            }
        }
        let sent: Vec<Attempt> = stream::iter(due).buffer_unordered(CONCURRENCY).collect().await;
        self.attempts.extend(sent.into_iter().map(|attempt| (attempt.write.to_string(), attempt)));
    }

    pub fn problem(&self, write: &Write) -> Option<Problem> {
        self.attempts.get(&write.to_string())?.problem.clone()
    }

    pub fn retry_at(&self) -> Option<SystemTime> {
        self.attempts.values().filter_map(|attempt| attempt.retry_at).min()
    }
}

async fn send(client: Client, mut attempt: Attempt) -> Attempt {
    let result = attempt.write.send(client).await;
    // A new object may be deleted before any pass has seen it.
    let is_final = result == Ok(Sent::Applied) && !matches!(attempt.write.action, Action::Create(_));
    attempt.retry_at = (!is_final).then(|| attempt.backoff.next_deadline());
    match &result {
        Ok(Sent::Applied) if attempt.write.action == Action::Delete => tracing::info!("deleted {}", attempt.write),
        Err(problem) if attempt.problem.as_ref() != Some(problem) => tracing::warn!("{problem}"),
        _ => {}
    }
    attempt.problem = result.err();
    attempt
}
