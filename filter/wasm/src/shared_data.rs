//! The hostcalls for Envoy's shared data.

use proxy_wasm::hostcalls;
use spokegate_policy::engine::SharedData;

/// Envoy ignores the version for a key that does not exist, and takes 0 for "any". So a write with this one fails just
/// if another worker has made the key meanwhile.
const ABSENT: u32 = u32::MAX;

pub struct EnvoySharedData;

impl SharedData for EnvoySharedData {
    fn get(&self, key: &str) -> (Vec<u8>, u32) {
        let (value, version) = hostcalls::get_shared_data(key).unwrap_or_default();
        (value.unwrap_or_default(), version.unwrap_or(ABSENT))
    }

    fn set(&self, key: &str, value: &[u8], version: Option<u32>) -> bool {
        hostcalls::set_shared_data(key, Some(value), version).is_ok()
    }
}
