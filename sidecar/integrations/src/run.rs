//! The integrations pod's entry point: starts each integration that is enabled, and the leader election.

use std::{future::pending, net::SocketAddr, path::PathBuf};

use prometheus_client::{metrics::gauge::Gauge, registry::Registry};
use spokegate_api::settings;
use spokegate_k8s::{ApiClient, ApiContact, PodContext, leader_election::LeaderElection};
use spokegate_supervisor::{GaugeGuard, listen::listen, shutdown};

use crate::{argocd, cluster_profile, context::Context, health, ocm, settings::Settings};

const LEASE: &str = "spokegate-integrations";

#[derive(clap::Args)]
pub struct Args {
    /// The configuration file that the chart renders
    #[arg(long, value_name = "FILE")]
    config: PathBuf,
    /// Where to serve /healthz, /readyz and /metrics [default: port 9090]
    #[arg(long, value_name = "ADDRESS")]
    health_address: Option<SocketAddr>,
    /// This replica's name in the Lease and in Events
    #[arg(long, env = "POD_NAME", value_name = "NAME")]
    replica_name: String,
}

pub async fn run(args: Args, kubeconfig: Option<PathBuf>) -> anyhow::Result<()> {
    let settings: Settings = settings::load(&args.config)?;
    let listener = listen(args.health_address, 9090).await?;
    let ApiClient { client, .. } = ApiClient::connect(kubeconfig).await?;
    let ctx = Context::new(PodContext::new(&client, &settings.namespace, &args.replica_name), settings);
    let mut registry = Registry::with_prefix("spokegate");

    let mut checks = vec![ctx.listed("spokes.spokegate.io", &ctx.spokes)];
    if ctx.settings.ocm.enabled {
        checks.extend(ocm::start(&ctx));
    }
    if ctx.settings.cluster_profiles.enabled {
        checks.extend(cluster_profile::start(&ctx, &ctx.settings.cluster_profiles));
    }
    if ctx.settings.argocd.enabled {
        checks.extend(argocd::start(&ctx, &ctx.settings.argocd)?);
    }

    let election = elect(&ctx, &mut registry);
    health::serve(listener, checks, registry)?;
    shutdown::run_until_signal(pending()).await?;
    election.release().await;
    Ok(())
}

fn elect(ctx: &Context, registry: &mut Registry) -> LeaderElection {
    let leader = Gauge::default();
    registry.register("leader", "Whether this replica is the leader", leader.clone());
    ctx.lead("leader", move || {
        tracing::info!("this replica is the leader");
        let guard = GaugeGuard::new(&leader);
        async move {
            let _guard = guard;
            pending::<()>().await
        }
    });
    // A missing Lease is not waited out: two leaders would derive the same objects from the same inputs.
    LeaderElection::start(&ctx.pod, LEASE, ApiContact::start(&ctx.pod, LEASE), || true)
}
