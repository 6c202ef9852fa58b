//! The Spoke resource, the configuration files, and the plain types that stored formats and messages are made of.

pub mod address;
pub mod agent_info;
pub mod cluster_uid;
#[cfg(any(test, feature = "fixtures"))]
pub mod fixtures;
pub mod format;
pub mod key_value;
pub mod secret;
pub mod settings;
pub mod signing_key;
pub mod spoke;
pub mod timestamp;
pub mod token_file;
