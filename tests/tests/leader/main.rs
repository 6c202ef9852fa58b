//! Trust rule 12: one writer at a time, and no replica that serves from state which another knows to be stale.

mod cut_off;
mod fixture;
mod lease;
mod status;
