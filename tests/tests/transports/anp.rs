//! The konnectivity transport against the real apiserver-network-proxy: `make test-anp`.

#[allow(dead_code, reason = "the other transports use the rest")]
mod checks;

use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use serde_json::json;
use spokegate_tests::*;
use spokegate_types::names::ClusterName;

#[tokio::test]
async fn konnectivity_works_in_both_modes_over_the_real_server_and_agent() -> Result<()> {
    let routes = std::fs::read_to_string("/proc/net/route")?;
    ensure!(routes.lines().count() <= 1, "ANP would listen on this network: run `make test-anp`, which isolates it");
    let programs =
        std::env::var_os("ANP_BIN_DIR").context("set ANP_BIN_DIR to the folder of proxy-server and proxy-agent");
    let programs = PathBuf::from(programs?);
    let fleet = Fleet::builder().start().await?;
    let _echo = checks::expose_echo(&fleet).await?;

    let authority = Authority::new("konnectivity")?;
    let (server, client) = (authority.server(&["127.0.0.1"])?, authority.client("gateway", &[])?);
    checks::tls_secret(&fleet, "client", &authority, &client).await?;
    let file = |name: &str, text: &str| fleet.file(name, text).map(|path| path.display().to_string());
    let ca = file("anp-ca.crt", &authority.pem)?;
    let (server_crt, server_key) = (file("anp.crt", &server.chain_pem)?, file("anp.key", &server.key_pem)?);
    let (agent_crt, agent_key) = (file("anp-agent.crt", &client.chain_pem)?, file("anp-agent.key", &client.key_pem)?);

    // The agent dials the cluster's service-proxy host on port 7443. It gets a hosts file of its own
    // that leads here.
    let envoy = Balancer::start(([127, 0, 0, 1], 7443).into())?;
    envoy.set_backends(vec![fleet.cluster("cluster1").agent.pod(0).addresses.envoy]);
    let host = "cluster1".parse::<ClusterName>()?.service_proxy_host();
    let hosts = file("anp-hosts", &format!("127.0.0.1 localhost {host}\n"))?;

    for (flag, mode) in [("grpc", "grpc"), ("http-connect", "httpConnect")] {
        let port = || fleet.free_address().map(|address| address.port());
        let (clients, agents) = (fleet.free_address()?, port()?);
        let flags = format!(
            "--mode={flag} --proxy-strategies=destHost --server-port={} --agent-port={agents} \
             --admin-port={} --health-port={} \
             --server-ca-cert={ca} --server-cert={server_crt} --server-key={server_key} \
             --cluster-ca-cert={ca} --cluster-cert={server_crt} --cluster-key={server_key}",
            clients.port(),
            port()?,
            port()?,
        );
        let _server = fleet.spawn(&format!("anp-server-{flag}"), &programs.join("proxy-server"), flags.split(' '))?;
        let flags = format!(
            "--proxy-server-host=127.0.0.1 --proxy-server-port={agents} --agent-identifiers=host={host} \
             --admin-server-port={} --health-server-port={} \
             --ca-cert={ca} --agent-cert={agent_crt} --agent-key={agent_key}",
            port()?,
            port()?,
        );
        let agent = programs.join("proxy-agent").display().to_string();
        let script = r#"mount --bind "$0" /etc/hosts && exec "$@""#;
        let wrapped = ["--map-root-user", "--mount", "sh", "-c", script, &hosts, &agent];
        let args = wrapped.into_iter().chain(flags.split(' '));
        let _agent = fleet.spawn(&format!("anp-agent-{flag}"), "unshare".as_ref(), args)?;

        let server = json!({"address": clients, "mode": mode, "secretName": "client"});
        let spec = json!({"transport": "konnectivity", "konnectivity": server});
        fleet.hub_api.patch(format!("{SPOKES}/cluster1"), json!({"spec": spec})).await?;
        checks::kubectl_streams_and_suspension(&fleet, "cluster1").await?;
    }
    assert!(checks::dials(&fleet, "konnectivity").await? > 0);
    Ok(())
}
