//! One file for each gateway's session. A file is replaced by rename, so only a writer needs the lock.

use std::{
    fs::{self, File},
    io::ErrorKind,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, ensure};
use etcetera::BaseStrategy;
use sha2::{Digest, Sha256};

use super::{
    isolation::OtherSessions,
    record::{FormatError, Session},
};
use crate::{client_config::Server, private_file, terminal::progress};

pub struct Store {
    dir: PathBuf,
}

/// The right to change one gateway's session. The system releases it when its process ends.
pub struct SessionLock {
    file: PathBuf,
    _handle: File,
}

impl Store {
    pub fn find() -> Result<Self> {
        let base = etcetera::choose_base_strategy().context("there is no home directory to keep tokens in")?;
        // Windows has no folder for state. Its cache, unlike its data, does not roam to other machines.
        Ok(Self { dir: base.state_dir().unwrap_or_else(|| base.cache_dir()).join("spokegate").join("sessions") })
    }

    fn file(&self, gateway: &Server) -> PathBuf {
        self.dir.join(hex::encode(&Sha256::digest(Self::key(gateway))[..16])).with_extension("json")
    }

    /// The value of [`Session::gateway`].
    pub fn key(gateway: &Server) -> String {
        gateway.origin().to_string().to_ascii_lowercase()
    }

    pub fn load(&self, gateway: &Server) -> Result<Option<Session>> {
        let (file, key) = (self.file(gateway), Self::key(gateway));
        let session = read(&file)?;
        ensure!(session.as_ref().is_none_or(|it| it.gateway == key), "{} is not the session of {key}", file.display());
        Ok(session)
    }

    /// A damaged file holds no usable token, and is skipped.
    pub fn all(&self) -> Result<Vec<Session>> {
        let entries = match fs::read_dir(&self.dir) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(Vec::new()),
            entries => entries.with_context(|| format!("cannot read {}", self.dir.display()))?,
        };
        let mut sessions = Vec::new();
        for file in entries.flatten().map(|entry| entry.path()).filter(|file| file.extension() == Some("json".as_ref()))
        {
            match read(&file) {
                Err(error) if error.downcast_ref() == Some(&FormatError::Malformed) => {}
                session => sessions.extend(session?),
            }
        }
        sessions.sort_by(|a, b| a.gateway.cmp(&b.gateway));
        Ok(sessions)
    }

    pub fn others(&self, gateway: &str) -> Result<OtherSessions> {
        Ok(OtherSessions::new(gateway.into(), self.all()?))
    }

    /// Waits for the holder, each of whose steps has a deadline.
    pub async fn lock(&self, gateway: &Server) -> Result<SessionLock> {
        private_file::create_dir(&self.dir)?;
        let file = self.file(gateway);
        // It is never removed, or two processes could lock two files of that name.
        let path = file.with_extension("lock");
        let failed = format!("cannot lock {}", path.display());
        let take = move || {
            let handle = private_file::open(&path)?;
            handle.lock().map(|()| handle)
        };
        let handle = progress("Waiting for another spokegate to sign in", tokio::task::spawn_blocking(take)).await?;
        Ok(SessionLock { file, _handle: handle.context(failed)? })
    }
}

fn read(file: &Path) -> Result<Option<Session>> {
    let session = match fs::read(file) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
        bytes => bytes.map_err(anyhow::Error::from).and_then(|bytes| Ok(Session::parse(&bytes)?)),
    };
    session.map(Some).with_context(|| format!("cannot use {}", file.display()))
}

impl SessionLock {
    pub fn save(&self, session: &Session) -> Result<()> {
        private_file::write(&self.file, format!("{:#}\n", session.to_json()).as_bytes())
    }

    /// Whether there was one.
    pub fn remove(&self) -> Result<bool> {
        match fs::remove_file(&self.file) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(false),
            removed => removed.map(|()| true).with_context(|| format!("cannot remove {}", self.file.display())),
        }
    }
}
