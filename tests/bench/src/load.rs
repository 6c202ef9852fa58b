//! Concurrent load from wrk.

use std::{ops::RangeInclusive, time::Duration};

use anyhow::{Context, Result, ensure};
use spokegate_tests::{Sandbox, Tool, tools};

use crate::route::{Endpoint, LIST};

/// Enough to keep every process on the request path busy.
pub const CONNECTIONS: usize = 32;

pub struct Load {
    pub requests: f64,
    pub per_second: f64,
}

/// The valid response lengths, based on one initial call.
pub async fn valid_lengths(endpoint: &Endpoint, path: &str) -> Result<RangeInclusive<usize>> {
    let length = endpoint.length_of(path).await?;
    // A list's resourceVersion may gain a digit.
    Ok(length..=length + usize::from(path == LIST))
}

/// Fails if any response is invalid.
pub async fn run(sandbox: &Sandbox, endpoint: &Endpoint, path: &str, time: Duration) -> Result<Load> {
    let lengths = valid_lengths(endpoint, path).await?;
    let line =
        |headers: &Vec<_>| headers.iter().map(|(name, value)| format!("{name}: {value}\t")).collect::<String>() + "\n";
    let callers = sandbox.file("callers.tsv", endpoint.callers.iter().map(line).collect::<String>())?;
    let args = [
        "--threads=1".into(),
        format!("--connections={CONNECTIONS}"),
        format!("--duration={}s", time.as_secs()),
        "--timeout=30s".into(),
        format!("--script={}", sandbox.file("load.lua", include_str!("load.lua"))?.display()),
        format!("{}{}{path}", endpoint.origin, endpoint.prefix),
        callers.display().to_string(),
        lengths.start().to_string(),
        lengths.end().to_string(),
    ];
    read(&Tool::new(tools::pinned("wrk")?).run(args).await?)
}

fn read(output: &str) -> Result<Load> {
    let unreadable = || format!("wrk gave no result:\n{output}");
    let result = output.lines().find_map(|line| line.strip_prefix("result ")).with_context(unreadable)?;
    let mut fields = result.splitn(4, ' ');
    let mut number = || fields.next().and_then(|field| field.parse::<f64>().ok()).with_context(unreadable);
    let (requests, microseconds, failed) = (number()?, number()?, number()?);
    ensure!(failed == 0.0, "{failed} of {requests} requests failed. {}", fields.next().unwrap_or_default());
    ensure!(requests > 0.0, "no request was answered");
    Ok(Load { requests, per_second: requests / microseconds * 1e6 })
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicUsize, Ordering};

    use spokegate_tests::{Recorder, full};

    use super::*;
    use crate::route::bearer;

    #[tokio::test]
    async fn callers_rotate_and_one_invalid_response_fails_the_run() -> Result<()> {
        let (sandbox, server) = (Sandbox::new(None)?, Recorder::http()?);
        for (path, status, body) in [("/right", 200, "four"), ("/status", 203, "four"), ("/length", 200, "six")] {
            let calls = AtomicUsize::new(0);
            server.respond(path, move |_| {
                let (status, body) =
                    if calls.fetch_add(1, Ordering::Relaxed) == 1 { (status, body) } else { (200, "four") };
                async move { http::Response::builder().status(status).body(full(body)).unwrap() }
            });
        }
        let endpoint = Endpoint::plain(server.address, Vec::new()).with_callers([bearer("first"), bearer("second")]);
        let run = |path| run(&sandbox, &endpoint, path, Duration::from_secs(1));

        assert!(run("/right").await?.per_second > 0.0);
        assert!(server.saw("Bearer second"));
        for (path, expected) in [("/status", "203 with 4 bytes"), ("/length", "200 with 3 bytes")] {
            let error = run(path).await.err().context("the run succeeded")?.to_string();
            assert!(error.starts_with("1 of ") && error.contains(expected), "{error}");
        }
        Ok(())
    }
}
