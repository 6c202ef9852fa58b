//! Real hubs and agents on loopback, with echo servers where the Envoys would be.

mod admission;
mod dialling_out;
mod konnectivity;
mod recovery;
mod replicas;
mod rig;
mod streams;
