//! One binary: the hub sidecar, the agent sidecar and the CLI.

mod agent;
mod cli;
mod envoy;
mod hub;
mod logging;
mod pod;
mod token_file;
mod tokens;

use std::process::ExitCode;

use clap::{CommandFactory, Parser};

/// glibc's gives a download's buffers back to the kernel as fast as they are asked for again.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// Reach a fleet of Kubernetes clusters through one gateway, as yourself.
#[derive(Parser)]
#[command(name = "spokegate", version)]
struct Root {
    #[command(flatten)]
    options: cli::Options,
    #[command(subcommand)]
    command: Command,
}

#[derive(clap::Subcommand)]
enum Command {
    #[command(flatten)]
    Cli(cli::Command),
    /// Run the sidecar of a hub pod
    Hub(hub::Args),
    /// Run the sidecar of an agent pod
    Agent(agent::Args),
    /// Let this pod's requests finish, as Envoy's preStop hook
    Drain(pod::drain::Args),
}

fn main() -> ExitCode {
    let root = Root::parse();
    // The agent only copies bytes between two sockets, which one thread does with the fewest wake-ups.
    let runtime = match root.command {
        Command::Hub(_) => tokio::runtime::Builder::new_multi_thread().enable_all().build(),
        _ => tokio::runtime::Builder::new_current_thread().enable_all().build(),
    };
    runtime.map_err(Into::into).and_then(|runtime| runtime.block_on(run(root))).unwrap_or_else(|error| {
        eprintln!("error: {error:#}");
        ExitCode::FAILURE
    })
}

async fn run(Root { options, command }: Root) -> anyhow::Result<ExitCode> {
    if matches!(command, Command::Hub(_) | Command::Agent(_)) {
        logging::init();
    }
    match command {
        Command::Cli(command) => return cli::run(command, options, Root::command()).await,
        Command::Hub(args) => hub::run(args, options.kubeconfig).await?,
        Command::Agent(args) => agent::run(args, options.kubeconfig).await?,
        Command::Drain(args) => pod::drain::run(args).await?,
    }
    Ok(ExitCode::SUCCESS)
}
