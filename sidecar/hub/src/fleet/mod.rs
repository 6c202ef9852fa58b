//! What every replica runs: an index of Spokes and their Secrets, and the routes and agent admission derived from it.

pub(crate) mod admission;
pub(crate) mod entry;
mod feed;
pub(crate) mod index;
mod indexer;
mod parsed_spoke;
pub(crate) mod pass_through;
mod raw_dials;
mod spoke_list;
pub(crate) mod start;
pub(crate) mod summary;
mod transport;

#[cfg(test)]
mod tests;
#[cfg(test)]
mod update_tests;
