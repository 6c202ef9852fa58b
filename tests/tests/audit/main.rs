//! The audit store, its search, and recorded sessions.

mod person;
mod reading;
mod recording;
mod store;

use spokegate_tests::{Fleet, SharedFleet};

/// Its store is a folder.
static FLEET: SharedFleet = SharedFleet::new(|| Fleet::builder().audit_store());
