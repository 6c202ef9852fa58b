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

use crate::scene::{self, Scene};

/// The keeper's last line of progress.
const READY: &str = "The fleet is ready.";

/// The keeper locks it while it lives, and writes its pid and its build there. So a stale file
/// never makes us signal a stranger.
fn lock_file() -> PathBuf {
    tools::run_dir().join("demo.lock")
}

fn log_file() -> PathBuf {
    tools::run_dir().join("demo.log")
}

/// The pid and the build of the keeper, if there is one.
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
    let keeper = find()?;
    if let Some((pid, _)) = keeper {
        kill(pid, Signal::SIGTERM).context("cannot stop the demo: did another user start it?")?;
        let ended = || async {
            ensure!(find()?.is_none(), "process {pid} still runs");
            Ok(())
        };
        eventually("the demo stops", ended).await?;
    }
    scene::withdraw();
    Ok(keeper.is_some())
}

/// Starts a keeper, and shows its progress until the fleet is ready.
pub async fn start() -> Result<()> {
    fs::create_dir_all(tools::run_dir())?;
    let mut keeper = tokio::process::Command::new(std::env::current_exe()?)
        .arg("keep")
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(File::create(log_file())?)
        .spawn()?;
    let mut progress = BufReader::new(keeper.stdout.take().context("no pipe")?).lines();
    while let Some(line) = progress.next_line().await? {
        println!("{line}");
        if line == READY {
            return Ok(());
        }
    }
    keeper.wait().await?;
    bail!("the demo did not start.\n{}", fs::read_to_string(log_file())?)
}

/// The keeper's own life.
pub async fn keep() -> Result<()> {
    static IS_READY: AtomicBool = AtomicBool::new(false);

    // Out of the terminal's reach. Until the fleet is ready, Ctrl-C arrives as the end of our input.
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
        let scene = Scene::start().await?;
        scene.publish()?;
        IS_READY.store(true, Ordering::Relaxed);
        println!("{READY}");
        scene.restart_what_ends().await
    };
    tokio::select! {
        failed = serve => failed,
        _ = stop.recv() => Ok(()),
        () = lock_file_goes() => Ok(()),
    }
}

/// Without that file `down` could never find us, as after `git clean`.
async fn lock_file_goes() {
    while lock_file().exists() {
        tokio::time::sleep(Duration::from_secs(1)).await;
    }
}
