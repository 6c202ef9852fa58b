//! The agent sidecar: starts each part, and keeps Envoy's configuration in sync with them.

use std::{
    net::{Ipv4Addr, SocketAddr},
    path::PathBuf,
    sync::Arc,
};

use futures::FutureExt;
use prometheus_client::registry::Registry;
use spokegate_api::{
    Address,
    settings::{self, AgentSettings},
};
use spokegate_envoy::{
    HealthServer, drain,
    pod::{self, LocalEnvoy},
};
use spokegate_k8s::{ApiClient, PodContext};
use spokegate_supervisor::{changed, latest, listen, liveness, shutdown};
use tokio::sync::watch;

use crate::{
    api_server_probe, cluster_info,
    enrolment::{reconciler, store::SecretStore},
    envoy_config::{XdsInputs, bootstrap, files},
    role_bindings::{self, ApiStore},
    services, tokens,
};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    pod: pod::Args,
    /// Where Envoy serves the hub [default: port 7443]
    #[arg(long, value_name = "ADDRESS")]
    envoy_address: Option<SocketAddr>,
}

pub async fn run(args: Args, kubeconfig: Option<PathBuf>) -> anyhow::Result<()> {
    let settings: Arc<AgentSettings> = Arc::new(settings::load(&args.pod.config)?);
    let LocalEnvoy { state, wasm, admin, xds, health_listener } = LocalEnvoy::open(args.pod).await?;
    let ApiClient { client, mut access } = ApiClient::connect(kubeconfig).await?;
    let mut registry = Registry::with_prefix("spokegate");
    let pod_name = std::env::var("POD_NAME").unwrap_or("spokegate-agent".into());
    let pod = PodContext::new(&client, &settings.namespace, &pod_name);
    xds.report(&pod, &mut registry);
    let envoy = listen::bind_address(args.envoy_address, 7443);

    let (service_policy, policy_receiver) = watch::channel(None);
    let api = latest(&mut access);
    let inputs = services::ServiceInputs {
        pod,
        settings: settings.clone(),
        api_server: (api.host.clone(), api.port),
        cluster_ca_pem: api.roots_pem.clone(),
        own_ports: vec![envoy.port(), health_listener.local_addr()?.port()],
        service_policy: policy_receiver,
    };
    let services = services::start(inputs, &mut registry);
    let mut resolved = services.resolved.clone();
    let raw = move |to: Address| {
        let services = services.clone();
        async move { Ok(services.raw_dial(to.host(), to.port()).await?.into_iter().map(Address::from).collect()) }
            .boxed()
    };
    let (mut tokens, impersonator) = tokens::start(client.clone(), &settings);
    let api_server = api_server_probe::start(access.clone(), impersonator);
    let (xds_state, probe_result) = (xds.clone(), api_server.result);
    let readiness_check = move || {
        let (xds, api_server) = (xds_state.clone(), probe_result.borrow().clone());
        async move {
            liveness().borrow().clone().map_err(anyhow::Error::msg)?;
            api_server?;
            xds.readiness().await
        }
        .boxed()
    };
    let has_hub_ca = settings.hub.ca_pem().is_some();
    let inputs = reconciler::EnrolmentInputs {
        join_tokens: has_hub_ca.then(|| kube::Api::namespaced(client.clone(), &settings.namespace)),
        info: cluster_info::watch_cluster_info(client.clone(), settings.pass_through.clone(), has_hub_ca),
        roles: role_bindings::start(settings.clone(), ApiStore::start(&client, &settings)),
        store: SecretStore::start(client, &settings),
        settings: settings.clone(),
        control: state.control_socket(),
        data: if envoy.ip().is_unspecified() { (Ipv4Addr::LOCALHOST, envoy.port()).into() } else { envoy },
        service_policy,
        resolved: resolved.clone(),
        raw: Arc::new(raw),
        readiness_check: Arc::new(readiness_check),
        api_server: api_server.readiness.clone(),
    };
    let enrolment = reconciler::start_enrolment(inputs, &mut registry)?;

    let tunnel = enrolment.tunnel.clone();
    let on_drain = async move { tunnel.start_draining().await }.boxed();
    let draining = drain::serve(&state, admin.clone(), settings.envoy.drain_grace, on_drain)?;
    let checks = vec![enrolment.readiness.clone(), api_server.readiness, draining];
    let mut startup = Some((HealthServer { checks, xds: xds.clone(), admin, registry }, health_listener));

    let mut credentials = enrolment.credentials.clone();
    let write_xds = async {
        let mut services_synced = false;
        loop {
            let (api, mtls) = (latest(&mut access), latest(&mut credentials));
            let (services, bearer_tokens) = (latest(&mut resolved), latest(&mut tokens));
            // Until each Service has been looked up once, Envoy keeps its configuration from before a restart.
            services_synced |= services.synced;
            let (writer, state_dir, wasm_path, values) = (xds.clone(), state.clone(), wasm.clone(), settings.clone());
            // Thousands of Envoy clusters take long to render, and this thread relays every request.
            let write = move || {
                let resolved = services_synced.then_some(&*services);
                let inputs = XdsInputs { api: &api, credentials: mtls.as_deref(), resolved, tokens: &bearer_tokens };
                writer.write(files(&state_dir, &wasm_path, &values, &inputs));
            };
            tokio::task::spawn_blocking(write).await?;
            if let Some((health, listener)) = startup.take() {
                xds.write_bootstrap(&bootstrap(&state, &wasm, &settings, envoy));
                health.serve(listener)?;
            }
            xds.wait_until_accepted().await;
            tokio::select! {
                () = changed(&mut access) => {}
                () = changed(&mut credentials) => {}
                () = changed(&mut resolved) => {}
                () = changed(&mut tokens) => {}
            }
        }
    };
    shutdown::run_until_signal(write_xds).await?;
    enrolment.tunnel.drain(shutdown::TUNNEL_GRACE).await;
    Ok(())
}
