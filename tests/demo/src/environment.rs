//! The demo environment: a hub, two clusters, a Prometheus in the first, an OIDC provider, and the user's variables.

use std::{fs, io::Write, os::unix::fs::symlink, path::PathBuf, time::Duration};

use anyhow::{Result, ensure};
use serde_json::json;
use spokegate_tests::{Authority, Fleet, OidcProvider, Process, Release, eventually, kubeconfig, tools};

/// Below a cluster's URL.
const PROMETHEUS: &str = "/api/v1/namespaces/demo/services/http:prometheus:web/proxy-service";

const EXPOSED: &str = "\
- namespace: demo
  service: prometheus
  protocol: http
";

/// It gives nothing until a request is approved, and never anything in `demo`.
const POLICY: &str = "\
apiVersion: spokegate.io/v1alpha1
kind: AccessPolicy
metadata: {name: demo-oncall}
spec:
  subjects: {groups: [ops]}
  allClusters: true
  role: {clusterRole: view, namespaces: [default]}
  request: {maxDuration: 4h, approvals: 1, approvers: {groups: [leads]}}
";

/// Long enough to observe the outage of a killed process, as under kubelet.
const RESTART_PERIOD: Duration = Duration::from_secs(5);

pub struct Environment {
    prometheus: Process,
    provider: OidcProvider,
    fleet: Fleet,
}

impl Environment {
    pub async fn start() -> Result<Self> {
        println!("Starting the API servers of a hub and two managed clusters...");
        let agent_values = json!({
            "passThrough": {"serviceAccounts": ["default/*"]},
            "access": {
                "clusterRoles": ["view", "edit", "admin"],
                "namespaces": ["demo", "default"],
                "clusterWideRoles": ["view"],
            },
        });
        let builder = Fleet::builder().name("demo").clusters(2).audit_store().user("hub", "carol", &["leads"]);
        let fleet = builder.agent_values(agent_values).start_api_servers().await?;
        println!("Starting an OIDC provider...");
        let provider = start_provider(&fleet).await?;
        println!("Installing the hub...");
        fleet.hub.configure(provider.hub_values()).await?;
        fleet.expose(EXPOSED).await?;
        fleet.install_hub().await?;
        println!("Joining cluster1 and cluster2...");
        tokio::try_join!(fleet.join("cluster1"), fleet.join("cluster2"))?;
        create_policy(&fleet).await?;
        println!("Starting a Prometheus in cluster1...");
        Ok(Self { prometheus: start_prometheus(&fleet).await?, provider, fleet })
    }

    /// Writes `demo.env`, and the folder of programs that it puts on the `PATH`.
    pub fn publish(&self) -> Result<()> {
        let fleet = &self.fleet;
        fs::create_dir_all(programs_dir())?;
        for (name, program) in [
            ("spokegate", tools::spokegate()?),
            ("kubectl-spokegate", tools::spokegate()?),
            ("spokegate-demo", std::env::current_exe()?),
            ("kubectl", tools::pinned("kubectl")?),
            ("helm", tools::pinned("helm")?),
        ] {
            symlink(program, programs_dir().join(name))?;
        }
        let user_kubeconfig = |user: &str| {
            let (api, name) = (&fleet.hub_api, format!("{user}.kubeconfig"));
            let text = kubeconfig("hub", api.address, &api.ca_file, json!({"token": api.token(user)}));
            fleet.file(&name, text).map(|path| path.display().to_string())
        };
        let kubeconfig = |cluster| fleet.cluster(cluster).api.kubeconfig.display().to_string();
        // Readable by its owner alone, as it holds a token.
        let mut file = tempfile::NamedTempFile::new_in(tools::run_dir())?;
        writeln!(file, "export PATH={}:\"$PATH\"", quoted(&programs_dir().to_string_lossy()))?;
        for (name, value) in [
            ("GATEWAY_URL", fleet.url()),
            ("GATEWAY_CA", fleet.ca_file().display().to_string()),
            ("HUB_KUBECONFIG", fleet.hub_api.kubeconfig.display().to_string()),
            ("CLUSTER1_KUBECONFIG", kubeconfig("cluster1")),
            ("CLUSTER2_KUBECONFIG", kubeconfig("cluster2")),
            ("ALICE_TOKEN", fleet.alice().into()),
            ("ALICE_KUBECONFIG", user_kubeconfig("alice")?),
            ("CAROL_KUBECONFIG", user_kubeconfig("carol")?),
            ("DEMO_KUBECONFIG", fleet.file("demo.kubeconfig", guides_kubeconfig(fleet))?.display().to_string()),
            ("LOGIN_KUBECONFIG", fleet.path("login.kubeconfig").display().to_string()),
            ("OIDC_URL", self.provider.url.clone()),
            ("OIDC_CA", fleet.file("provider-ca.crt", &self.provider.ca_pem)?.display().to_string()),
            ("SPOKEGATE_NAMESPACE", fleet.hub.namespace.clone()),
        ] {
            writeln!(file, "export {name}={}", quoted(&value))?;
        }
        file.persist(env_file())?;
        Ok(())
    }

