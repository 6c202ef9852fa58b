//! Where the objects of a recording are in the store. All are under the date on which it started.

use spokegate_api::recording::RecordingId;
use time::Date;

use crate::layout::RECORDINGS;

pub const START_SUFFIX: &str = ".start.json";
pub const END_SUFFIX: &str = ".end.json";

/// The folder of one day's start and end objects.
pub fn index(date: Date) -> String {
    format!("{RECORDINGS}/date={date}/index")
}

pub fn start(id: RecordingId) -> String {
    format!("{}/{id}{START_SUFFIX}", index(id.started().date()))
}

pub fn end(id: RecordingId) -> String {
    format!("{}/{id}{END_SUFFIX}", index(id.started().date()))
}

/// The folder of a recording's parts.
pub fn parts(id: RecordingId) -> String {
    format!("{RECORDINGS}/date={}/parts/{id}", id.started().date())
}

/// Parts are numbered from zero, without gaps. Each is one zstd frame of whole lines of asciicast v2.
pub fn part(id: RecordingId, number: u32) -> String {
    format!("{}/{number:08}.cast.zst", parts(id))
}
