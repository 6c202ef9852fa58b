//! The hub filter's user activity report to its sidecar, and the response.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct ActivityReport {
    /// Since the last report.
    pub authenticated: BTreeSet<String>,
    /// Users with a stream whose credential has expired.
    pub wanted: BTreeSet<String>,
}

/// When each wanted user last authenticated, in Unix seconds, as far as that is known.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct LastSeen(pub BTreeMap<String, u64>);
