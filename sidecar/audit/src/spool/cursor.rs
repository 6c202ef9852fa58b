//! How far the segments have been uploaded. It is the name of an empty file, since a full disk still allows a rename.

use std::{
    fmt,
    fs::{self, File},
    io,
    path::PathBuf,
    time::{Duration, SystemTime},
};

use crate::disk;

/// All of `segment` before `start` is in the store. From there to `end` is the batch that is being uploaded, if any.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Cursor {
    pub segment: u64,
    pub start: u64,
    pub end: u64,
    pub batch: BatchName,
}

/// It is random, so that no two replicas, and no two copies of one volume, give one name to different records.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct BatchName {
    milliseconds: u64,
    random: u64,
}

impl BatchName {
    pub fn new(now: SystemTime) -> Self {
        Self { milliseconds: disk::unix_milliseconds(now), random: rand::random() }
    }

    pub fn time(self) -> SystemTime {
        SystemTime::UNIX_EPOCH + Duration::from_millis(self.milliseconds)
    }
}

impl fmt::Display for BatchName {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{:013}-{:016x}", self.milliseconds, self.random)
    }
}

impl Cursor {
    fn file_name(self) -> String {
        format!("v1-{}-{}-{}-{}", self.segment, self.start, self.end, self.batch)
    }

    fn parse(name: &str) -> Option<Self> {
        let ["v1", segment, start, end, milliseconds, random] = name.split('-').collect::<Vec<_>>()[..] else {
            return None;
        };
        let batch =
            BatchName { milliseconds: milliseconds.parse().ok()?, random: u64::from_str_radix(random, 16).ok()? };
        let cursor = Self { segment: segment.parse().ok()?, start: start.parse().ok()?, end: end.parse().ok()?, batch };
        (cursor.start <= cursor.end && cursor.file_name() == name).then_some(cursor)
    }
}

pub struct CursorFile {
    dir: PathBuf,
    cursor: Cursor,
    /// Held on the folder, so that no second process uploads the same segments.
    _lock: File,
}

impl CursorFile {
    pub fn open(dir: PathBuf) -> io::Result<Self> {
        fs::create_dir_all(&dir)?;
        let lock = File::open(&dir)?;
        // A network file system may have no such locks.
        if let Err(fs::TryLockError::WouldBlock) = lock.try_lock() {
            return Err(io::Error::other("another process uses it; give each replica a spool of its own"));
        }
        let unreadable = || io::Error::other(format!("{} is damaged, or of a later version", dir.display()));
        let cursor = match &disk::list(&dir)?[..] {
            [] => {
                File::create_new(dir.join(Cursor::default().file_name()))?;
                disk::sync_parent(&dir)?;
                Cursor::default()
            }
            [(name, _)] => Cursor::parse(name).ok_or_else(unreadable)?,
            _ => return Err(unreadable()),
        };
        Ok(Self { dir, cursor, _lock: lock })
    }

    pub fn get(&self) -> Cursor {
        self.cursor
    }

    /// It outlasts a crash of the process, and after [`Self::sync`] a power loss too.
    pub fn set(&mut self, cursor: Cursor) -> io::Result<()> {
        fs::rename(self.dir.join(self.cursor.file_name()), self.dir.join(cursor.file_name()))?;
        self.cursor = cursor;
        Ok(())
    }

    pub fn sync(&self) -> io::Result<()> {
        File::open(&self.dir)?.sync_all()
    }
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    #[test]
    fn a_spool_that_is_in_use_or_of_another_version_is_refused() {
        let dir = tempfile::tempdir().unwrap();
        let open = || CursorFile::open(dir.path().into()).map_err(|error| error.to_string());
        let first = open().unwrap();
        assert!(open().err().unwrap().contains("another process"));
        fs::rename(dir.path().join(first.get().file_name()), dir.path().join("v2-0")).unwrap();
        drop(first);
        assert!(open().err().unwrap().contains("of a later version"));
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn a_cursor_is_read_back_unless_its_range_is_reversed([segment, start, end, milliseconds, random] in any::<[u64; 5]>()) {
            let cursor = Cursor { segment, start, end, batch: BatchName { milliseconds, random } };
            prop_assert_eq!(Cursor::parse(&cursor.file_name()), (start <= end).then_some(cursor));
        }
    }
}
