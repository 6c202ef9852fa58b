//! The two filters that compress an answer between the Envoys. A request to a cluster without compression passes neither.

use std::path::Path;

use serde_json::Value;
use spokegate_types::header_names;

use crate::{listener::half_close_module, template};

/// An upstream filter of the hub.
pub fn inflate_filter(wasm: &Path) -> Value {
    template!("compression", {"role": "inflate", "disabled": null, "module": half_close_module(wasm)})
}

/// Adds the agent's filter to its HTTP connection manager. It goes first, where the hub's offer has not been removed.
pub fn with_deflate_filter(mut manager: Value, wasm: &Path) -> Value {
    if let Some(filters) = manager["http_filters"].as_array_mut() {
        let filter = template!("compression", {"role": "deflate", "disabled": true, "module": half_close_module(wasm)});
        filters.insert(0, filter);
    }
    if let Some(routes) = manager["route_config"]["virtual_hosts"][0]["routes"].as_array_mut() {
        routes.push(template!("agent/compression-route", {"offer": header_names::COMPRESS}));
    }
    manager
}
