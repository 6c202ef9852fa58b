//! The headers for a kubeconfig user's `as` fields. `kube` refuses a name outside ASCII.

use http::{HeaderMap, HeaderName, HeaderValue};
use kube::config::AuthInfo;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

/// The API server decodes the key, so escaping more than client-go does changes nothing.
const ESCAPED_IN_KEY: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_');

#[derive(Debug, thiserror::Error)]
#[error("one of its `as` fields has a control character, or is too long")]
pub struct ImpersonationError;

pub fn headers(user: &AuthInfo) -> Result<HeaderMap, ImpersonationError> {
    let mut headers = HeaderMap::new();
    let mut add = |name: &str, value: &String| {
        let name = HeaderName::try_from(format!("impersonate-{name}")).map_err(|_| ImpersonationError)?;
        let value = HeaderValue::from_bytes(value.as_bytes()).map_err(|_| ImpersonationError)?;
        headers.try_append(name, value).map(drop).map_err(|_| ImpersonationError)
    };
    user.impersonate.iter().try_for_each(|name| add("user", name))?;
    user.impersonate_uid.iter().try_for_each(|uid| add("uid", uid))?;
    user.impersonate_groups.iter().flatten().try_for_each(|group| add("group", group))?;
    for (key, values) in user.impersonate_user_extra.iter().flatten() {
        let name = format!("extra-{}", utf8_percent_encode(key, ESCAPED_IN_KEY));
        values.iter().try_for_each(|value| add(&name, value))?;
    }
    Ok(headers)
}
