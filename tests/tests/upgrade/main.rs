//! The last release, upgraded in place to this commit. `make test-upgrade` builds that release first.

mod backup;
mod breaks;
mod in_place;
mod load;
mod probe;
mod released_fleet;
mod rollback;
mod steps;
mod watcher;
#[expect(dead_code, reason = "the identity tests use all of it")]
#[path = "../identity/webhook.rs"]
mod webhook;
