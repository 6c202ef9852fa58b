//! The hub sidecar: starts each part, and keeps Envoy's configuration in step with them.

use std::{net::SocketAddr, path::PathBuf, sync::Arc, time::Instant};

use futures::FutureExt;
use prometheus_client::registry::Registry;
use spokegate_api::{
    address::Address,
    settings::{self, HubSettings},
};
use spokegate_authn::config_applied::ConfigApplied;
use spokegate_envoy::{
    drain,
    health::HealthServer,
    pod::{self, LocalEnvoy},
};
use spokegate_k8s::{api_client::ApiClient, pod_context::PodContext};
use spokegate_supervisor::{
    channel::{changed, latest},
    listen, shutdown,
};
use tokio::sync::{mpsc, oneshot, watch};

use crate::{
    authn,
    envoy_config::{Known, bootstrap, files},
    exposed_services,
    fleet::start::{self, HubInputs},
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
    /// This replica's name in the Lease and in Events
    #[arg(long, env = "POD_NAME", value_name = "NAME")]
    replica_name: String,
}

pub async fn run(args: Args, kubeconfig: Option<PathBuf>) -> anyhow::Result<()> {
    let settings: Arc<HubSettings> = Arc::new(settings::load(&args.pod.config)?);
    spokegate_tunnel::limit_unread(settings.sidecar.max_unread_bytes());
    let LocalEnvoy { state, wasm, admin, xds, health_listener } = LocalEnvoy::open(args.pod).await?;
    let ApiClient { client, mut access } = ApiClient::connect(kubeconfig).await?;
    let mut registry = Registry::with_prefix("spokegate");

    let (cluster_sets, sets_in_use) = watch::channel(None);
    let pod = PodContext::new(&client, &settings.namespace, &args.replica_name);
    let mut exposed = exposed_services::start_hub(&pod, &settings, sets_in_use, &mut registry);
    let inputs = HubInputs {
        client: client.clone(),
        settings: settings.clone(),
        replica: args.replica_name.clone(),
        tunnels: listen::listen(args.tunnels_address, 8091).await?,
        peers: listen::listen(args.peers_address, 8092).await?,
        extra_peers: args.peer,
        upstream: state.upstream_socket(),
        exposed: exposed.clone(),
        cluster_sets,
    };
    let fleet = start::start_hub(inputs, &mut registry)?;
    let (applied, mut waiting) = applied_hook();
    let inputs = authn::Inputs {
        client,
        settings: settings.clone(),
        replica: args.replica_name,
        socket: state.callout_socket(),
        fleet_trust: fleet.fleet_trust.clone(),
        applied,
        cluster_keys: {
            let fleet = fleet.clone();
            Arc::new(move |cluster| fleet.signing_keys(cluster))
        },
    };
    let mut callers = authn::start(inputs, &mut registry)?;
    if settings.konnectivity.enabled {
        fleet.serve_konnectivity(listen::listen(args.konnectivity_address, 8090).await?, callers.serving.clone());
    }

    let tunnel = fleet.tunnel.clone();
    let (left, mut left_at) = oneshot::channel();
    let on_drain = async move {
        tunnel.start_draining();
        let _ = left.send(Instant::now());
    }
    .boxed();
    let draining = drain::serve(&state, admin.clone(), settings.envoy.drain_grace, on_drain)?;
    let checks = vec![fleet.readiness.clone(), callers.readiness.clone(), draining];
    let health = HealthServer { checks, xds: xds.clone(), admin, registry };
    let mut at_first = Some((
        bootstrap(&state, &wasm, &settings, listen::bind_address(args.users_address, 9092))?,
        health,
        health_listener,
    ));

    let (mut spokes, mut credentials, mut pool_generation) =
        (fleet.spokes.clone(), fleet.credentials.clone(), fleet.tunnel.pool_generation());
    let follow = async {
        let mut waiter: Option<oneshot::Sender<()>> = None;
        loop {
            let now = (latest(&mut access), latest(&mut spokes), latest(&mut exposed), latest(&mut credentials));
            let trust = (latest(&mut callers.serving), latest(&mut callers.client_trust), latest(&mut callers.issuers));
            let known = Known {
                api: &now.0,
                spokes: now.1.as_deref(),
                services: now.2.as_deref().map(|exposed| exposed.services.as_slice()),
                credentials: now.3.as_deref(),
                pool_generation: latest(&mut pool_generation),
                serving: trust.0.as_deref(),
                client_trust: trust.1.as_deref(),
                issuers: &trust.2,
            };
            xds.write(files(&state, &wasm, &settings, &known))?;
            if let Some((bootstrap, health, listener)) = at_first.take() {
                xds.write_bootstrap(&bootstrap)?;
                health.serve(listener);
            }
            xds.wait_for_ack().await;
            drop(waiter.take());
            tokio::select! {
                () = changed(&mut access) => {}
                () = changed(&mut spokes) => {}
                () = changed(&mut exposed) => {}
                () = changed(&mut credentials) => {}
                () = changed(&mut pool_generation) => {}
                () = changed(&mut callers.serving) => {}
                () = changed(&mut callers.client_trust) => {}
                () = changed(&mut callers.issuers) => {}
                Some(next) = waiting.recv() => waiter = Some(next),
            }
        }
    };
    shutdown::run_until_signal(follow).await?;
    // Streams forwarded for other replicas are due the same grace as this Envoy's own.
    let unspent = left_at.try_recv().map(|at| settings.envoy.drain_grace.saturating_sub(at.elapsed()));
    fleet.drain(unspent.unwrap_or_default().max(shutdown::TUNNEL_GRACE)).await;
    Ok(())
}

/// A hook that returns when the sender it hands over is dropped, which is once Envoy is up to date.
fn applied_hook() -> (ConfigApplied, mpsc::UnboundedReceiver<oneshot::Sender<()>>) {
    let (requests, waiting) = mpsc::unbounded_channel();
    let hook = move || {
        let (waiter, released) = oneshot::channel();
        drop(requests.send(waiter));
        released.map(drop).boxed()
    };
    (Arc::new(hook), waiting)
}
