//! Checks the Service, starts the proxy and the browser, and serves until Ctrl-C.

use std::{pin::pin, sync::Arc};

use anyhow::{Context, Result};
use serde_json::json;
use spokegate_types::names::ClusterName;

use super::{admission::Admission, proxy::Proxy};
use crate::{browser, gateway::GatewayArgs, hub::Hub, loopback::Loopback, service_url::ServiceUrl, terminal};

#[derive(clap::Args)]
pub struct Args {
    /// The name of its Spoke
    cluster: ClusterName,
    /// The Service, as namespace/[scheme:]name[:port][/path]; the scheme is https unless you give one
    service: ServiceUrl,
    /// Only print the URL, which works once
    #[arg(long)]
    no_browser: bool,
    /// The port on loopback [default: any]
    #[arg(long, default_value_t = 0, hide_default_value = true)]
    port: u16,
    #[command(flatten)]
    gateway: GatewayArgs,
}

pub async fn run(args: Args, hub: &Hub, json: bool) -> Result<()> {
    let Args { cluster, service, .. } = &args;
    let gateway = args.gateway.find(hub).await?;
    let server = gateway.server_for(cluster);
    let listener = Loopback::bind(args.port).await.context("cannot listen on loopback; choose another --port")?;
    let shown = format!("{}/{} of {cluster}", service.namespace, service.name());
    let proxy = Proxy::connect(gateway.transport(hub, &server)?, &server, service, Admission::new(listener.port));
    let proxy =
        Arc::new(terminal::progress("Calling the Service", proxy).await.context(format!("cannot open {shown}"))?);

    let url = proxy.admission.entry_url();
    terminal::print_secret(&if json { terminal::json_line(&json!({"url": url})) } else { format!("{url}\n") })?;
    eprintln!("Serving {shown} until Ctrl-C. The URL works once.");
    let redirect_file = (!args.no_browser).then(|| browser::open_secret(&url)).transpose().unwrap_or_else(|error| {
        eprintln!("Open it yourself, since {error}.");
        None
    });
    let remove_once_used = async {
        proxy.entered.notified().await;
        drop(redirect_file);
        std::future::pending::<()>().await;
    };
    let handler = proxy.clone();
    let serve = pin!(listener.serve(move |request| handler.clone().handle(request)));
    tokio::select! {
        never = serve => match never {},
        () = remove_once_used => Ok(()),
        interrupted = tokio::signal::ctrl_c() => Ok(interrupted?),
    }
}
