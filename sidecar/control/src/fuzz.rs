//! The way in for the fuzzer.

use serde::{Serialize, de::DeserializeOwned};
use spokegate_api::format;

use crate::messages::{AgentConfigUpdate, AgentStatus};

/// Whether `bytes` is a control message. It panics on one that cannot be written and read again.
pub fn control(bytes: &[u8]) -> bool {
    survives::<AgentConfigUpdate>(bytes) | survives::<AgentStatus>(bytes)
}

fn survives<T: Serialize + DeserializeOwned>(bytes: &[u8]) -> bool {
    format::read::<T>(bytes).inspect(|message| assert!(format::read::<T>(&format::write(message)).is_ok())).is_ok()
}
