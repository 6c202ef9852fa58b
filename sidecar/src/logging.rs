//! The sidecars' log.

use std::io::{IsTerminal, stderr};

use tracing::{Level, Subscriber};
use tracing_subscriber::{EnvFilter, filter::Targets, fmt::MakeWriter, prelude::*};

pub fn init() {
    let levels = EnvFilter::try_from_default_env().unwrap_or_else(|_| "info".into());
    subscriber(levels, stderr, stderr().is_terminal()).init();
}

fn subscriber(
    levels: EnvFilter,
    to: impl for<'a> MakeWriter<'a> + Send + Sync + 'static,
    ansi: bool,
) -> impl Subscriber + Send + Sync {
    // Below `error`, the Kubernetes client logs bodies that it cannot parse, Secrets among them. A
    // directive in `levels` would give way to a more specific one.
    let ceiling = Targets::new().with_default(Level::TRACE).with_target("kube_client", Level::ERROR);
    tracing_subscriber::fmt().with_env_filter(levels).with_writer(to).with_ansi(ansi).finish().with(ceiling)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_level_lets_the_kubernetes_client_log_a_body() -> anyhow::Result<()> {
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
