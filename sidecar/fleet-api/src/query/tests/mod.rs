//! The query against clusters in memory, on a paused clock.

mod bounds;
mod discovery;
mod fake;
mod harness;
mod lists;
mod paging;
mod requests;
mod reviews;
mod untrusted;
mod watches;
