//! Logging set-up.

use std::io::{IsTerminal, stderr};

use tracing::{Level, Subscriber};
use tracing_subscriber::{
    EnvFilter,
    filter::{LevelFilter, Targets},
    fmt::MakeWriter,
    prelude::*,
};

pub fn init() {
    let levels = EnvFilter::try_from_default_env().unwrap_or_else(|_| "info".into());
    subscriber(levels, stderr, stderr().is_terminal()).init();
}

fn subscriber(
    levels: EnvFilter,
    writer: impl for<'a> MakeWriter<'a> + Send + Sync + 'static,
    ansi: bool,
) -> impl Subscriber + Send + Sync {
    // Below `error`, the Kubernetes client logs bodies that it cannot parse, Secrets among them. A
    // directive in `levels` could be overridden by a more specific one.
    let max_levels = Targets::new().with_default(Level::TRACE).with_target("kube_client", Level::ERROR);
    // warp logs an error for each request that its client abandons, as Envoy does with a long poll.
    let max_levels = max_levels.with_target("warp::server::run", LevelFilter::OFF);
    tracing_subscriber::fmt().with_env_filter(levels).with_writer(writer).with_ansi(ansi).finish().with(max_levels)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn kube_client_is_capped_at_error_whatever_the_filter() -> anyhow::Result<()> {
        let file = tempfile::NamedTempFile::new()?;
        let logger = subscriber("debug,kube_client::client=trace".into(), file.reopen()?, false);
        tracing::subscriber::with_default(logger, || {
            tracing::warn!(target: "kube_client::client", "a Secret");
            tracing::debug!("our own line");
        });
        let log = std::fs::read_to_string(file.path())?;
        assert!(log.contains("our own line") && !log.contains("a Secret"), "{log}");
        Ok(())
    }
}
