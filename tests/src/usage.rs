//! Resource usage of processes and a description of the machine, from /proc.

use std::fs;

use anyhow::{Context, Result};

use crate::Process;

/// `USER_HZ`, which is 100 on every Linux that Envoy runs on.
const TICKS_PER_SECOND: f64 = 100.0;

pub fn pids<'a>(processes: impl IntoIterator<Item = &'a Process>) -> Result<Vec<u32>> {
    let pid = |process: &Process| process.pid().with_context(|| format!("{} has ended", process.name()));
    processes.into_iter().map(pid).collect()
}

/// User and system time so far.
pub fn cpu_seconds(pids: &[u32]) -> Result<f64> {
    let ticks = |pid: &u32| {
        let stat = fs::read_to_string(format!("/proc/{pid}/stat")).context("a proxy has ended")?;
        // The name before the bracket may hold spaces. utime and stime are the 12th and 13th field after it.
        let fields = stat.rsplit(')').next().unwrap_or_default().split_whitespace();
        fields.skip(11).take(2).map(|field| Ok(field.parse::<f64>()?)).sum::<Result<f64>>()
    };
    Ok(pids.iter().map(ticks).sum::<Result<f64>>()? / TICKS_PER_SECOND)
}

pub fn anonymous_mebibytes(pids: &[u32]) -> Result<f64> {
    pids.iter().map(|pid| mebibytes(*pid, "RssAnon")).sum()
}

/// Peak RSS, including file-backed pages.
pub fn peak_mebibytes(pid: u32) -> Result<f64> {
    mebibytes(pid, "VmHWM")
}

fn mebibytes(pid: u32, name: &str) -> Result<f64> {
    let amount = field(&format!("/proc/{pid}/status"), name).context("a proxy has ended")?;
    Ok(amount.trim_end_matches(" kB").parse::<f64>()? / 1024.0)
}

pub fn descriptors(pid: u32) -> Result<usize> {
    Ok(fs::read_dir(format!("/proc/{pid}/fd")).context("a proxy has ended")?.count())
}

pub fn machine() -> String {
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    let model = field("/proc/cpuinfo", "model name").unwrap_or_else(|| std::env::consts::ARCH.into());
    let kernel = fs::read_to_string("/proc/sys/kernel/osrelease").unwrap_or_default();
    format!("{cores} cores of {model}, Linux {}", kernel.trim())
}

fn field(file: &str, name: &str) -> Option<String> {
    let text = fs::read_to_string(file).ok()?;
    let (_, value) = text.lines().find(|line| line.starts_with(name))?.split_once(':')?;
    Some(value.trim().into())
}
