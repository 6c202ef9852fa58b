//! What `helm test` runs. It asks each pod of a release for its readiness, and prints the reasons of an unready one.

use std::{collections::BTreeSet, net::SocketAddr, time::Duration};

use anyhow::{Context, ensure};
use futures::future::join_all;
use tokio::{
    net::lookup_host,
    time::{Instant, sleep},
};

const REQUEST_TIMEOUT: Duration = Duration::from_secs(5);
const RETRY_DELAY: Duration = Duration::from_secs(1);

#[derive(clap::Args)]
pub struct Args {
    /// A headless Service of the pods, and their health port
    #[arg(value_name = "HOST:PORT")]
    pods: String,
    /// How many must be ready
    #[arg(long, value_name = "NUMBER", default_value_t = 1)]
    ready: usize,
    /// How long to wait for that. Cluster DNS may take 30 s to learn of a new Service
    #[arg(long, value_name = "SECONDS", default_value_t = 90)]
    timeout: u32,
}

/// One pod's answer to `/readyz`.
struct PodReadiness {
    address: SocketAddr,
    outcome: anyhow::Result<()>,
}

pub async fn run(args: Args) -> anyhow::Result<()> {
    // No TLS is used, so no roots are loaded.
    let client = reqwest::Client::builder().no_proxy().tls_certs_only([]).timeout(REQUEST_TIMEOUT).build()?;
    let deadline = Instant::now() + Duration::from_secs(args.timeout.into());
    let count = |pods: &[PodReadiness]| pods.iter().filter(|pod| pod.outcome.is_ok()).count();
    let pods = loop {
        let pods = ask_all(&client, &args.pods).await;
        if pods.as_deref().is_ok_and(|pods| count(pods) >= args.ready) || Instant::now() >= deadline {
            break pods?;
        }
        sleep(RETRY_DELAY).await;
    };
    for PodReadiness { address, outcome } in &pods {
        match outcome {
            Ok(()) => println!("{} is ready", address.ip()),
            Err(error) => println!("{} is not ready: {error:#}", address.ip()),
        }
    }
    ensure!(count(&pods) >= args.ready, "only {} of {} pods are ready", count(&pods), args.ready);
    Ok(())
}

async fn ask_all(client: &reqwest::Client, pods: &str) -> anyhow::Result<Vec<PodReadiness>> {
    let addresses = lookup_host(pods).await.with_context(|| format!("no pod runs, or DNS does not know {pods}"))?;
    let asked = addresses.collect::<BTreeSet<_>>().into_iter();
    Ok(join_all(asked.map(|address| async move { PodReadiness { address, outcome: ask(client, address).await } }))
        .await)
}

async fn ask(client: &reqwest::Client, address: SocketAddr) -> anyhow::Result<()> {
    let response = client.get(format!("http://{address}/readyz")).send().await.context("it does not answer")?;
    let (status, reasons) = (response.status(), response.text().await?);
    ensure!(status.is_success(), "{}", reasons.trim().replace('\n', "; "));
    Ok(())
}
