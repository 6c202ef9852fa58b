//! The gateway under faults, on the real fleet.
//!
//! The short form checks what must hold on any machine, however busy, and prints the times.
//! `make test-faults` runs the long form: full sizes, release builds, and the limits on time too.

mod crashes;
mod flood;
mod form;
mod idleness;
mod leaks;
mod load;
mod lookups;
mod network;
mod overload;
mod pressure;
mod replicas;
mod rig;
mod storm;
