//! What every replica runs: an index of Spokes and their Secrets, and the routes and agent admission derived from it.

pub(crate) mod admission;
pub(crate) mod index;
mod indexer;
pub(crate) mod pass_through;
pub(crate) mod start;
mod throttle;

#[cfg(test)]
mod tests;
