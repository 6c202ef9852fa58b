//! The gateway under faults, on the real fleet.
//!
//! The short form checks what must hold on any machine, however busy, and prints the times.
//! `make test-faults` runs the long form: full sizes, release builds, and the time limits too.

mod crashes;
mod fixture;
mod flood;
mod idle_streams;
mod leaks;
mod load;
mod lookups;
mod memory;
mod mode;
mod network;
mod overload;
mod pressure;
mod replicas;
mod storm;
