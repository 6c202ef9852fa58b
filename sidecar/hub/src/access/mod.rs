//! What every replica runs for AccessPolicies, AccessRequests and Locks: their reflectors, and what the filter's feed
//! and the konnectivity port take from them.

mod konnectivity;
mod lock;
mod rules;
mod sources;

pub use konnectivity::lock_watch;
pub use rules::RuleReader;
pub use sources::AccessSources;
