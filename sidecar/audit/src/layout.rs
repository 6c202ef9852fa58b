//! The paths in the store. Their `key=value` folders are what DuckDB and Athena call Hive partitions.

use std::{
    io,
    time::{Duration, SystemTime},
};

use bytes::Bytes;
use object_store::path::Path;
use time::{Date, Month, OffsetDateTime, Time};

pub const RECORDS: &str = "records/v1";
pub const RECORDINGS: &str = "recordings/v1";
/// The first copy of each hub event, by which the replicas agree on one.
pub const EVENTS: &str = "events/v1";
pub const BATCH_SUFFIX: &str = ".jsonl.zst";
/// How every record begins. A quote inside a string is escaped, so no value can hold this.
pub(crate) const RECORD_START: &[u8] = br#"{"time":""#;

/// The `stage` of a torn line, and the `event` of a full spool. A search reports these losses, whatever its terms.
pub(crate) const DAMAGED: &str = "damaged";
pub(crate) const DROPPED: &str = "recordsDropped";
const HOUR: Duration = Duration::from_hours(1);
/// The fastest level, since every request pays for it.
const COMPRESSION_LEVEL: i32 = 1;

/// An hour in UTC. A record is in the folder of its own `time`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Hour(OffsetDateTime);

impl Hour {
    /// A time outside the years 1970 to 9999 counts as the nearest one within.
    pub fn of(time: SystemTime) -> Self {
        const LAST_SECOND: u64 = 253_402_300_799;
        let seconds = time.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default().as_secs().min(LAST_SECOND);
        Self(OffsetDateTime::UNIX_EPOCH + Duration::from_secs(seconds - seconds % HOUR.as_secs()))
    }

    /// Of text that begins `2027-01-05T09`.
    pub fn of_timestamp(text: &[u8]) -> Option<Self> {
        let &[y0, y1, y2, y3, b'-', m0, m1, b'-', d0, d1, b'T', h0, h1, ..] = text else { return None };
        let number = |a: u8, b: u8| (a.is_ascii_digit() && b.is_ascii_digit()).then(|| (a - b'0') * 10 + (b - b'0'));
        let year = i32::from(number(y0, y1)?) * 100 + i32::from(number(y2, y3)?);
        let date = Date::from_calendar_date(year, Month::try_from(number(m0, m1)?).ok()?, number(d0, d1)?).ok()?;
        Some(Self(date.with_time(Time::from_hms(number(h0, h1)?, 0, 0).ok()?).assume_utc()))
    }

    pub fn of_record(line: &[u8]) -> Option<Self> {
        Self::of_timestamp(line.strip_prefix(RECORD_START)?)
    }

    /// The first hour of a folder such as `date=2027-01-05`.
    pub fn of_day_folder(name: &str) -> Option<Self> {
        let date = name.strip_prefix("date=").filter(|date| date.len() == "2027-01-05".len())?;
        Self::of_timestamp(format!("{date}T00").as_bytes())
    }

    pub fn start(self) -> SystemTime {
        self.0.into()
    }

    pub fn next(self) -> Self {
        Self::of(self.start() + HOUR)
    }

    pub fn previous(self) -> Self {
        Self::of(self.start() - HOUR)
    }

    /// Such as `2027-01-05`.
    pub fn date(self) -> String {
        self.0.date().to_string()
    }

    fn day_folder(self) -> Path {
        format!("{RECORDS}/date={}", self.date()).into()
    }

    pub fn folder(self) -> Path {
        format!("{}/hour={:02}", self.day_folder(), self.0.hour()).into()
    }

    pub fn batch(self, name: &str) -> Path {
        format!("{}/{name}{BATCH_SUFFIX}", self.folder()).into()
    }
}

/// The bytes of a batch: one zstd frame, with a checksum.
pub fn compress(lines: &[u8]) -> io::Result<Bytes> {
    let mut compressor = zstd::bulk::Compressor::new(COMPRESSION_LEVEL)?;
    compressor.include_checksum(true)?;
    compressor.compress(lines).map(Bytes::from)
}

/// A record's `time`, as Envoy writes it.
pub(crate) fn timestamp(time: SystemTime) -> String {
    // The formatter takes no time outside these years.
    let hour = Hour::of(time).start();
    humantime::format_rfc3339_millis(time.clamp(hour, hour + HOUR - Duration::from_nanos(1))).to_string()
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    #[test]
    fn a_batch_is_in_the_folder_of_its_records_hour() {
        let hour = Hour::of_record(br#"{"time":"2027-01-05T09:30:12.104Z"}"#).unwrap();
        assert_eq!(hour.batch("a").as_ref(), "records/v1/date=2027-01-05/hour=09/a.jsonl.zst");
        let midnight = Hour::of_day_folder("date=2027-01-01").unwrap();
        assert_eq!(midnight.previous().folder().as_ref(), "records/v1/date=2026-12-31/hour=23");
        for bad in ["", "2027-01-05", "2027-02-30T00", "2027-01-05T24", "2027/01/05T09", "+027-01-05T09"] {
            assert_eq!(Hour::of_timestamp(bad.as_bytes()), None, "{bad}");
        }
        assert_eq!(Hour::of_day_folder("date=2027-01-01T00-copy"), None);
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn a_time_and_its_text_are_in_the_same_hour(milliseconds in 0..300_000_000_000_000u64) {
            let time = SystemTime::UNIX_EPOCH + Duration::from_millis(milliseconds);
            prop_assert_eq!(Hour::of_timestamp(timestamp(time).as_bytes()), Some(Hour::of(time)));
        }
    }
}
