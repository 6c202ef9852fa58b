//! Real hubs and agents on loopback, with echo servers where the Envoys would be.

mod admission;
mod proxies;
mod konnectivity;
mod recovery;
mod replicas;
mod fixture;
mod streams;
