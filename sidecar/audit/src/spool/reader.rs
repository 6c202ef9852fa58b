//! Cuts the segments into batches, the oldest first, and deletes each segment once the store has all of it.

use std::{
    fs::{self, File},
    io::{self, BufRead, BufReader, Read, Seek, SeekFrom},
    time::SystemTime,
};

use super::{
    batch::Batch,
    cursor::{BatchName, Cursor, CursorFile},
    dir::SpoolDir,
    started::StartedRequests,
};
use crate::disk;

/// About 10,000 records.
const MAX_BATCH_BYTES: u64 = 4 << 20;

pub struct Reader {
    dir: SpoolDir,
    cursor: CursorFile,
    started: StartedRequests,
}

pub struct Pending {
    pub name: BatchName,
    pub batch: Batch,
    /// It holds the newest record.
    pub is_last: bool,
}

impl Reader {
    pub fn open(dir: SpoolDir) -> io::Result<Self> {
        fs::create_dir_all(dir.records())?;
        Ok(Self { cursor: CursorFile::open(dir.cursor())?, started: StartedRequests::open(dir.started()), dir })
    }

    /// The same batch until [`Self::finish`] is called, also after a restart.
    pub fn pending(&mut self) -> io::Result<Option<Pending>> {
        let Cursor { segment, start, end, batch } = self.cursor.get();
        let (range, is_last) = if start < end {
            (self.read(segment, start, end - start)?, false)
        } else {
            let Some(fixed) = self.fix_next_range()? else { return Ok(None) };
            fixed
        };
        self.cursor.sync()?;
        let name = if start < end { batch } else { self.cursor.get().batch };
        Ok(Some(Pending { name, batch: Batch::read(&range, name, &self.started.ids()), is_last }))
    }

    /// The store has the pending batch.
    pub fn finish(&mut self, batch: Batch) -> io::Result<()> {
        self.started.update(batch);
        let cursor = self.cursor.get();
        self.cursor.set(Cursor { start: cursor.end, ..cursor })
    }

    fn fix_next_range(&mut self) -> io::Result<Option<(Vec<u8>, bool)>> {
        // Listed before any is read, so that one that counts as final was so when it was read.
        let (segments, cursor) = (self.dir.segments()?, self.cursor.get());
        for (index, segment) in segments.iter().enumerate() {
            let (is_final, path) = (index + 1 < segments.len(), self.dir.segment(segment.number));
            let start = if segment.number == cursor.segment { cursor.end } else { 0 };
            let mut range = self.read(segment.number, start, MAX_BATCH_BYTES)?;
            let is_at_end = (range.len() as u64) < MAX_BATCH_BYTES;
            match memchr::memrchr(b'\n', &range) {
                _ if is_final && is_at_end => {}
                Some(newline) => range.truncate(newline + 1),
                // Envoy is in the middle of this line.
                None if is_at_end => range.clear(),
                None => {}
            }
            if !range.is_empty() {
                // Or a power loss could leave the cursor beyond the segment's end.
                File::open(&path)?.sync_data()?;
                let (end, batch) = (start + range.len() as u64, BatchName::new(SystemTime::now()));
                self.cursor.set(Cursor { segment: segment.number, start, end, batch })?;
                return Ok(Some((range, is_at_end && !is_final)));
            }
            if is_final {
                disk::remove(&path)?;
                disk::sync_parent(&path)?;
            }
        }
        Ok(None)
    }

    /// Empty if someone has removed the segment.
    fn read(&self, segment: u64, start: u64, max_bytes: u64) -> io::Result<Vec<u8>> {
        let Some(mut file) = disk::if_found(File::open(self.dir.segment(segment)))? else {
            tracing::error!("{} was removed, and its records are lost", self.dir.segment(segment).display());
            return Ok(Vec::new());
        };
        let bytes = file.metadata()?.len().saturating_sub(start).min(max_bytes).min(MAX_BATCH_BYTES);
        let mut range = Vec::with_capacity(bytes as usize);
        file.seek(SeekFrom::Start(start))?;
        file.take(bytes).read_to_end(&mut range)?;
        Ok(range)
    }

    /// While the segments exceed `bound`, deletes the newest final one that no upload has begun on. Returns the number
    /// of records that are gone.
    pub fn drop_beyond(&mut self, bound: u64) -> io::Result<u64> {
        let segments = self.dir.segments()?;
        let (mut bytes, mut dropped) = (segments.iter().map(|segment| segment.bytes).sum::<u64>(), 0);
        for segment in segments.iter().rev().skip(1).filter(|segment| segment.number != self.cursor.get().segment) {
            if bytes <= bound {
                break;
            }
            let path = self.dir.segment(segment.number);
            let lines =
                BufReader::new(File::open(&path)?).split(b'\n').try_fold(0, |count, line| line.map(|_| count + 1))?;
            disk::remove(&path)?;
            (bytes, dropped) = (bytes - segment.bytes, dropped + lines);
        }
        Ok(dropped)
    }
}
