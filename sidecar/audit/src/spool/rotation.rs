//! The sidecar's part: it tells Envoy which segment to write, flushes that to disk, and measures the spool.
//!
//! Envoy logs to a symbolic link. To begin a segment, the link is pointed at a file that does not exist yet, and Envoy
//! creates that when it reopens its logs. So a segment keeps its name, and is final once there is a later one.

use std::{
    fs::{self, File},
    io,
    os::unix::fs::{OpenOptionsExt, symlink},
    path::PathBuf,
    time::SystemTime,
};

use nix::{
    libc::{O_NOFOLLOW, O_NONBLOCK},
    sys::statvfs::{FsFlags, statvfs},
};

use super::dir::{Segment, SpoolDir};
use crate::disk;

const MAX_SEGMENT_BYTES: u64 = 8 << 20;
/// A segment takes its room until all of it is uploaded, so it must be a small part of the bound.
const MIN_SEGMENTS: u64 = 8;
/// Envoy discards what it cannot write. This much of the volume is kept for the records of open requests.
const MAX_RESERVE_BYTES: u64 = 64 << 20;
const RESERVE_FILES: u64 = 16;

pub struct Rotation {
    dir: SpoolDir,
    link: PathBuf,
    bound: u64,
    /// The segment that the link names.
    current: u64,
    has_current_existed: bool,
    synced: Option<(u64, u64)>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Usage {
    /// Of the bound, or of the room that the volume has if that is less. At 1 the spool is full.
    pub ratio: f64,
    /// Envoy has not opened the current segment yet.
    pub needs_reopen: bool,
}

impl Rotation {
    /// Envoy may start once this has returned.
    pub fn open(dir: SpoolDir, link: PathBuf, bound: u64) -> io::Result<Self> {
        fs::create_dir_all(dir.records())?;
        // After a restart of the sidecar alone, Envoy may be about to create that segment.
        let target = fs::read_link(&link).ok();
        let linked = target.and_then(|target| dir.segment_number(target.file_name()?.to_str()?));
        let current = linked.map_or_else(|| dir.segments().map(|segments| next_number(&segments, 0)), Ok)?;
        let rotation = Self { dir, link, bound, current, has_current_existed: false, synced: None };
        rotation.write_link()?;
        Ok(rotation)
    }

    /// It blocks. Call it about once a second.
    pub fn check(&mut self) -> io::Result<Usage> {
        let segments = self.dir.segments()?;
        let (used, room) = (segments.iter().map(|segment| segment.bytes).sum::<u64>(), self.room()?);
        let current = segments.last().filter(|last| last.number == self.current);
        let must_begin = match current {
            // Envoy closes the old segment first, and would have none if it could not create the new one.
            Some(segment) => segment.bytes >= (self.bound / MIN_SEGMENTS).min(MAX_SEGMENT_BYTES) && room.has_files,
            None => self.has_current_existed || segments.last().is_some_and(|last| last.number > self.current),
        };
        self.has_current_existed = current.is_some() && !must_begin;
        if must_begin {
            self.current = next_number(&segments, self.current);
        }
        self.write_link()?;
        self.sync(&segments)?;
        let ratio = if room.bytes == 0 || !room.has_files {
            1.0
        } else {
            used as f64 / self.bound.min(used.saturating_add(room.bytes)).max(1) as f64
        };
        Ok(Usage { ratio, needs_reopen: !self.has_current_existed })
    }

    fn write_link(&self) -> io::Result<()> {
        let (target, draft) = (self.dir.segment(self.current), self.link.with_added_extension(disk::DRAFT_EXTENSION));
        if fs::read_link(&self.link).is_ok_and(|linked| linked == target) {
            return Ok(());
        }
        disk::remove(&draft)?;
        symlink(target, &draft)?;
        fs::rename(draft, &self.link)
    }

    /// So that a power loss takes few records, also while nothing is uploaded.
    fn sync(&mut self, segments: &[Segment]) -> io::Result<()> {
        for segment in segments.iter().filter(|segment| Some((segment.number, segment.bytes)) > self.synced) {
            let path = self.dir.segment(segment.number);
            let file = File::options().read(true).custom_flags(O_NOFOLLOW | O_NONBLOCK).open(path);
            disk::if_found(file)?.as_ref().map_or(Ok(()), File::sync_data)?;
        }
        self.synced = segments.last().map(|segment| (segment.number, segment.bytes));
        Ok(())
    }

    fn room(&self) -> io::Result<Room> {
        let volume = statvfs(&self.dir.records())?;
        if volume.flags().contains(FsFlags::ST_RDONLY) {
            return Err(io::ErrorKind::ReadOnlyFilesystem.into());
        }
        let free = volume.blocks_available().saturating_mul(volume.fragment_size());
        // Some file systems report no number of files.
        let has_files = volume.files() == 0 || volume.files_available() > RESERVE_FILES;
        Ok(Room { bytes: free.saturating_sub((self.bound / 4).min(MAX_RESERVE_BYTES)), has_files })
    }
}

struct Room {
    bytes: u64,
    has_files: bool,
}

/// It follows the clock, so that no number comes twice even if every segment is removed.
fn next_number(segments: &[Segment], current: u64) -> u64 {
    let last = segments.last().map_or(current, |last| last.number.max(current));
    disk::unix_milliseconds(SystemTime::now()).max(last.saturating_add(1))
}
