//! The hub sidecar's entry point: starts each component, and updates Envoy's configuration when their outputs change.

use std::{net::SocketAddr, path::PathBuf, sync::Arc, time::Instant};

use futures::FutureExt;
use prometheus_client::registry::Registry;
use spokegate_api::{
    Address,
    fleet_api::LoginOptions,
    settings::{self, HubSettings},
};
use spokegate_audit::spool::SpoolDir;
use spokegate_authn::config_applied;
use spokegate_envoy::{
    HealthServer, drain,
    pod::{self, LocalEnvoy},
};
use spokegate_k8s::{ApiClient, PodContext};
use spokegate_supervisor::{changed, latest, listen, shutdown};
use tokio::sync::{oneshot, watch};

use crate::{
    audit, authn,
    envoy_config::{XdsInputs, bootstrap, files},
    exposed_services,
    fleet::start::{self, FleetInputs},
    login,
};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    pod: pod::Args,
    /// Where Envoy serves callers [default: port 9092]
    #[arg(long, value_name = "ADDRESS")]
    users_address: Option<SocketAddr>,
    /// Where agents dial in [default: port 8091]
    #[arg(long, value_name = "ADDRESS")]
    tunnels_address: Option<SocketAddr>,
    /// Where other replicas dial in [default: port 8092]
    #[arg(long, value_name = "ADDRESS")]
    peers_address: Option<SocketAddr>,
    /// Where konnectivity clients dial in, if that is enabled [default: port 8090]
    #[arg(long, value_name = "ADDRESS")]
    konnectivity_address: Option<SocketAddr>,
    /// Another replica, besides those in the EndpointSlices
    #[arg(long, value_name = "HOST:PORT")]
    peer: Vec<Address>,
    /// The audit spool, if there is an audit store
    #[arg(long, env = "SPOKEGATE_SPOOL_DIR", value_name = "DIR", default_value = SpoolDir::DEFAULT)]
    spool_dir: PathBuf,
    /// This replica's name in the Lease and in Events
    #[arg(long, env = "POD_NAME", value_name = "NAME")]
    replica_name: String,
}

pub async fn run(args: Args, kubeconfig: Option<PathBuf>) -> anyhow::Result<()> {
    let settings: Arc<HubSettings> = Arc::new(settings::load(&args.pod.config)?);
    let login = login::options(&settings)?;
    let LocalEnvoy { state, wasm, admin, xds, health_listener } = LocalEnvoy::open(args.pod).await?;
    let ApiClient { client, mut access } = ApiClient::connect(kubeconfig).await?;
    let mut registry = Registry::with_prefix("spokegate");

    let (cluster_sets, sets_in_use) = watch::channel(None);
    let pod = PodContext::new(&client, &settings.namespace, &args.replica_name);
    xds.report(&pod, &mut registry);
    let exposed = exposed_services::start(&pod, &settings, sets_in_use, &mut registry);
    let inputs = FleetInputs {
        tunnels: listen::listen(args.tunnels_address, 8091).await?,
        peers: listen::listen(args.peers_address, 8092).await?,
        extra_peers: args.peer,
        upstream: state.upstream_socket(),
        feed: state.feed_socket(),
        spokes: state.spokes_socket(),
        envoy_up_to_date: xds.up_to_date(),
        audit_spool: audit::start(&settings, &args.spool_dir, &state, &admin, &client, &mut registry)?,
        exposed,
        cluster_sets,
    };
    let fleet = start::start(&pod, settings.clone(), inputs, &mut registry)?;
    fleet.serve_access_requests(&pod, &state.access_socket())?;
    let (applied, mut rounds) = config_applied::channel();
    let mut authn =
        authn::start(&pod, &settings, &state.callout_socket(), fleet.clone(), applied, &xds, &mut registry)?;
    if settings.konnectivity.enabled {
        fleet.serve_konnectivity(listen::listen(args.konnectivity_address, 8090).await?, authn.serving.clone());
    }

    let tunnel = fleet.tunnel.clone();
    let (drain_started, mut drain_started_at) = oneshot::channel();
    let on_drain = async move {
        tunnel.start_draining();
        let _ = drain_started.send(Instant::now());
    }
    .boxed();
    let draining = drain::serve(&state, admin.clone(), settings.envoy.drain_grace, on_drain)?;
    let checks = vec![fleet.readiness.clone(), authn.readiness.clone(), draining];
    let health = HealthServer { checks, xds: xds.clone(), admin, registry };
    let bootstrap = bootstrap(&state, &wasm, &settings, listen::bind_address(args.users_address, 9092))?;
    let mut startup = Some((bootstrap, health, health_listener));

    let (mut credentials, mut pool_generation) = (fleet.credentials.clone(), fleet.tunnel.pool_generation());
    let update_envoy = async {
        loop {
            let round = rounds.begin();
            let (api, mtls) = (latest(&mut access), latest(&mut credentials));
            let (serving, client_trust, issuers) =
                (latest(&mut authn.serving), latest(&mut authn.client_trust), latest(&mut authn.issuers));
            let serving_cas = latest(&mut authn.serving_cas);
            let inputs = XdsInputs {
                api: &api,
                credentials: mtls.as_deref(),
                pool_generation: latest(&mut pool_generation),
                serving: serving.as_deref(),
                client_trust: client_trust.as_deref(),
                issuers: &issuers,
                login: LoginOptions { certificate_authority: serving_cas.as_deref().cloned(), ..login.clone() },
            };
            xds.write(files(&state, &wasm, &settings, &inputs));
            if let Some((bootstrap, health, listener)) = startup.take() {
                xds.write_bootstrap(&bootstrap);
                health.serve(listener)?;
            }
            xds.wait_until_accepted().await;
            rounds.finish(round);
            tokio::select! {
                () = changed(&mut access) => {}
                () = changed(&mut credentials) => {}
                () = changed(&mut pool_generation) => {}
                () = changed(&mut authn.serving) => {}
                () = changed(&mut authn.serving_cas) => {}
                () = changed(&mut authn.client_trust) => {}
                () = changed(&mut authn.issuers) => {}
                () = rounds.requested() => {}
            }
        }
    };
    shutdown::run_until_signal(update_envoy).await?;
    // Streams forwarded for other replicas get the same drain grace period as this Envoy's own.
    let remaining = drain_started_at.try_recv().map(|at| settings.envoy.drain_grace.saturating_sub(at.elapsed()));
    fleet.drain(remaining.unwrap_or_default().max(shutdown::TUNNEL_GRACE)).await;
    Ok(())
}
