//! The fuzz entry point.

use serde::{Serialize, de::DeserializeOwned};
use spokegate_api::format;

use crate::messages::{AgentConfigUpdate, AgentStatus};

/// Whether `bytes` is a control message. It panics on one that does not round-trip.
pub fn control(bytes: &[u8]) -> bool {
    round_trips::<AgentConfigUpdate>(bytes) | round_trips::<AgentStatus>(bytes)
}

fn round_trips<T: Serialize + DeserializeOwned>(bytes: &[u8]) -> bool {
    format::read::<T>(bytes).inspect(|message| assert!(format::read::<T>(&format::write(message)).is_ok())).is_ok()
}
