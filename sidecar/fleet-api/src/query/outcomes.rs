//! Decides, from what each cluster did, between an answer, a warning and an error.

use http::StatusCode;
use spokegate_types::names::ClusterName;

use super::{failure::Failure, response::Status};

/// A warning names this many clusters, and an error this many with their details. The rest is counted.
const NAMED_IN_WARNING: usize = 20;
const NAMED_IN_ERROR: usize = 5;

const ASK_FOR_LESS: &str = "To accept a partial answer, use /_fleet/partial/ in place of /_fleet/ (`spokegate \
    kubeconfig --merge --fleet --partial`). To ask fewer clusters, use /_fleet/only/<a,b> or `--fleet -l \
    <selector>`";

/// What becomes of a query if a cluster is offline, slow or failing.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum OnFailure {
    Fail,
    Warn,
}

#[derive(Default)]
pub struct Outcomes {
    answered: usize,
    /// Clusters that lack the resource or the object.
    lacking: usize,
    left_out: Vec<(ClusterName, Failure)>,
}

impl Outcomes {
    /// For a page after the first, which some cluster has answered.
    pub fn continued() -> Self {
        // More than can be retracted.
        Self { answered: usize::MAX / 2, ..Self::default() }
    }

    pub fn record<T>(&mut self, cluster: &ClusterName, result: Result<T, Failure>) -> Option<T> {
        match result {
            Ok(answer) => {
                self.answered += 1;
                return Some(answer);
            }
            Err(Failure::NotFound(_)) => self.lacking += 1,
            Err(failure) => self.left_out.push((cluster.clone(), failure)),
        }
        None
    }

    /// For a cluster that was recorded as having answered.
    pub fn retract(&mut self, cluster: &ClusterName, failure: Failure) {
        self.answered -= 1;
        self.record::<()>(cluster, Err(failure));
    }

    pub fn left_out(&self) -> impl Iterator<Item = &ClusterName> {
        self.left_out.iter().map(|(name, _)| name)
    }

    pub fn failure_of(&self, cluster: &ClusterName) -> Option<&Failure> {
        self.left_out.iter().find(|(name, _)| name == cluster).map(|(_, failure)| failure)
    }

    pub fn check(&self, on_failure: OnFailure) -> Result<(), Status> {
        let failures = || self.left_out.iter().map(|(_, failure)| failure).filter(|it| it.hides_objects());
        if failures().any(|failure| *failure == Failure::Busy) {
            return Err(Status::busy());
        }
        let Some(first) = failures().next() else {
            return match (self.answered, self.left_out.len()) {
                (0, 0) => Err(Status::new(StatusCode::NOT_FOUND, "no cluster has the requested resource")),
                (0, _) => Err(Status::new(StatusCode::FORBIDDEN, format!("no cluster allows it: {}", self.details()))),
                _ => Ok(()),
            };
        };
        if self.answered == 0 {
            // If every cluster finds the same fault in the request, such as a bad selector, the caller gets that code.
            let code = match first {
                Failure::Status(code, _)
                    if matches!(code.as_u16(), 400 | 405 | 406 | 422)
                        && failures().all(|it| matches!(it, Failure::Status(other, _) if other == code)) =>
                {
                    *code
                }
                _ => StatusCode::SERVICE_UNAVAILABLE,
            };
            return Err(Status::new(code, format!("no cluster answered: {}", self.details())));
        }
        if on_failure == OnFailure::Fail { Err(self.incomplete()) } else { Ok(()) }
    }

    pub fn incomplete(&self) -> Status {
        let message = format!("the answer would be incomplete without {}. {ASK_FOR_LESS}", self.details());
        Status::new(StatusCode::SERVICE_UNAVAILABLE, message)
    }

    pub fn warning(&self) -> Option<String> {
        (!self.left_out.is_empty()).then(|| format!("left out: {}", self.describe(NAMED_IN_WARNING, Failure::cause)))
    }

    fn details(&self) -> String {
        self.describe(NAMED_IN_ERROR, Failure::to_string)
    }

    /// Failures come first, so that many forbidden clusters cannot hide one.
    fn describe(&self, named: usize, cause: fn(&Failure) -> String) -> String {
        let mut sorted: Vec<_> = self.left_out.iter().collect();
        sorted.sort_by(|a, b| (!a.1.hides_objects(), &a.0).cmp(&(!b.1.hides_objects(), &b.0)));
        let (shown, rest) = sorted.split_at(named.min(sorted.len()));
        let mut parts: Vec<_> = shown.iter().map(|(name, failure)| format!("{name} ({})", cause(failure))).collect();
        if !rest.is_empty() {
            let forbidden = rest.iter().filter(|(_, failure)| !failure.hides_objects()).count();
            parts.push(format!("and {} more ({} failed, {forbidden} forbidden)", rest.len(), rest.len() - forbidden));
        }
        parts.join(", ")
    }
}
