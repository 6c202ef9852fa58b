//! A small proxy-wasm host that tests the built filter.
