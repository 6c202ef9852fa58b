//! From the three resources to each request and stream: the hub's side of trust rule 14, and rule 16.

mod fixture;
mod gate;
mod locks;
mod policies;
mod rollback;
mod validation;
