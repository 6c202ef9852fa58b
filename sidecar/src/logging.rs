//! Logging set-up.

use std::io::{IsTerminal, stderr};

use tracing::{Level, Subscriber};
use tracing_subscriber::{
    EnvFilter,
    filter::{LevelFilter, Targets},
    fmt::MakeWriter,
    prelude::*,
};

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum Format {
    Text,
    Json,
}

pub fn init(format: Format) {
    let levels = EnvFilter::try_from_default_env().unwrap_or_else(|_| "info".into());
    subscriber(levels, format, stderr, stderr().is_terminal()).init();
}

fn subscriber(
    levels: EnvFilter,
    format: Format,
    writer: impl for<'a> MakeWriter<'a> + Send + Sync + 'static,
    ansi: bool,
) -> impl Subscriber + Send + Sync {
    // Below `error`, the Kubernetes client logs bodies that it cannot parse, Secrets among them. A
    // directive in `levels` could be overridden by a more specific one.
    let max_levels = Targets::new().with_default(Level::TRACE).with_target("kube_client", Level::ERROR);
    // warp logs an error for each request that its client abandons, as Envoy does with a long poll.
    let max_levels = max_levels.with_target("warp::server::run", LevelFilter::OFF);
    let lines = tracing_subscriber::fmt::layer().with_writer(writer);
    let lines = match format {
        Format::Text => lines.with_ansi(ansi).boxed(),
        // With `message` at the top, as in the format that the charts give Envoy.
        Format::Json => lines.json().flatten_event(true).with_span_list(false).boxed(),
    };
    tracing_subscriber::registry().with(lines).with(levels).with(max_levels)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn kube_client_is_capped_at_error_whatever_the_filter() -> anyhow::Result<()> {
        let file = tempfile::NamedTempFile::new()?;
        let logger = subscriber("debug,kube_client::client=trace".into(), Format::Text, file.reopen()?, false);
        tracing::subscriber::with_default(logger, || {
            tracing::warn!(target: "kube_client::client", "a Secret");
            tracing::debug!("our own line");
        });
        let log = std::fs::read_to_string(file.path())?;
        assert!(log.contains("our own line") && !log.contains("a Secret"), "{log}");
        Ok(())
    }
}
