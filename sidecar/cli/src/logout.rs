//! `spokegate logout`: forgets a gateway's tokens, and has the issuer revoke the refresh token. The contexts stay.

use anyhow::{Result, bail};
use serde_json::json;

use crate::{
    client_config::Server,
    gateway::{parse_typed_url, parse_url},
    hub::Hub,
    oidc::Provider,
    options::Options,
    session::{Session, Store},
    terminal::{self, sanitize},
};

#[derive(clap::Args)]
pub struct Args {
    /// The gateway's URL [default: that of the context, or the only one that you are signed in to]
    #[arg(value_name = "URL", value_parser = parse_typed_url)]
    gateway: Option<Server>,
    /// Every gateway
    #[arg(long, conflicts_with = "gateway")]
    all: bool,
}

pub async fn run(args: Args, options: &Options, json: bool) -> Result<()> {
    let (store, mut signed_out) = (Store::find()?, Vec::new());
    for gateway in choose(args, options, &store)? {
        let lock = store.lock(&gateway).await?;
        // A file that cannot be read is removed all the same.
        let session = store.load(&gateway).ok().flatten();
        signed_out.extend(lock.remove()?.then(|| gateway.to_string()));
        drop(lock);
        if let Some(session) = session
            && let Err(error) = terminal::progress("Asking the issuer", revoke(&session)).await
        {
            eprintln!("The refresh token is forgotten, but not revoked: {}", sanitize(&format!("{error:#}")));
        }
    }
    Ok(terminal::print(&match signed_out.is_empty() {
        _ if json => terminal::json_line(&json!({"gateways": signed_out})),
        true => "You were not signed in.\n".into(),
        false => format!("Signed out of {}.\n", signed_out.join(", ")),
    })?)
}

fn choose(args: Args, options: &Options, store: &Store) -> Result<Vec<Server>> {
    if let Some(gateway) = args.gateway {
        return Ok(vec![gateway]);
    }
    let mut gateways: Vec<String> = store.all()?.into_iter().map(|session| session.gateway).collect();
    if !args.all {
        let plugin_args = Hub::load(options).ok().and_then(|hub| hub.config.user.exec?.args).unwrap_or_default();
        match plugin_args.iter().skip_while(|arg| *arg != "--gateway").nth(1) {
            Some(of_context) => gateways = vec![of_context.clone()],
            None if gateways.len() > 1 => bail!("name one of {}, or pass --all", gateways.join(", ")),
            None => {}
        }
    }
    gateways.iter().map(|url| parse_url(url)).collect()
}

async fn revoke(session: &Session) -> Result<()> {
    let Some(token) = &session.tokens.refresh_token else { return Ok(()) };
    Provider::discover(&session.issuer).await?.revoke(token).await
}
