//! The spool's directory. Each path in it is named here.

use std::{
    io,
    path::{Path, PathBuf},
};

use crate::disk;

const SEGMENT_SUFFIX: &str = ".jsonl";

#[derive(Clone)]
pub struct SpoolDir(PathBuf);

/// A file of Envoy's access log. Only Envoy creates one, after it has closed the last, so all but the last are final.
#[derive(Clone, Copy, Debug)]
pub(super) struct Segment {
    pub number: u64,
    pub bytes: u64,
}

impl SpoolDir {
    pub const DEFAULT: &str = "/var/spool/spokegate";

    pub fn at(path: &Path) -> io::Result<Self> {
        std::path::absolute(path).map(Self)
    }

    /// The only part that Envoy and the sidecar mount.
    pub fn records(&self) -> PathBuf {
        self.0.join("records")
    }

    pub fn outbox(&self) -> PathBuf {
        self.0.join("outbox")
    }

    pub(super) fn cursor(&self) -> PathBuf {
        self.0.join("cursor")
    }

    /// A JSON array of request ids.
    pub(super) fn started(&self) -> PathBuf {
        self.0.join("started-v1.json")
    }

    pub(super) fn events(&self) -> PathBuf {
        self.records().join("events")
    }

    /// What the sidecar has last seen of the hub's objects.
    pub(super) fn observed(&self) -> PathBuf {
        self.records().join("observed.json")
    }

    pub(super) fn segment(&self, number: u64) -> PathBuf {
        self.records().join(format!("{number:013}{SEGMENT_SUFFIX}"))
    }

    /// The oldest first.
    pub(super) fn segments(&self) -> io::Result<Vec<Segment>> {
        let files = disk::list(&self.records())?.into_iter();
        let segment = |(name, bytes): (String, u64)| Some(Segment { number: self.segment_number(&name)?, bytes });
        let mut segments: Vec<_> = files.filter_map(segment).collect();
        segments.sort_by_key(|segment| segment.number);
        Ok(segments)
    }

    pub(super) fn segment_number(&self, file_name: &str) -> Option<u64> {
        let number = file_name.strip_suffix(SEGMENT_SUFFIX)?.parse().ok()?;
        self.segment(number).ends_with(file_name).then_some(number)
    }
}
