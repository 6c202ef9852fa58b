//! One hub, and for each test an agent behind a link of its own. All agents run on cluster1's API server.

use std::{sync::Arc, time::Duration};

use anyhow::{Result, ensure};
use futures::{StreamExt, stream};
use http::Response;
use serde_json::{Value, json};
use spokegate_tests::*;

pub const SLOW: Duration = Duration::from_millis(40);
pub const DEMO: &str = "/api/v1/namespaces/demo";
pub const SERVICE: &str = "/api/v1/namespaces/demo/services/http:web:web/proxy-service";
/// Of each large object. Far more than the control channel and the PINGs, which cross the link too.
pub const TEXT_BYTES: usize = 200_000;

pub struct Fixture {
    pub fleet: Fleet,
    _service: Recorder,
}

static FIXTURE: SharedFleet<Fixture> = SharedFleet::with_setup(|| {
    Box::pin(async {
        let values = json!({"compression": {"extraResources": ["limitranges"]}});
        let fleet = Fleet::builder().hub_values(values).start_api_servers().await?;
        fleet.install_hub().await?;
        let api = &fleet.cluster("cluster1").api;
        api.apply(object("ServiceAccount", "default", "")).await?;
        for kind in ["Pod", "Secret", "ConfigMap", "LimitRange"] {
            api.apply(object(kind, "large", &text())).await?;
        }
        let service = Recorder::http()?;
        service.respond("/text", |_| async { marked_response(text()) });
        service.respond("/endless", |_| async { Response::new(streamed(stream::repeat(()).map(|()| text()))) });
        api.external_service("demo", "web", service.port()).await?;
        fleet.expose("- {namespace: demo, service: web, protocol: http, access: authenticated}").await?;
        Ok(Fixture { fleet, _service: service })
    })
});

pub async fn fleet() -> Result<&'static Fleet> {
    Ok(&FIXTURE.get().await?.fleet)
}

/// It compresses past the hub's ratio, so the agent must pad it.
pub fn text() -> String {
    "0123456789".repeat(TEXT_BYTES / 10)
}

/// With the headers of the two Envoys.
fn marked_response(text: String) -> Response<Body> {
    let head = Response::builder().header("x-spokegate-compress", "deflate").header("x-spokegate-deflated", "-");
    head.body(full(text)).unwrap()
}

pub fn object(kind: &str, name: &str, text: &str) -> Value {
    let metadata = json!({"name": name, "namespace": "demo", "annotations": {"text": text}});
    let mut object = json!({"apiVersion": "v1", "kind": kind, "metadata": metadata});
    if kind == "Pod" {
        object["spec"] = json!({"containers": [{"name": "web", "image": "web"}]});
    }
    object
}

pub fn link(round_trip: Duration) -> SlowLink {
    SlowLink::new(LinkShape { round_trip, bytes_per_second: 10e6, queue: Duration::from_millis(5) })
}

pub struct Spoke {
    pub fleet: &'static Fleet,
    pub cluster: Arc<Cluster>,
    pub link: SlowLink,
    pub port: LinkPort,
    _proxy: ForwardProxy,
}

impl Spoke {
    pub async fn join(name: &str, round_trip: Duration) -> Result<Self> {
        let (fleet, link) = (fleet().await?, link(round_trip));
        let (port, proxy, url) = link.to_hub(fleet.tunnels_address)?;
        let cluster = fleet.add_cluster_on(name, &fleet.cluster("cluster1").api).await?;
        cluster.agent.configure(json!({"proxy": {"httpsProxy": url}})).await?;
        fleet.join(name).await?;
        Ok(Self { fleet, cluster, link, port, _proxy: proxy })
    }

    pub fn get(&self, path: impl AsRef<str>) -> Call {
        self.fleet.client().token(self.fleet.alice()).get(format!("/{}{}", self.cluster.name, path.as_ref()))
    }

    pub async fn set_spec(&self, spec: Value) -> Result<()> {
        self.fleet.hub_api.patch(format!("{SPOKES}/{}", self.cluster.name), json!({"spec": spec})).await.map(drop)
    }

    /// Whether an answer of at least [`TEXT_BYTES`] was compressed on the link.
    pub async fn is_compressed(&self, call: Call) -> Result<bool> {
        let (response, bytes) = self.port.bytes_of(call.send()).await?;
        ensure!(response.success()?.body.len() >= TEXT_BYTES, "too short: {response:?}");
        Ok(bytes < response.body.len())
    }

    pub async fn until_compressed(&self, expected: bool) -> Result<()> {
        eventually(&format!("compression is {expected}"), || async {
            ensure!(self.is_compressed(self.get(format!("{DEMO}/pods/large"))).await? == expected);
            Ok(())
        })
        .await
    }
}

impl Drop for Spoke {
    fn drop(&mut self) {
        self.link.allow_to_hub(None);
        self.cluster.agent.pod(0).kill();
    }
}
