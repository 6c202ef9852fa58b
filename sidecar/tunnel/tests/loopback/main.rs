//! Real hubs and agents on loopback, with echo servers where the Envoys would be.

mod admission;
mod fixture;
mod konnectivity;
mod proxies;
mod recovery;
mod replicas;
mod streams;
