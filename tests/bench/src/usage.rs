//! What processes use, and the machine that they run on, from /proc.

use std::fs;

use anyhow::{Context, Result};

/// `USER_HZ`, which is 100 on every Linux that Envoy runs on.
const TICKS_PER_SECOND: f64 = 100.0;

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
    let kibibytes = |pid: &u32| {
        let amount = field(&format!("/proc/{pid}/status"), "RssAnon").context("a proxy has ended")?;
        Ok(amount.trim_end_matches(" kB").parse::<f64>()?)
    };
    Ok(pids.iter().map(kibibytes).sum::<Result<f64>>()? / 1024.0)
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
