//! Runs the host's commands, and fails with what they print.

use std::process::Command;

use anyhow::{Context, Result, ensure};

pub fn system(command: &[&str]) -> Result<()> {
    let output =
        Command::new(command[0]).args(&command[1..]).output().with_context(|| format!("cannot run {command:?}"))?;
    ensure!(output.status.success(), "{command:?} failed: {}", String::from_utf8_lossy(&output.stderr));
    Ok(())
}

pub fn shell(script: &str) -> Result<()> {
    system(&["sh", "-ec", script])
}
