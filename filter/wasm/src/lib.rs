//! The proxy-wasm adapter around the policy.
