//! Reads a header map. The SDK's getter would copy each name and each value into an allocation of its own.
#![allow(unsafe_code, reason = "one hostcall, whose buffer the SDK does not hand out")]

use proxy_wasm::types::{MapType, Status};
use spokegate_policy::headers::Headers;

#[link(wasm_import_module = "env")]
unsafe extern "C" {
    safe fn proxy_get_header_map_pairs(map: MapType, data: &mut *mut u8, size: &mut usize) -> Status;
}

/// Traps if Envoy's answer cannot be read, since no message may pass with its headers unseen.
pub fn headers(map: MapType) -> Headers {
    let (mut data, mut size) = (std::ptr::null_mut(), 0);
    let bytes = (proxy_get_header_map_pairs(map, &mut data, &mut size) == Status::Ok).then(|| {
        // SAFETY: Envoy has got `data` from the SDK's `malloc`, which leaks a boxed slice of `size` bytes, and has
        // filled it. It keeps no pointer to it.
        if data.is_null() { Vec::new() } else { unsafe { Vec::from_raw_parts(data, size, size) } }
    });
    bytes.and_then(Headers::decode).unwrap_or_else(|| std::arch::wasm32::unreachable())
}
