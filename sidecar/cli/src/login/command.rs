//! Signs in, stores the tokens, and merges the contexts.

use anyhow::{Context, Result};
use serde_json::json;
use spokegate_api::fleet_api::ClusterList;
use spokegate_types::names::is_subdomain;

use super::{
    issuer_choice::{choose, introduce},
    trust::TrustArgs,
};
use crate::{
    client_config::{KubeconfigFiles, Server},
    fleet_api::FleetApi,
    gateway::{Gateway, parse_typed_url},
    kubeconfig::LoginContexts,
    oidc::{NoBrowser, Provider, RedirectUrl, UnnamedIssuer},
    options::Options,
    session::{Flow, Session, Store},
    terminal::{self, sanitize},
};

#[derive(clap::Args)]
pub struct Args {
    /// The gateway's URL
    #[arg(value_name = "URL", value_parser = parse_typed_url)]
    gateway: Server,
    /// Sign in on another device, for a machine with no browser
    #[arg(long)]
    device: bool,
    #[command(flatten)]
    trust: TrustArgs,
    /// Which of the gateway's issuers to use [default: that of your last login there, or the first]
    #[arg(long, value_name = "URL")]
    issuer: Option<String>,
    /// For an issuer that takes only a fixed port, such as http://localhost:8000
    #[arg(long, value_name = "URL", conflicts_with = "device")]
    redirect_url: Option<RedirectUrl>,
    /// Take a code that does not name its issuer, though that of another gateway of yours does not either
    #[arg(long, conflicts_with = "device")]
    allow_unnamed_issuer: bool,
    /// Put this before the name of each context
    #[arg(long, default_value = "", hide_default_value = true)]
    prefix: String,
    /// Do not ask before the first use of an issuer
    #[arg(short, long)]
    yes: bool,
}

pub async fn run(args: Args, options: &Options, json: bool) -> Result<()> {
    let files = KubeconfigFiles::find(options.kubeconfig.as_deref());
    // So that nobody signs in for nothing.
    files.load_existing()?;
    let (gateway, list) = sign_in(&args).await?;
    let clusters = list.clusters.into_iter().map(|cluster| cluster.name);
    let added = LoginContexts::merge(&files, &gateway, clusters, &args.prefix);
    let added = added.context("you are signed in, but have no new contexts")?;
    if !added.skipped.is_empty() {
        let names = added.skipped.join(", ");
        eprintln!(
            "These contexts of yours lead elsewhere, and are unchanged: {names}. --prefix gives ours other names."
        );
    }
    let text = if json {
        let contexts: Vec<_> = added.clusters.iter().chain(&added.fleet).collect();
        terminal::json_line(
            &json!({"user": list.user, "file": added.file, "contexts": contexts, "skipped": added.skipped}),
        )
    } else {
        let clusters = format!("{} cluster{}", added.clusters.len(), if added.clusters.len() == 1 { "" } else { "s" });
        let fleet = added.fleet.map(|name| format!(", and the context {name:?}")).unwrap_or_default();
        format!("Signed in as {}. Added {clusters}{fleet}.\n", sanitize(&list.user))
    };
    Ok(terminal::print(&text)?)
}

/// Stores the tokens once the gateway has accepted them.
async fn sign_in(args: &Args) -> Result<(Gateway, ClusterList)> {
    let (store, key) = (Store::find()?, Store::key(&args.gateway));
    let sessions = store.all()?;
    let last = sessions.iter().find(|session| session.gateway == key);
    let (ca, info) = args.trust.connect(&args.gateway, last.and_then(|it| it.certificate_authority.clone())).await?;
    let issuer = choose(&info.issuers, args.issuer.as_deref(), last.map(|session| &session.issuer))?;
    let others = store.others(&key)?;
    others.check_client(&issuer, None)?;
    if !last.is_some_and(|last| last.issuer.is_same_client(&issuer) && last.issuer.scopes == issuer.scopes) {
        introduce(&key, &issuer, args.yes)?;
    }
    let provider = Provider::discover(&issuer).await?;
    others.check_client(&issuer, Some(&provider))?;

    let flow = match last.map(|session| &session.flow) {
        _ if args.device => Flow::Device,
        Some(last @ Flow::Browser { .. }) if args.redirect_url.is_none() => last.clone(),
        _ => Flow::Browser { redirect_url: args.redirect_url.clone() },
    };
    let unnamed = if args.allow_unnamed_issuer { UnnamedIssuer::Accept } else { others.unnamed_issuer(&issuer) };
    let tokens = match &flow {
        Flow::Device => provider.sign_in_with_device().await,
        Flow::Browser { redirect_url } => {
            provider.sign_in_with_browser(redirect_url.as_ref(), NoBrowser::Wait, unnamed).await
        }
    };
    let tokens = tokens.context("cannot sign in")?;
    // Read again, since another login may have ended meanwhile.
    store.others(&key)?.check_audiences(&issuer, &tokens)?;
    let gateway = Gateway::at(&args.gateway, ca.as_deref());
    let list = FleetApi::with_token(&gateway, Some(&tokens.id_token))?.clusters(None).await?;
    if tokens.refresh_token.is_none() {
        eprintln!("The issuer gave no refresh token, so you must sign in again at {:.0}.", tokens.expires_at);
    }
    let session = Session {
        gateway: key,
        domain: info.domain.map(|domain| domain.to_ascii_lowercase()).filter(|domain| is_subdomain(domain)),
        certificate_authority: ca,
        issuer,
        authorization_endpoint: provider.authorization_endpoint().into(),
        issuer_names_itself: provider.names_itself(),
        flow,
        tokens,
        browser_opened_at: None,
        failure: None,
    };
    store.lock(&args.gateway).await?.save(&session)?;
    Ok((gateway, list))
}
