//! The background process that holds the demo's fleet, and how it is started, found and stopped.

use std::{
    fs::{self, File, TryLockError},
    io::{Read, Write},
    path::PathBuf,
    process::Stdio,
    sync::atomic::{AtomicBool, Ordering},
    time::Duration,
};

use anyhow::{Context, Result, bail, ensure};
use nix::{sys::signal::kill, unistd::Pid};
use spokegate_tests::{Signal, eventually, tools};
use tokio::{
    io::{AsyncBufReadExt, BufReader},
    signal::unix::{SignalKind, signal},
};

use crate::environment::{self, Environment};

/// The supervisor's last line of progress.
const READY: &str = "The fleet is ready.";

/// The supervisor locks it while it runs, and writes its pid and its build there. So a stale file
/// never makes us signal an unrelated process.
fn lock_file() -> PathBuf {
    tools::run_dir().join("demo.lock")
}

fn log_file() -> PathBuf {
    tools::run_dir().join("demo.log")
}

/// The pid and the build of the supervisor, if there is one.
fn find() -> Result<Option<(Pid, String)>> {
    let Ok(file) = File::open(lock_file()) else { return Ok(None) };
    match file.try_lock_shared() {
        Ok(()) => Ok(None),
        Err(TryLockError::Error(error)) => Err(error.into()),
        Err(TryLockError::WouldBlock) => {
            let text = fs::read_to_string(lock_file())?;
            let (pid, build) = text.split_once('\n').context("a demo is just starting: try again")?;
            Ok(Some((Pid::from_raw(pid.parse()?), build.into())))
        }
    }
}

/// Changes whenever one of the programs does.
fn build() -> Result<String> {
    let programs = [
        std::env::current_exe()?,
        tools::spokegate()?,
        tools::sidecar()?,
        tools::wasm()?,
        tools::half_close_module()?,
        tools::envoy()?,
    ];
    programs.iter().map(|path| Ok(format!("{} {:?}\n", path.display(), path.metadata()?.modified()?))).collect()
}

pub fn runs_this_build() -> Result<bool> {
    let this = build()?;
    Ok(find()?.is_some_and(|(_, running)| running == this))
}

/// Whether there was one to stop.
pub async fn stop() -> Result<bool> {
    let supervisor = find()?;
    if let Some((pid, _)) = supervisor {
        kill(pid, Signal::SIGTERM).context("cannot stop the demo: did another user start it?")?;
        let ended = || async {
            ensure!(find()?.is_none(), "process {pid} still runs");
            Ok(())
        };
        eventually("the demo stops", ended).await?;
    }
    environment::unpublish();
    Ok(supervisor.is_some())
}

/// Starts a supervisor, and shows its progress until the fleet is ready.
pub async fn start() -> Result<()> {
    fs::create_dir_all(tools::run_dir())?;
    let mut supervisor = tokio::process::Command::new(std::env::current_exe()?)
        .arg("supervise")
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(File::create(log_file())?)
        .spawn()?;
    let mut progress = BufReader::new(supervisor.stdout.take().context("no pipe")?).lines();
    while let Some(line) = progress.next_line().await? {
        println!("{line}");
        if line == READY {
            return Ok(());
        }
    }
    supervisor.wait().await?;
    bail!("the demo did not start.\n{}", fs::read_to_string(log_file())?)
}

/// The supervisor process's entry point.
pub async fn run() -> Result<()> {
    static IS_READY: AtomicBool = AtomicBool::new(false);

    // Detach from the terminal. Until the fleet is ready, Ctrl-C arrives as EOF on stdin.
    nix::unistd::setsid()?;
    std::thread::spawn(|| {
        let _ = std::io::stdin().read(&mut [0]);
        if !IS_READY.load(Ordering::Relaxed) {
            std::process::exit(1);
        }
    });
    let mut lock = File::options().create(true).append(true).open(lock_file())?;
    lock.try_lock().context("another demo is starting")?;
    lock.set_len(0)?;
    lock.write_all(format!("{}\n{}", std::process::id(), build()?).as_bytes())?;

    let mut stop = signal(SignalKind::terminate())?;
    let serve = async {
        let environment = Environment::start().await?;
        environment.publish()?;
        IS_READY.store(true, Ordering::Relaxed);
        println!("{READY}");
        environment.restart_exited().await
    };
    tokio::select! {
        failed = serve => failed,
        _ = stop.recv() => Ok(()),
        () = lock_file_removed() => Ok(()),
    }
}

/// Without that file `down` could never find us, as after `git clean`.
async fn lock_file_removed() {
    while lock_file().exists() {
        tokio::time::sleep(Duration::from_secs(1)).await;
    }
}
