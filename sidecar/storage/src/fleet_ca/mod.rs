//! The fleet CA: its stored state, and its rotation.

mod rotation;
mod state;

pub use rotation::{Request, Situation, Standing};
pub use state::{FleetCa, NAME, ROTATE_ANNOTATION, Retired, Rotation, STATE_KEY, id};

#[cfg(test)]
mod tests;
