//! The engine of one Envoy worker: events go in, and actions for the adapter come out.

mod decision;
mod events;
mod revalidation;
mod state;
mod timer;

pub use decision::Decision;
pub(crate) use state::ACTIONS_PER_TICK;
pub use state::Engine;
pub use timer::Action;
