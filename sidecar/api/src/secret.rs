//! Reading a Secret.

use encoding_rs::UTF_8;
use k8s_openapi::api::core::v1::Secret;

/// The value of `key`, as text.
pub fn text(secret: &Secret, key: &str) -> Option<String> {
    Some(UTF_8.decode(&secret.data.as_ref()?.get(key)?.0).0.into())
}
