//! Reading a Secret.

use k8s_openapi::api::core::v1::Secret;

/// One of its keys, as text.
pub fn text(secret: &Secret, key: &str) -> Option<String> {
    Some(String::from_utf8_lossy(&secret.data.as_ref()?.get(key)?.0).into_owned())
}
