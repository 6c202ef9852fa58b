//! Sets `timeoutSeconds` so that the API server ends a watch when its credential expires. The filter itself can only
//! reset a stream, after which client-go relists.

use std::time::Duration;

use crate::{
    query,
    request::split_query,
    validity::{StreamCredential, StreamKind},
};

const PARAMETER: &str = "timeoutSeconds";
/// By default the API server ends a watch that has no timeout within this time.
const DEFAULT_TIMEOUT_SECONDS: u64 = 3600;

/// The kind of a stream, and its new URL if it is a watch that would outlast its credential.
pub(super) fn for_stream(
    url: &str,
    is_watch: bool,
    credential: Option<&StreamCredential>,
    now: Duration,
) -> (StreamKind, Option<String>) {
    if !is_watch {
        return (StreamKind::Other, None);
    }
    let expiry = credential.and_then(|credential| credential.expiry(now));
    // The extra second lets revalidation write the reason to the audit record first.
    let timed_url = expiry.and_then(|end| limit(url, end.saturating_add(1).saturating_sub(now.as_secs())));
    (if timed_url.is_some() { StreamKind::TimedWatch } else { StreamKind::Watch }, timed_url)
}

/// `url` with a timeout of `seconds`, unless the watch ends before that anyway.
fn limit(url: &str, seconds: u64) -> Option<String> {
    let (path, query) = split_query(url);
    let requested = query::first(query, PARAMETER).map_or(Some(0), |value| value.parse().ok())?;
    let query = query.get(1..).unwrap_or_default();
    // The API server uses the first such parameter.
    let ends_after = if requested == 0 { DEFAULT_TIMEOUT_SECONDS } else { requested };
    (seconds < ends_after).then(|| format!("{path}?{PARAMETER}={seconds}&{query}"))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::tests::seeded())]

        #[test]
        fn a_timeout_is_only_ever_shortened_and_the_rest_of_the_query_stays(
            requested in prop::option::of(0..5000u64),
            key in "timeoutSeconds|%74imeoutSeconds",
            rest in "watch=1(&[a-z]{1,3}=[ -%]{0,4}){0,2}",
            seconds in 1..5000u64,
        ) {
            let query = requested.map_or(rest.clone(), |requested| format!("{rest}&{key}={requested}&timeoutSeconds=1"));
            let is_shorter = seconds < requested.filter(|requested| *requested > 0).unwrap_or(3600);
            let expected = is_shorter.then(|| format!("/pods?timeoutSeconds={seconds}&{query}"));
            prop_assert_eq!(limit(&format!("/pods?{query}"), seconds), expected);
        }
    }
}
