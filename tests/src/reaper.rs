//! Makes sure that no child process and no scratch file outlives this program, however it ends.
//!
//! Every child joins the process group of a shell that reads a pipe from us. The kernel closes that
//! pipe when we die, by `kill -9` too, and the shell then kills its group. `PR_SET_PDEATHSIG` would
//! not do: it fires when the spawning *thread* ends, and each test is a thread.

use std::{
    ffi::OsStr,
    os::unix::process::CommandExt,
    path::{Path, PathBuf},
    process::{Child, Command, Stdio},
    sync::LazyLock,
};

use anyhow::{Context, Result};

struct Reaper {
    killer: Child,
    _cleanup: Child,
    scratch: PathBuf,
}

static REAPER: LazyLock<Reaper> = LazyLock::new(|| start().expect("cannot start the reaper"));

fn start() -> Result<Reaper> {
    // Not TMPDIR: Unix sockets live below, and their paths may have 107 bytes at most.
    let scratch = tempfile::Builder::new().prefix("spokegate-").tempdir_in("/tmp")?.keep();
    let mut killer = on_stdin_eof("kill -s KILL 0").stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?;
    let killer_stdout = killer.stdout.take().context("no pipe")?;
    // A dying child may still add a file, hence the second try.
    let cleanup = on_stdin_eof(r#"rm -rf "$0" || { sleep 1; rm -rf "$0"; }"#)
        .arg(&scratch)
        .stdin(killer_stdout)
        .stdout(Stdio::null())
        .spawn()?;
    Ok(Reaper { killer, _cleanup: cleanup, scratch })
}

fn on_stdin_eof(script: &str) -> Command {
    let mut shell = Command::new("/bin/sh");
    shell.arg("-c").arg(format!("trap '' HUP INT TERM; read -r _; {script}")).process_group(0).stderr(Stdio::null());
    shell
}

/// A private directory with a short path.
pub(crate) fn scratch() -> &'static Path {
    &REAPER.scratch
}

/// A command that is killed when this program exits, and that sees none of the user's kubeconfigs, proxies or caches.
pub fn command(program: impl AsRef<OsStr>) -> Command {
    let mut command = Command::new(program);
    let inherited = ["PATH", "RUST_LOG", "RUST_BACKTRACE"].into_iter();
    command
        .process_group(REAPER.killer.id().cast_signed())
        .stdin(Stdio::null())
        .env_clear()
        .envs(inherited.filter_map(|name| Some((name, std::env::var_os(name)?))))
        .env("HOME", scratch());
    command
}
