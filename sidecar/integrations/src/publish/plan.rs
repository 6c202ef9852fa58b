//! The writes that one pass needs, and what it has found for each Spoke.

use std::collections::BTreeMap;

use super::{problem::Problem, write::Write};

#[derive(Debug, PartialEq)]
pub enum Outcome {
    Published,
    /// The condition stays as it is until the cache shows the write.
    Writing,
    Failed(Problem),
}

#[derive(Default)]
pub struct Plan {
    /// Each with the name of its Spoke, unless it removes what is left of one.
    pub writes: Vec<(Option<String>, Write)>,
    /// A Spoke that has none is not to be published, and gets no condition.
    pub outcomes: BTreeMap<String, Outcome>,
}

impl Plan {
    /// Adds what one object of the Spoke needs. Of several problems the first is reported.
    pub fn publish(&mut self, spoke: &str, needed: Result<Option<Write>, Problem>) {
        let outcome = self.outcomes.entry(spoke.into()).or_insert(Outcome::Published);
        let has_failed = matches!(outcome, Outcome::Failed(_));
        match needed {
            Ok(Some(write)) => {
                self.writes.push((Some(spoke.into()), write));
                if !has_failed {
                    *outcome = Outcome::Writing;
                }
            }
            Err(problem) if !has_failed => *outcome = Outcome::Failed(problem),
            Ok(None) | Err(_) => {}
        }
    }

    pub fn remove(&mut self, write: Write) {
        self.writes.push((None, write));
    }
}
