//! A fleet of the last release that has been in use for a while.

use anyhow::{Result, ensure};
use serde_json::{Value, json};
use spokegate_tests::*;

use crate::{
    probe::{Expect, Probe},
    webhook::Webhook,
};

/// Both serve throughout. Only the agent of the first is upgraded.
pub const CLUSTERS: [&str; 2] = ["cluster1", "cluster2"];
/// It is switched off, and the rotation of the fleet CA waits for it.
pub const ABSENT: &str = "edge";
pub const CONFIG_MAPS: &str = "/api/v1/namespaces/demo/configmaps";

pub struct ReleasedFleet {
    pub fleet: Fleet,
    pub version: Version,
    /// Of the client CA. Those of carol and dave are revoked.
    pub erin: Credential,
    carol: Credential,
    pub dave: Credential,
    pub web: Recorder,
    pub secure: Recorder,
    _webhook: Webhook,
}

pub fn service(name: &str, path: &str) -> String {
    format!("/api/v1/namespaces/demo/services/{name}/proxy-service{path}")
}

impl ReleasedFleet {
    /// `customize` adds what the breaks need.
    pub async fn start(customize: impl FnOnce(Builder) -> Builder) -> Result<Self> {
        let (version, webhook) = (Version::last_release()?, Webhook::start()?);
        let (staff, services) = (Authority::new("staff")?, Authority::new("services")?);
        let (erin, carol, dave) = (staff.client("erin", &[])?, staff.client("carol", &[])?, staff.client("dave", &[])?);
        let (web, secure) = (Recorder::http()?, Recorder::https(&services.server(&["secure.demo.svc"])?)?);
        // An open watch delays a pod's exit for its whole grace period.
        let envoy = json!({"drainGrace": "5s"});
        let exposed = json!([
            {"namespace": "demo", "service": "web", "protocol": "http", "pathPrefixes": ["/app"]},
            {"namespace": "demo", "service": "secure", "ca": services.pem, "access": "authenticated"},
        ]);
        let builder = Fleet::builder().name("upgrade").version(version.clone()).helm_releases();
        let builder = builder.clusters(CLUSTERS.len()).hub_replicas(2).api_flags("hub", &webhook.flags);
        let builder = builder.hub_values(json!({"envoy": envoy, "exposedServices": exposed}));
        let fleet = customize(builder.agent_values(json!({"envoy": envoy}))).start().await?;

        let kubectl = fleet.hub_api.kubectl().args(["-n", "spokegate"]);
        let create = kubectl.clone().args(["create", "configmap"]);
        let entry = |key: &str, pem: &str| format!("--from-literal={key}={pem}");
        create.run(["staff-ca", &entry("ca.crt", &staff.pem)]).await?;
        let revoked = [entry("carol.crt", &carol.chain_pem), entry("dave.crt", &dave.chain_pem)];
        create.args(["spokegate-revoked-certificates"]).run(revoked).await?;
        kubectl.run(["label", "configmap", "staff-ca", "spokegate.io/client-ca=true"]).await?;
        for api in CLUSTERS.map(|name| fleet.cluster(name).api.clone()) {
            api.bind(Some("demo"), "edit", "User", "alice").await?;
            api.external_service("demo", "web", web.port()).await?;
            api.external_service("demo", "secure", secure.port()).await?;
        }
        Ok(Self { fleet, version, erin, carol, dave, web, secure, _webhook: webhook })
    }

    /// What `rotate-ca --status` of this version's CLI prints.
    pub async fn rotation(&self, cli: &Version) -> Result<Value> {
        Ok(serde_json::from_str(&self.fleet.spokegate_of(cli).run(["rotate-ca", "--status", "-o", "json"]).await?)?)
    }

    pub async fn wait_for_rotation(&self, cli: &Version, stage: &str, awaited: &[&str]) -> Result<Value> {
        eventually(&format!("the rotation is in the stage {stage}, and waits for {awaited:?}"), || async {
            let rotation = self.rotation(cli).await?;
            ensure!(rotation["stage"] == stage && rotation["awaited"] == json!(awaited), "{rotation}");
            Ok(rotation)
        })
        .await
    }

    /// Leaves both CAs trusted, the new one signing, and [`ABSENT`] with a leaf of the old one.
    pub async fn rotate_half_way(&self) -> Result<Value> {
        self.fleet.add_cluster_on(ABSENT, &self.fleet.hub_api).await?;
        self.fleet.join(ABSENT).await?;
        // While this one is offline, the first stage lasts, so that the other can stop between the two.
        let late = self.fleet.cluster(CLUSTERS[1]).agent.pod(0);
        late.kill();
        self.fleet.spokegate().run(["rotate-ca", "--no-wait"]).await?;
        self.wait_for_rotation(&self.version, "trusting", &[CLUSTERS[1]]).await?;
        self.fleet.cluster(ABSENT).agent.pod(0).kill();
        late.restart().await?;
        self.wait_for_rotation(&self.version, "signing", &[ABSENT]).await
    }

    /// The requests whose responses no upgrade may change.
    pub fn probes(&self) -> Vec<(Probe, Expect)> {
        let nobody = self.fleet.client();
        let (alice, erin) = (nobody.token(self.fleet.alice()), nobody.certificate(&self.erin));
        let write = |client: &Client, prefix: &str| {
            let name = format!("load-{:x}", rand::random::<u64>());
            client.post(format!("{prefix}{CONFIG_MAPS}")).json(&json!({"metadata": {"name": name}}))
        };
        let post = |client: &Client, prefix: &str| {
            let path = service("http:web:web", &format!("/app/{:x}", rand::random::<u64>()));
            client.post(format!("{prefix}{path}")).body("once")
        };
        vec![
            (Probe::whoami("a token", &alice), Expect::User("alice")),
            (Probe::whoami("a certificate", &erin), Expect::User("erin")),
            (Probe::whoami("a revoked certificate", &nobody.certificate(&self.carol)), Expect::Refusal(401, "revoked")),
            (Probe::new("a write", &alice, write), Expect::Success),
            (Probe::new("a POST to a Service", &alice, post), Expect::Success),
            (Probe::get("an HTTPS Service", &erin, service("secure", "/")), Expect::Success),
            (Probe::get("a Service without RBAC", &erin, service("http:web", "/app")), Expect::Refusal(403, "")),
            (Probe::get("a path that is not exposed", &alice, service("http:web", "/admin")), Expect::Refusal(403, "")),
        ]
    }
}
