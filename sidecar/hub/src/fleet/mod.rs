//! The fleet as every replica sees it: an index of Spokes and their Secrets, and what follows from that.

pub(crate) mod admission;
pub(crate) mod index;
mod indexer;
pub(crate) mod pass_through;
pub(crate) mod start;
mod throttle;

#[cfg(test)]
mod tests;
