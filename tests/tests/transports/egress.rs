//! kube-apiserver contains the stock client of both konnectivity protocols. Here one is configured to check
//! tokens at `https://cluster1`, a name that only the hub's konnectivity port can reach.

use anyhow::{Result, ensure};
use serde_json::{Value, json};
use spokegate_tests::*;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};

use crate::{FIXTURE, Fixture};

/// The paths of the CA, a client certificate and its key.
fn client_files(fixture: &Fixture, name: &str) -> Result<[std::path::PathBuf; 3]> {
    let client = fixture.authority.client(name, &[])?;
    let file = |suffix, pem| fixture.fleet.file(&format!("{name}-client.{suffix}"), pem);
    Ok([file("ca", &fixture.authority.pem)?, file("crt", &client.chain_pem)?, file("key", &client.key_pem)?])
}

async fn reaches_cluster1(fleet: &Fleet, name: &str, connection: Value) -> Result<()> {
    let cluster1 = &fleet.cluster("cluster1").api;
    let egress = json!({
        "apiVersion": "apiserver.k8s.io/v1beta1",
        "kind": "EgressSelectorConfiguration",
        "egressSelections": [{"name": "controlplane", "connection": connection}],
    });
    let webhook =
        kubeconfig("cluster1", cluster1.address, &cluster1.ca_file, json!({"token": cluster1.token("admin")}))
            .replace(&cluster1.url(), "https://cluster1/apis/authentication.k8s.io/v1/tokenreviews");
    let flags = vec![
        format!(
            "--egress-selector-config-file={}",
            fleet.file(&format!("{name}-egress"), egress.to_string())?.display()
        ),
        format!(
            "--authentication-token-webhook-config-file={}",
            fleet.file(&format!("{name}-hook"), webhook)?.display()
        ),
        "--authentication-token-webhook-version=v1".into(),
    ];
    let client = ApiServer::launch(fleet, &fleet.etcd, name, ApiOptions { flags, ..ApiOptions::default() }).await?;
    let token = cluster1.service_account_token("demo", name, &[]).await?;
    let review = json!({"apiVersion": "authentication.k8s.io/v1", "kind": "TokenReview", "spec": {"token": token}});
    eventually("cluster1 vouches for its token", || async {
        let status = &client.create("/apis/authentication.k8s.io/v1/tokenreviews", review.clone()).await?["status"];
        ensure!(status["user"]["username"] == format!("system:serviceaccount:demo:{name}"), "{status}");
        Ok(())
    })
    .await
}

#[tokio::test]
async fn the_stock_http_connect_client_reaches_the_api_server_by_the_clusters_name() -> Result<()> {
    let fixture = FIXTURE.get().await?;
    let [ca, certificate, key] = client_files(fixture, "connect")?;
    let tls = json!({"caBundle": ca, "clientCert": certificate, "clientKey": key});
    let tcp = json!({"url": format!("https://{}", fixture.fleet.konnectivity_address), "tlsConfig": tls});
    reaches_cluster1(&fixture.fleet, "connect", json!({"proxyProtocol": "HTTPConnect", "transport": {"tcp": tcp}}))
        .await
}

#[tokio::test]
async fn the_stock_grpc_client_reaches_the_api_server_by_the_clusters_name() -> Result<()> {
    let fixture = FIXTURE.get().await?;
    let (fleet, [ca, certificate, key]) = (&fixture.fleet, client_files(fixture, "grpc")?);
    // kube-apiserver speaks gRPC on a Unix socket only. This Envoy adds the mTLS, puts an address
    // where the client names the socket's path, and leaves the messages alone.
    let (socket, hub) = (fleet.path("egress.sock"), fleet.konnectivity_address);
    let bridge = json!({"static_resources": {
        "listeners": [{"address": {"pipe": {"path": socket}}, "filter_chains": [{"filters": [{
            "name": "bridge",
            "typed_config": {
                "@type": "type.googleapis.com/envoy.extensions.filters.network.http_connection_manager.v3.HttpConnectionManager",
                "stat_prefix": "bridge",
                "route_config": {"virtual_hosts": [{"name": "hub", "domains": ["*"], "routes": [{
                    "match": {"prefix": "/"},
                    "route": {"cluster": "hub", "timeout": "0s", "host_rewrite_literal": hub},
                }]}]},
                "http_filters": [{"name": "router", "typed_config": {
                    "@type": "type.googleapis.com/envoy.extensions.filters.http.router.v3.Router",
                }}],
            },
        }]}]}],
        "clusters": [{
            "name": "hub",
            "typed_extension_protocol_options": {"envoy.extensions.upstreams.http.v3.HttpProtocolOptions": {
                "@type": "type.googleapis.com/envoy.extensions.upstreams.http.v3.HttpProtocolOptions",
                "explicit_http_config": {"http2_protocol_options": {}},
            }},
            "load_assignment": {"cluster_name": "hub", "endpoints": [{"lb_endpoints": [{"endpoint": {
                "address": {"socket_address": {"address": hub.ip(), "port_value": hub.port()}},
            }}]}]},
            "transport_socket": {"name": "tls", "typed_config": {
                "@type": "type.googleapis.com/envoy.extensions.transport_sockets.tls.v3.UpstreamTlsContext",
                "common_tls_context": {
                    "alpn_protocols": ["h2"],
                    "tls_params": {"tls_maximum_protocol_version": "TLSv1_3"},
                    "tls_certificates": [{"certificate_chain": {"filename": certificate}, "private_key": {"filename": key}}],
                    "validation_context": {"trusted_ca": {"filename": ca}},
                },
            }},
        }],
    }});
    let bridge = envoy(fleet, "egress-bridge", &fleet.file("bridge.json", bridge.to_string())?, 1)?;
    bridge.start()?;
    reaches_cluster1(fleet, "grpc", json!({"proxyProtocol": "GRPC", "transport": {"uds": {"udsName": socket}}})).await
}

#[tokio::test]
async fn the_port_accepts_only_its_own_clients_and_dials_only_known_identifiers() -> Result<()> {
    let Fixture { fleet, authority, .. } = FIXTURE.get().await?;
    let port = Client::tls(fleet.konnectivity_address, &authority.pem);
    let status = async |client: &Client, destination: &str| {
        let mut stream = BufReader::new(client.dial().await?);
        stream.write_all(format!("CONNECT {destination} HTTP/1.1\r\nHost: hub\r\n\r\n").as_bytes()).await?;
        let mut line = String::new();
        ensure!(with_timeout("an answer", stream.read_line(&mut line)).await?? > 0, "closed");
        anyhow::Ok(line[9..12].to_owned())
    };
    let ours = port.certificate(&authority.client("controller", &[])?);
    let api = fleet.cluster("cluster1").api.address.to_string();
    for (destination, expected) in
        [("cluster1.open-cluster-management-cluster-proxy:443", "200"), ("cluster9:443", "500"), (&api, "500")]
    {
        assert_eq!(status(&ours, destination).await?, expected, "{destination}");
    }
    for untrusted in [port.clone(), port.certificate(&fleet.hub_api.authority.client("admin", &["system:masters"])?)] {
        assert!(status(&untrusted, "cluster1:443").await.is_err());
    }
    Ok(())
}
