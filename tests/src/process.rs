//! A server process that can be stopped and started again, and is killed when dropped.

use std::{
    collections::BTreeMap,
    ffi::OsString,
    fs::{self, File},
    path::PathBuf,
    process::{Child, ExitStatus},
    sync::Mutex,
};

use anyhow::{Context, Result, anyhow, ensure};
use nix::{
    sys::signal::{Signal, kill},
    unistd::Pid,
};

use crate::{eventually, reaper};

/// Enough of a log to show why the process failed.
const TAIL_LINES: usize = 15;

pub struct Process {
    /// The path of its logs, without an extension.
    logs: PathBuf,
    program: PathBuf,
    args: Vec<OsString>,
    env: Mutex<BTreeMap<String, String>>,
    child: Mutex<Option<Child>>,
}

impl Process {
    pub(crate) fn new(logs: PathBuf, program: PathBuf, args: Vec<OsString>) -> Self {
        Self { logs, program, args, env: Mutex::default(), child: Mutex::default() }
    }

    pub fn name(&self) -> String {
        self.logs.file_name().unwrap_or_default().to_string_lossy().into()
    }

    /// Takes effect at the next start.
    pub fn set_env(&self, name: &str, value: &str) {
        self.env.lock().unwrap().insert(name.into(), value.into());
    }

    pub(crate) fn remove_env(&self, name: &str) {
        self.env.lock().unwrap().remove(name);
    }

    pub fn start(&self) -> Result<()> {
        ensure!(!self.is_running(), "{} is running already", self.name());
        let append =
            |extension| File::options().create(true).append(true).open(self.logs.with_added_extension(extension));
        let child = reaper::command(&self.program)
            .args(&self.args)
            .envs(self.env.lock().unwrap().iter())
            .stdout(append("out")?)
            .stderr(append("log")?)
            .spawn()
            .with_context(|| format!("cannot start {}", self.program.display()))?;
        *self.child.lock().unwrap() = Some(child);
        Ok(())
    }

    /// Its id, while it runs.
    pub fn pid(&self) -> Option<u32> {
        let mut child = self.child.lock().unwrap();
        let child = child.as_mut()?;
        matches!(child.try_wait(), Ok(None)).then(|| child.id())
    }

    pub fn is_running(&self) -> bool {
        self.pid().is_some()
    }

    pub fn signal(&self, signal: Signal) -> Result<()> {
        let pid = self.pid().with_context(|| format!("{} is not running", self.name()))?;
        Ok(kill(Pid::from_raw(pid.cast_signed()), signal)?)
    }

    /// `kill -9`. Returns once it has exited.
    pub fn kill(&self) {
        if let Some(child) = self.child.lock().unwrap().as_mut() {
            let _ = child.kill();
            let _ = child.wait();
        }
    }

    /// Sends SIGTERM and waits for the exit.
    pub async fn terminate(&self) -> Result<ExitStatus> {
        if self.is_running() {
            self.signal(Signal::SIGTERM)?;
        }
        self.wait().await
    }

    pub async fn wait(&self) -> Result<ExitStatus> {
        eventually(&format!("{} exits", self.name()), || async { self.exit_status().context("it still runs") }).await
    }

    fn exit_status(&self) -> Option<ExitStatus> {
        self.child.lock().unwrap().as_mut()?.try_wait().ok()?
    }

    /// Like [`eventually`], but fails as soon as the process exits, with the tail of its log.
    pub async fn wait_for<T, F: Future<Output = Result<T>>>(&self, what: &str, check: impl FnMut() -> F) -> Result<T> {
        let what = format!("{} {what}", self.name());
        tokio::select! {
            result = eventually(&what, check) => result.with_context(|| self.tail()),
            ended = self.failure() => Err(ended),
        }
    }

    /// Resolves when the process exits, with the tail of its log.
    pub(crate) async fn failure(&self) -> anyhow::Error {
        while self.is_running() {
            tokio::time::sleep(crate::wait::MAX_POLL_INTERVAL).await;
        }
        match self.exit_status() {
            Some(status) => anyhow!("{} ended with {status}. {}", self.name(), self.tail()),
            None => anyhow!("{} was never started", self.name()),
        }
    }

    /// What it wrote to standard error, over all its starts.
    pub fn log(&self) -> String {
        self.read("log")
    }

    pub(crate) fn log_file(&self) -> PathBuf {
        self.logs.with_added_extension("log")
    }

    pub fn stdout(&self) -> String {
        self.read("out")
    }

    fn read(&self, extension: &str) -> String {
        String::from_utf8_lossy(&fs::read(self.logs.with_added_extension(extension)).unwrap_or_default()).into()
    }

    fn tail(&self) -> String {
        let log = self.log();
        let lines: Vec<&str> = log.lines().collect();
        let last = lines[lines.len().saturating_sub(TAIL_LINES)..].join("\n");
        format!("The end of {}.log:\n{last}", self.logs.display())
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.kill();
    }
}
