//! Prints an ExecCredential. It reads no kubeconfig, and opens a connection only to renew the token of a login.

use std::{env, path::PathBuf};

use anyhow::{Context, Result};
use k8s_openapi::jiff::Timestamp;
use serde_json::json;

use super::{
    exec_info,
    renewal::{self, require_session},
    token::Token,
};
use crate::{client_config::Server, gateway::parse_url, session::Store, terminal};

#[derive(clap::Args)]
pub struct Args {
    /// A file that holds a hub token, such as a projected ServiceAccount token, in place of your login
    #[arg(long, value_name = "FILE", value_hint = clap::ValueHint::FilePath)]
    token_file: Option<PathBuf>,
    /// The gateway's URL. A client that names another server gets no token
    #[arg(long, value_name = "URL", value_parser = parse_url)]
    gateway: Server,
}

/// Needs no runtime, lock or CA. Returns false if the client may have the token, and that must be renewed first.
pub fn print_if_current(args: &Args) -> Result<bool> {
    let now = Timestamp::now();
    if let Some(file) = &args.token_file {
        let api_version = check_client(args, None)?;
        let token = Token::read(file, now).with_context(|| format!("cannot use the token file {}", file.display()))?;
        return print(api_version, &token).map(|()| true);
    }
    let session = require_session(&Store::find()?, &args.gateway)?;
    let api_version = check_client(args, session.domain.as_deref())?;
    let Some(token) = renewal::current(&session, now) else { return Ok(false) };
    print(api_version, &token).map(|()| true)
}

pub async fn renew_and_print(args: Args) -> Result<()> {
    let (session, token) = renewal::renew(&Store::find()?, &args.gateway).await?;
    print(check_client(&args, session.domain.as_deref())?, &token)
}

fn check_client(args: &Args, domain: Option<&str>) -> Result<&'static str> {
    let info = env::var_os("KUBERNETES_EXEC_INFO").unwrap_or_default();
    Ok(exec_info::check(info.as_encoded_bytes(), &args.gateway, domain)?)
}

fn print(api_version: &str, token: &Token) -> Result<()> {
    let mut status = json!({"token": token.text});
    if let Some(expiry) = token.expiry {
        status["expirationTimestamp"] = json!(format!("{expiry:.0}"));
    }
    let credential = json!({"apiVersion": api_version, "kind": "ExecCredential", "status": status});
    Ok(terminal::print_secret(&format!("{credential}\n"))?)
}
