//! The sidecar binary of hub and agent pods. It only dispatches to a subcommand.

mod logging;

use std::{path::PathBuf, process::ExitCode};

use clap::Parser;
use spokegate_agent::run as agent;
use spokegate_envoy::{check, drain};
use spokegate_fleet_api::run as fleet_api;
use spokegate_hub::run as hub;
use spokegate_integrations::run as integrations;

/// During a download, glibc's allocator keeps returning buffers to the kernel and requesting them again.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// The sidecar of Spokegate's hub and agent pods.
#[derive(Parser)]
#[command(name = "spokegate-sidecar", version)]
struct Cli {
    /// The kubeconfig to use, in place of the pod's ServiceAccount
    #[arg(long, global = true, value_name = "FILE", help_heading = "Connection")]
    kubeconfig: Option<PathBuf>,
    /// The format of the log, on standard error
    #[arg(long, global = true, env = "SPOKEGATE_LOG_FORMAT", value_name = "FORMAT", default_value = "text")]
    log_format: logging::Format,
    #[command(subcommand)]
    command: Command,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Run the sidecar of a hub pod
    Hub(hub::Args),
    /// Run the sidecar of an agent pod
    Agent(agent::Args),
    /// Run the fleet API of a hub pod
    FleetApi(fleet_api::Args),
    /// Run the controllers for OCM, ClusterProfiles and Argo CD
    Integrations(integrations::Args),
    /// Let this pod's requests finish, as Envoy's preStop hook
    Drain(drain::Args),
    /// Wait until the pods of a release are ready, or say why not, as `helm test`
    Check(check::Args),
}

fn main() -> ExitCode {
    let cli = Cli::parse();
    let log_format = (!matches!(cli.command, Command::Drain(_) | Command::Check(_))).then_some(cli.log_format);
    if let Some(format) = log_format {
        logging::init(format);
    }
    // The agent only copies bytes between two sockets, which one thread does with the fewest wake-ups.
    let mut builder = match cli.command {
        Command::Hub(_) | Command::FleetApi(_) => tokio::runtime::Builder::new_multi_thread(),
        _ => tokio::runtime::Builder::new_current_thread(),
    };
    match builder.enable_all().build().map_err(Into::into).and_then(|runtime| runtime.block_on(run(cli))) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            match log_format {
                Some(logging::Format::Json) => tracing::error!("{error:#}"),
                _ => eprintln!("error: {error:#}"),
            }
            ExitCode::FAILURE
        }
    }
}

async fn run(Cli { kubeconfig, command, .. }: Cli) -> anyhow::Result<()> {
    match command {
        Command::Hub(args) => hub::run(args, kubeconfig).await,
        Command::Agent(args) => agent::run(args, kubeconfig).await,
        Command::FleetApi(args) => fleet_api::run(args).await,
        Command::Integrations(args) => integrations::run(args, kubeconfig).await,
        Command::Drain(args) => drain::run(args).await,
        Command::Check(args) => check::run(args).await,
    }
}
