//! The flags that every command takes.

use std::ffi::OsString;

#[derive(clap::Args)]
#[command(next_help_heading = "Connection and output")]
pub struct Options {
    /// The kubeconfig to use, in place of KUBECONFIG or ~/.kube/config
    #[arg(long, global = true, value_name = "FILE", value_hint = clap::ValueHint::FilePath)]
    pub kubeconfig: Option<OsString>,
    /// The hub's kubeconfig context; the commands for users also take one that leads through the gateway
    #[arg(long, global = true)]
    pub context: Option<String>,
    /// The namespace that the hub chart is installed in
    #[arg(short, long, global = true, env = "SPOKEGATE_NAMESPACE", default_value = "spokegate")]
    pub namespace: String,
    /// Print machine-readable output
    #[arg(short, long, global = true, value_name = "FORMAT", ignore_case = true)]
    pub output: Option<Format>,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub(crate) enum Format {
    Json,
}
