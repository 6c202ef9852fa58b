//! Writes PEM.

use base64::{Engine, prelude::BASE64_STANDARD};

pub fn to_pem(label: &str, der: &[u8]) -> String {
    // 48 bytes make the 64 columns of RFC 7468.
    let body: String = der.chunks(48).map(|row| BASE64_STANDARD.encode(row) + "\n").collect();
    format!("-----BEGIN {label}-----\n{body}-----END {label}-----\n")
}
