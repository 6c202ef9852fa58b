//! From hub Envoy through the spool to the store.

mod bound;
mod chart;
mod clouds;
mod failures;
mod minio;
mod records;