    /// Never returns, unless a process cannot be started at all.
    pub async fn restart_exited(&self) -> Result<()> {
        let (fleet, clusters) = (&self.fleet, self.fleet.clusters());
        let pods: Vec<_> = clusters.iter().flat_map(|cluster| cluster.agent.pods()).chain(fleet.hub.pods()).collect();
        let processes: Vec<&Process> =
            [&fleet.etcd.process, &fleet.hub_api.process, &self.prometheus, &self.provider.process]
                .into_iter()
                .chain(clusters.iter().map(|cluster| &cluster.api.process))
                .chain(pods.iter().flat_map(|pod| [&pod.sidecar, &pod.envoy]))
                .collect();
        loop {
            tokio::time::sleep(RESTART_PERIOD).await;
            for process in processes.iter().filter(|process| !process.is_running()) {
                eprintln!("{} has ended; starting it again", process.name());
                process.start()?;
            }
        }
    }
}

/// The contexts that the guides use, all at the hub's API server. `hub` is its admin's.
fn guides_kubeconfig(fleet: &Fleet) -> String {
    let (api, users) = (&fleet.hub_api, [("hub", "admin"), ("alice", "alice"), ("carol", "carol")]);
    let cluster = json!({"server": format!("https://{}", api.address), "certificate-authority": api.ca_file});
    let config = json!({
        "apiVersion": "v1",
        "kind": "Config",
        "clusters": [{"name": "hub", "cluster": cluster}],
        "users": users.map(|(_, user)| json!({"name": user, "user": {"token": api.token(user)}})),
        "contexts": users.map(|(name, user)| json!({"name": name, "context": {"cluster": "hub", "user": user}})),
        "current-context": "hub",
    });
    format!("{config:#}\n")
}

async fn create_policy(fleet: &Fleet) -> Result<()> {
    fleet.hub_api.apply_yaml(POLICY).await?;
    eventually("both agents have bound the policy's role", || async {
        let policy = fleet.hub_api.get("/apis/spokegate.io/v1alpha1/accesspolicies/demo-oncall").await?;
        ensure!(policy["status"]["inForce"] == 2, "{}", policy["status"]);
        Ok(())
    })
    .await
}

/// Its alice has the groups and the rights of the hub's. Its bob may also read both clusters.
async fn start_provider(fleet: &Fleet) -> Result<OidcProvider> {
    let accounts = json!({
        "alice": {"email": "alice@example.com", "email_verified": true, "groups": ["dev", "ops"]},
        "bob": {"email": "bob@example.com", "email_verified": true, "groups": []},
    });
    for user in ["alice@example.com", "bob@example.com"] {
        fleet.cluster("cluster1").api.bind(Some("demo"), "edit", "User", user).await?;
    }
    for cluster in fleet.clusters() {
        cluster.api.bind(None, "view", "User", "bob@example.com").await?;
    }
    OidcProvider::start(fleet, &Authority::new("Spokegate demo")?, accounts).await
}

/// It scrapes the fleet's own pods.
async fn start_prometheus(fleet: &Fleet) -> Result<Process> {
    let job = |name: &str, release: &Release| {
        let targets = [release.first_addresses.health];
        json!({"job_name": name, "static_configs": [{"targets": targets}]})
    };
    let mut jobs = vec![job("hub", &fleet.hub)];
    jobs.extend(fleet.clusters().iter().map(|cluster| job(&cluster.name, &cluster.agent)));
    let config = json!({"global": {"scrape_interval": "5s"}, "scrape_configs": jobs});
    let address = fleet.free_address()?;
    fleet.file("page/graph", include_str!("../page/index.html"))?;
    fleet.file("page/page.js", include_str!("../page/page.js"))?;
    let args = [
        format!("--config.file={}", fleet.file("prometheus.yaml", config.to_string())?.display()),
        format!("--storage.tsdb.path={}", fleet.path("prometheus").display()),
        format!("--web.listen-address={address}"),
        // conda-forge's build has no web UI. With these, `/` redirects to `/user/graph`, which is our page.
        format!("--web.user-assets={}", fleet.path("page").display()),
        format!("--web.external-url=http://{address}/user"),
        "--web.route-prefix=/".into(),
    ];
    let prometheus = fleet.spawn("prometheus", &tools::pinned("prometheus")?, args)?;
    fleet.cluster("cluster1").api.external_service("demo", "prometheus", address.port()).await?;

    let (alice, query) = (fleet.client().token(fleet.alice()), format!("/cluster1{PROMETHEUS}/api/v1/query?query=up"));
    let scraped = || async {
        let response = alice.get(&query).send().await?.ok()?;
        ensure!(response["data"]["result"].as_array().is_some_and(|up| up.len() == jobs.len()), "{response}");
        Ok(())
    };
    prometheus.wait_for("is reachable through the gateway", scraped).await?;
    Ok(prometheus)
}

/// Removes what `publish` wrote.
pub fn unpublish() {
    let _ = fs::remove_file(env_file());
    let _ = fs::remove_dir_all(programs_dir());
}

pub fn env_file() -> PathBuf {
    tools::run_dir().join("demo.env")
}

fn programs_dir() -> PathBuf {
    tools::run_dir().join("bin")
}

/// As one word for `sh`.
fn quoted(text: &str) -> String {
    format!("'{}'", text.replace('\'', r"'\''"))
}
