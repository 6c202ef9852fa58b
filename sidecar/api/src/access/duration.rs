//! The durations of requests and policies, such as `1h30m`.

use std::time::Duration;

use humantime_serde::re::humantime;

const MAX_DURATION: Duration = Duration::from_secs(366 * 86_400);

#[derive(Debug, PartialEq, thiserror::Error)]
#[error("a duration is whole seconds from 1s to 366d, written as in 90s, 30m or 1h30m")]
pub struct DurationError;

pub fn parse_duration(text: &str) -> Result<Duration, DurationError> {
    // To humantime, 1M is a month.
    let is_plain = text.len() <= 32 && !text.contains(|c: char| c.is_ascii_uppercase());
    let is_valid = |it: &Duration| it.subsec_nanos() == 0 && !it.is_zero() && *it <= MAX_DURATION;
    is_plain.then(|| humantime::parse_duration(text).ok()).flatten().filter(is_valid).ok_or(DurationError)
}

/// In hours, minutes and seconds, which Go reads too.
pub fn format_duration(duration: Duration) -> String {
    let seconds = duration.as_secs();
    let parts = [(seconds / 3600, 'h'), (seconds / 60 % 60, 'm'), (seconds % 60, 's')];
    parts.iter().filter(|(count, _)| *count > 0).map(|(count, unit)| format!("{count}{unit}")).collect()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::fixtures::seeded;

    #[test]
    fn only_whole_positive_durations_are_read() {
        assert_eq!(parse_duration("1h30m"), Ok(Duration::from_secs(5400)));
        for text in ["", "0s", "-1h", "1", "1M", "500ms", "367d", "99999999999999999999h", "soon"] {
            assert_eq!(parse_duration(text), Err(DurationError), "{text}");
        }
    }

    proptest! {
        #![proptest_config(seeded(256))]

        #[test]
        fn a_formatted_duration_is_read_back(seconds in 1..=MAX_DURATION.as_secs(), noise in "[0-9dhms. ]{0,40}") {
            let duration = Duration::from_secs(seconds);
            prop_assert_eq!(parse_duration(&format_duration(duration)), Ok(duration));
            prop_assert!(parse_duration(&noise).ok().is_none_or(|it| it <= MAX_DURATION));
        }
    }
}
