//! Wall-clock times, formatted for API objects and messages.

use std::time::SystemTime;

pub fn unix_seconds(time: SystemTime) -> i64 {
    time.duration_since(SystemTime::UNIX_EPOCH).map_or(0, |since| since.as_secs().try_into().unwrap_or(i64::MAX))
}

/// RFC 3339, to the second.
pub fn rfc3339(time: SystemTime) -> String {
    timestamp(time).0.to_string()
}

pub fn timestamp(time: SystemTime) -> k8s_openapi::apimachinery::pkg::apis::meta::v1::Time {
    use k8s_openapi::jiff::Timestamp;
    Timestamp::from_second(unix_seconds(time)).unwrap_or(Timestamp::MAX).into()
}
