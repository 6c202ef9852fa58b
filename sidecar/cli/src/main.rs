//! `spokegate`, the CLI. Each command has a module of its name.

mod backup;
mod command;
mod doctor;
mod gateway;
mod hub;
mod join;
mod kubeconfig;
mod options;
mod private_file;
mod restore;
mod revoke;
mod rotate_ca;
mod status;
mod terminal;

use std::process::ExitCode;

use clap::{CommandFactory, Parser};

use crate::{command::Command, options::Options};

/// Reach a fleet of Kubernetes clusters through one gateway, as yourself.
#[derive(Parser)]
#[command(name = "spokegate", version)]
struct Root {
    #[command(flatten)]
    options: Options,
    #[command(subcommand)]
    command: Command,
}

fn main() -> ExitCode {
    let Root { options, command } = Root::parse();
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
    let run = command::run(command, options, Root::command());
    runtime.map_err(Into::into).and_then(|runtime| runtime.block_on(run)).unwrap_or_else(|error| {
        eprintln!("error: {error:#}");
        ExitCode::FAILURE
    })
}
