//! Starts and stops the nodes, and runs commands against them.

use std::{
    env,
    ffi::OsString,
    fs,
    net::SocketAddr,
    os::unix::process::CommandExt,
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use spokegate_tests::{Authority, Process, Sandbox, Task, Tool, eventually, kubeconfig, tools};

use super::{
    cgroups, images,
    network::{self, API_SERVICE, BALANCER, HUB, SITES, Site},
};

/// The workstation's user on both clusters, by a client certificate, as after `kubeadm init`.
pub const ADMIN: &str = "kubernetes-admin";

pub struct Lab {
    pub sandbox: Sandbox,
    nodes: Vec<Process>,
    path: OsString,
}

/// Runs this program again with a network and mounts of its own, so that it cannot touch the host's.
pub fn isolate(arguments: &[String]) -> Result<()> {
    ensure!(nix::unistd::geteuid().is_root(), "real nodes need root: run `sudo make test-pods`");
    let own_run = r#"for dir in /run /var/lib /var/tmp; do mount -t tmpfs tmpfs $dir; done; exec "$@""#;
    let error = Command::new("unshare")
        .args(["--net", "--mount", "sh", "-ec", own_run, "sh"])
        .arg(env::current_exe()?)
        .arg("--isolated")
        .args(arguments)
        .env("PATH", search_path()?)
        .exec();
    Err(error).context("cannot run unshare")
}

fn search_path() -> Result<OsString> {
    let ours = [tools::spokegate()?, tools::pinned("kubectl")?].map(|program| program.with_file_name(""));
    let system = ["/usr/sbin", "/usr/bin", "/sbin", "/bin"].map(PathBuf::from);
    Ok(env::join_paths(ours.into_iter().chain(system))?)
}

impl Lab {
    pub fn new() -> Result<Self> {
        network::build()?;
        let sandbox = Sandbox::new(Some("pods"))?;
        fs::create_dir(sandbox.path("work"))?;
        std::os::unix::fs::symlink(tools::root().join("charts"), sandbox.path("work/charts"))?;
        Ok(Self { sandbox, nodes: Vec::new(), path: search_path()? })
    }

    pub async fn start(&mut self) -> Result<()> {
        images::build(&self.sandbox).await?;
        for site in SITES {
            self.write_keys(site)?;
            let logs = self.logs(site);
            fs::create_dir(&logs)?;
            let arguments = [Path::new("--enter"), Path::new(site.name), &self.sandbox.path(""), &logs];
            let node = self.sandbox.process(site.name, &env::current_exe()?, arguments);
            node.start()?;
            self.nodes.push(node);
        }
        for (site, node) in SITES.into_iter().zip(&self.nodes) {
            node.wait_for("can run pods", || async {
                let node = self.get(site, &format!("node {}", site.name)).await?;
                ensure!(condition(&node, "Ready")["status"] == "True" && node["spec"]["taints"].is_null(), "{node}");
                self.get(site, "serviceaccount default").await
            })
            .await?;
        }
        Ok(())
    }

    fn write_keys(&self, site: Site) -> Result<()> {
        let authority = Authority::new(site.name)?;
        let serving = authority.server(&[&site.address().to_string(), API_SERVICE, "kubernetes.default.svc"])?;
        let admin = authority.client(ADMIN, &["system:masters"])?;
        let accounts = rcgen::KeyPair::generate()?;
        let file = |name: &str, text: &str| self.sandbox.file(&format!("{}/{name}", site.name), text);
        file("tls.crt", &serving.chain_pem)?;
        file("tls.key", &serving.key_pem)?;
        file("sa.pub", &accounts.public_key_pem())?;
        file("sa.key", &accounts.serialize_pem())?;
        let (certificate, key) = (file("admin.crt", &admin.chain_pem)?, file("admin.key", &admin.key_pem)?);
        let user = json!({"client-certificate": certificate, "client-key": key});
        let server = SocketAddr::from((site.address(), 6443));
        file("admin.kubeconfig", &kubeconfig(site.name, server, &file("ca.crt", &authority.pem)?, user))?;
        Ok(())
    }

    pub fn logs(&self, site: Site) -> PathBuf {
        self.sandbox.logs().join(site.name)
    }

    /// A program on the workstation. It has a context for each site, and `hub` is the current one.
    pub fn tool(&self, program: &str) -> Tool {
        let kubeconfigs = SITES.map(|site| self.sandbox.path(&format!("{}/admin.kubeconfig", site.name)));
        let kubeconfigs = kubeconfigs.map(PathBuf::into_os_string).join(":".as_ref());
        let in_folder = Tool::new("env").args([Path::new("--chdir"), &self.sandbox.path("work"), Path::new(program)]);
        in_folder.env("PATH", &self.path).env("KUBECONFIG", kubeconfigs)
    }

    /// Runs a script as someone at the workstation would, and stops at its first failure.
    pub async fn run(&self, script: &str) -> Result<String> {
        self.tool("bash").run(["-euo", "pipefail", "-c", script]).await
    }

    pub async fn get(&self, site: Site, what: &str) -> Result<Value> {
        let kubectl = self.tool("kubectl").args(["--context", site.name, "get", "--output=json"]);
        Ok(serde_json::from_str(&kubectl.run(what.split(' ')).await?)?)
    }

    /// Acts as a cloud provider until dropped: gives each of the hub's LoadBalancer Services an address.
    pub fn provide_load_balancers(&self) -> Task {
        let kubectl = self.tool("kubectl").args(["--context", HUB.name]);
        let provide = async move {
            let columns = "--output=custom-columns=:.metadata.namespace,:.metadata.name,:.spec.type,:..ingress[0].ip";
            let mut services = kubectl.spawn(["get", "services", "--all-namespaces", "--watch", columns])?;
            let status = json!({"status": {"loadBalancer": {"ingress": [{"ip": BALANCER.to_string()}]}}}).to_string();
            loop {
                // A quiet watch is no failure.
                let Ok(line) = services.next_line().await else {
                    services = kubectl.spawn(["get", "services", "--all-namespaces", "--watch", columns])?;
                    continue;
                };
                if let [namespace, name, "LoadBalancer", "<none>"] = line.split_whitespace().collect::<Vec<_>>()[..] {
                    let patch = ["patch", "service", name, "-n", namespace, "--subresource=status", "-p", &status];
                    kubectl.output(patch).await?;
                }
            }
        };
        Task::spawn(async {
            let ended: Result<()> = provide.await;
            eprintln!("the load balancer controller ended: {ended:?}");
        })
    }

    /// Saves diagnostics for a failed test. The pods' logs are there already.
    pub async fn describe(&self) {
        for site in SITES {
            let kubectl = self.tool("kubectl").args(["--context", site.name, "--request-timeout=10s"]);
            if let Ok(text) = kubectl.run(["get", "pods,services,events", "--all-namespaces", "-o", "wide"]).await {
                let _ = fs::write(self.logs(site).join("objects.txt"), text);
            }
        }
    }

    pub async fn stop(mut self) -> Result<()> {
        self.nodes.clear();
        eventually("the nodes' cgroups are gone", || async { cgroups::remove_stale() }).await
    }
}

pub fn condition<'a>(object: &'a Value, kind: &str) -> &'a Value {
    let conditions = object["status"]["conditions"].as_array().into_iter().flatten();
    conditions.into_iter().find(|each| each["type"] == kind).unwrap_or(&Value::Null)
}
