//! Prints an ExecCredential. It reads no kubeconfig, and opens no connection.

use std::{env, path::PathBuf};

use anyhow::{Context, Result};
use k8s_openapi::jiff::Timestamp;
use serde_json::json;

use super::{exec_info, token::Token};
use crate::{client_config::Server, gateway::parse_url, terminal};

#[derive(clap::Args)]
pub struct Args {
    /// A file that holds a hub token, such as a projected ServiceAccount token
    #[arg(long, value_name = "FILE", value_hint = clap::ValueHint::FilePath)]
    token_file: PathBuf,
    /// The gateway's URL. A client that names another server gets no token
    #[arg(long, value_name = "URL", value_parser = parse_url)]
    gateway: Server,
}

pub fn run(args: Args) -> Result<()> {
    let info = env::var_os("KUBERNETES_EXEC_INFO").unwrap_or_default();
    let api_version = exec_info::check(info.as_encoded_bytes(), &args.gateway)?;
    let token = Token::read(&args.token_file, Timestamp::now())
        .with_context(|| format!("cannot use the token file {}", args.token_file.display()))?;
    let mut status = json!({"token": token.text});
    if let Some(expiry) = token.expiry {
        status["expirationTimestamp"] = json!(expiry.to_string());
    }
    let credential = json!({"apiVersion": api_version, "kind": "ExecCredential", "status": status});
    Ok(terminal::print_secret(&format!("{credential}\n"))?)
}
