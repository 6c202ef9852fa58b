//! Real hubs and agents on loopback, with echo servers where the Envoys would be.

#![expect(clippy::disallowed_methods, reason = "the tasks of a test need no supervision")]

mod admission;
mod fixture;
mod konnectivity;
mod proxies;
mod recovery;
mod replicas;
mod streams;
