//! The fleet CA: its stored state, and its rotation.

mod rotation;
mod state;

pub use rotation::{AgentTrustStatus, RotationInput, RotationRequest};
pub use state::{FleetCa, NAME, ROTATE_ANNOTATION, RetiredCa, Rotation, STATE_KEY, id};

#[cfg(test)]
mod tests;
