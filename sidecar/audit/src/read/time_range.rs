//! The times that a search covers, written as records write theirs, so that text compares as time does.

use std::time::SystemTime;

use time::{OffsetDateTime, format_description::well_known::Rfc3339};

use crate::layout::timestamp;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct TimeRange {
    since: Option<String>,
    /// Exclusive.
    until: Option<String>,
}

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum InvalidTime {
    #[error("{0} takes a time ago, as in 90m or 30d, a date in UTC, as in 2027-01-05, or an RFC 3339 time")]
    Malformed(&'static str),
    #[error("since must be earlier than until")]
    Empty,
}

impl TimeRange {
    pub fn parse(since: Option<&str>, until: Option<&str>, now: SystemTime) -> Result<Self, InvalidTime> {
        let read = |text: Option<&str>, term| text.map(|it| parse(it, now).ok_or(InvalidTime::Malformed(term)));
        match (read(since, "since").transpose()?, read(until, "until").transpose()?) {
            (Some(since), Some(until)) if since >= until => Err(InvalidTime::Empty),
            (since, until) => Ok(Self { since, until }),
        }
    }

    /// `time` is as in `2027-01-05T09:30:00.000Z`.
    pub(super) fn contains(&self, time: &str) -> bool {
        self.since.as_deref().is_none_or(|since| since <= time) && self.until.as_deref().is_none_or(|it| time < it)
    }

    /// Whether it may contain a time that begins with `prefix`, such as `2027-01-05` or `2027-01-05T09`.
    pub(super) fn overlaps(&self, prefix: &str) -> bool {
        let ends_before = |since: &str| prefix < since && !since.starts_with(prefix);
        !self.since.as_deref().is_some_and(ends_before) && self.until.as_deref().is_none_or(|until| prefix < until)
    }
}

fn parse(text: &str, now: SystemTime) -> Option<String> {
    let absolute = |text: &str| OffsetDateTime::parse(text, &Rfc3339).ok().map(SystemTime::from);
    // To humantime, 1M is a month, which nobody who means minutes would notice.
    let ago = || humantime::parse_duration(text).ok().filter(|_| !text.contains('M'));
    let relative = || ago().map(|ago| now.checked_sub(ago).unwrap_or(SystemTime::UNIX_EPOCH));
    absolute(text).or_else(|| absolute(&format!("{text}T00:00:00Z"))).or_else(relative).map(timestamp)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn range(since: &str, until: &str) -> Result<TimeRange, InvalidTime> {
        TimeRange::parse(Some(since), Some(until), humantime::parse_rfc3339("2027-01-31T12:00:00Z").unwrap())
    }

    #[test]
    fn a_time_is_a_duration_a_date_or_a_timestamp() {
        assert_eq!(range("30d", "12h"), range("2027-01-01T13:00:00+01:00", "2027-01-31"));
        assert_eq!(range("100000y", "0s"), range("0001-01-01", "2027-01-31T12:00:00Z"));
        assert_eq!(range("1h", "2h"), Err(InvalidTime::Empty));
        for text in ["", "30", "1M", "-1h", "2027-02-30", "yesterday", "1e99d"] {
            assert_eq!(range(text, "0s"), Err(InvalidTime::Malformed("since")), "{text}");
        }
    }

    #[test]
    fn only_the_folders_of_its_times_are_read() {
        let range = range("2027-01-05T09:30:00Z", "2027-01-06T01:00:00.5Z").unwrap();
        let folders = ["2027-01-04", "2027-01-05", "2027-01-05T08", "2027-01-05T09", "2027-01-06T01", "2027-01-06T02"];
        assert_eq!(folders.map(|it| range.overlaps(it)), [false, true, false, true, true, false]);
        let times = ["05T09:29:59.999Z", "05T09:30:00.000Z", "06T01:00:00.499Z", "06T01:00:00.500Z"];
        assert_eq!(times.map(|it| range.contains(&format!("2027-01-{it}"))), [false, true, true, false]);
    }
}
