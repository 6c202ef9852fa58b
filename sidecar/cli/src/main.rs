//! `spokegate`, the CLI. Each command has a module of its name.

mod access;
mod audit;
mod backup;
mod browser;
mod client;
mod client_config;
mod clusters;
mod credential;
mod destination;
mod doctor;
mod fleet_api;
mod gateway;
mod hub;
mod join;
mod kubeconfig;
mod label;
mod lock;
mod login;
mod logout;
mod loopback;
mod oidc;
mod open;
mod options;
mod private_file;
mod replicas;
mod restore;
mod revoke;
mod rotate_ca;
mod service_url;
mod session;
mod sessions;
#[cfg(all(feature = "static", target_os = "linux", target_env = "gnu"))]
mod static_glibc;
mod status;
mod streams;
mod suspend;
mod terminal;

use std::process::ExitCode;

use clap::{CommandFactory, Parser};

use crate::{
    destination::require_hub,
    hub::Hub,
    options::{Format, Options},
};

/// Reach a fleet of Kubernetes clusters through one gateway, as yourself.
#[derive(Parser)]
#[command(name = "spokegate", version)]
struct Root {
    #[command(flatten)]
    options: Options,
    #[command(subcommand)]
    command: Command,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Sign in to a gateway, and add a context for each of your clusters
    Login(login::Args),
    /// Forget the tokens of a gateway
    Logout(logout::Args),
    /// List the clusters that you can reach
    Clusters(clusters::Args),
    /// Show an exposed Service in the browser
    Open(open::Args),
    /// Request, approve and explain temporary access
    Access(access::Args),
    /// Refuse a user or a group on every cluster, and end their streams
    Lock(lock::Args),
    /// Delete the Lock of a user or a group
    Unlock(lock::Target),
    /// List the open shells, watches and other streams
    Streams(streams::Args),
    /// Search the audit records of all clusters
    Audit(audit::Args),
    /// List, play and print recorded sessions
    Sessions(sessions::Args),
    /// Create a Spoke, and print the values of its agent chart
    Join(join::Args),
    /// End the streams of clusters, and refuse their callers and their agents
    Suspend(suspend::Args),
    /// Serve suspended clusters again
    Resume(suspend::Args),
    /// Print a kubeconfig with a context for each cluster, reusing your hub credential
    Kubeconfig(kubeconfig::Args),
    /// Print the token of your login, or one from a file, as an exec plugin of a kubeconfig
    Credential(credential::Args),
    /// Show the status of every cluster
    Status(status::Args),
    /// Check each hop to a cluster, and report the first failure and its fix
    Doctor(doctor::Args),
    /// Start a rotation of the fleet CA, and show its progress
    RotateCa(rotate_ca::Args),
    /// Revoke client certificates or CRLs, and wait until every hub replica refuses them
    Revoke(revoke::Args),
    /// Save all of the hub's state as one file
    Backup(backup::Args),
    /// Restore missing hub state from a backup, and keep newer state
    Restore(restore::Args),
    /// Print the completions for a shell
    #[command(alias = "completion")]
    Completions {
        /// The shell that will read them
        shell: clap_complete::Shell,
    },
}

fn main() -> ExitCode {
    #[cfg(all(feature = "static", target_os = "linux", target_env = "gnu"))]
    static_glibc::use_builtin_nss_only();
    run_to_end(Root::parse()).unwrap_or_else(|error| {
        eprintln!("error: {}", terminal::sanitize(&format!("{error:#}")));
        ExitCode::FAILURE
    })
}

fn run_to_end(root: Root) -> anyhow::Result<ExitCode> {
    // Every run of kubectl waits for this, so it comes before the runtime.
    if let Command::Credential(args) = &root.command
        && credential::print_if_current(args)?
    {
        return Ok(ExitCode::SUCCESS);
    }
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(run(root))
}

async fn run(Root { options, command }: Root) -> anyhow::Result<ExitCode> {
    let json = options.output == Some(Format::Json);
    let hub = async || {
        let hub = Hub::load(&options)?;
        require_hub(&hub).await.map(|()| hub)
    };
    match command {
        Command::Kubeconfig(args) => kubeconfig::run(args, &Hub::load(&options)?, json).await?,
        Command::Login(args) => login::run(args, &options, json).await?,
        Command::Logout(args) => logout::run(args, &options, json).await?,
        Command::Clusters(args) => clusters::run(args, &Hub::load(&options)?, json).await?,
        Command::Open(args) => open::run(args, &Hub::load(&options)?, json).await?,
        Command::Access(args) => access::run(args, &Hub::load(&options)?, json).await?,
        Command::Streams(args) => streams::run(args, &Hub::load(&options)?, json).await?,
        Command::Audit(args) => audit::run(args, &Hub::load(&options)?, json).await?,
        Command::Sessions(args) => sessions::run(args, &Hub::load(&options)?, json).await?,
        Command::Credential(args) => credential::renew_and_print(args).await?,
        Command::Doctor(args) => return doctor::run(args, Hub::load(&options), json).await,
        Command::Join(args) => join::run(args, &hub().await?, json).await?,
        Command::Suspend(args) => suspend::run(suspend::Action::Suspend, args, &hub().await?, json).await?,
        Command::Resume(args) => suspend::run(suspend::Action::Resume, args, &hub().await?, json).await?,
        Command::Status(args) => status::run(args, &hub().await?, json).await?,
        Command::RotateCa(args) => rotate_ca::run(args, &hub().await?, json).await?,
        Command::Revoke(args) => revoke::run(args, &hub().await?, json).await?,
        Command::Lock(args) => lock::run(args, &hub().await?, json).await?,
        Command::Unlock(target) => lock::unlock(target, &hub().await?, json).await?,
        Command::Backup(args) => backup::run(args, &hub().await?, json).await?,
        Command::Restore(args) => restore::run(args, &hub().await?, json).await?,
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Root::command(), "spokegate", &mut script);
            terminal::print(&String::from_utf8(script)?)?;
        }
    }
    Ok(ExitCode::SUCCESS)
}
