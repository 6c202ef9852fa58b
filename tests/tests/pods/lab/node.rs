//! A single-node cluster: this program again, as PID 1 of namespaces of its own.
//! Its state is in memory and its processes end with it, so the host stays as it was.

use std::{
    fs::{self, File},
    os::unix::process::CommandExt,
    path::Path,
    process::Command,
    time::Duration,
};

use anyhow::{Result, bail};
use nix::sys::{
    resource::{Resource, getrlimit},
    wait::wait,
};
use serde_json::json;
use spokegate_tests::tools;

use super::{
    cgroups,
    commands::{shell, system},
    network::{SERVICES, Site},
};

/// kubelet requires these. Files are mounted over them, since the real ones are the host's.
const KERNEL_SETTINGS: [(&str, u32); 6] = [
    ("vm/overcommit_memory", 1),
    ("vm/panic_on_oom", 0),
    ("kernel/panic", 10),
    ("kernel/panic_on_oops", 1),
    ("kernel/keys/root_maxkeys", 1_000_000),
    ("kernel/keys/root_maxbytes", 25_000_000),
];

/// Enters the node's cgroups and namespaces, and there executes [`run`].
pub fn enter(site: Site, files: &str, logs: &str) -> Result<()> {
    cgroups::enter()?;
    let error = Command::new("nsenter")
        .arg(format!("--net=/run/netns/{}", site.name))
        .args(["unshare", "--mount", "--cgroup", "--uts", "--ipc", "--pid", "--fork", "--mount-proc", "--kill-child"])
        .arg(std::env::current_exe()?)
        .args(["--node", site.name, files, logs])
        .exec();
    Err(error.into())
}

/// `files` holds the images and this site's keys.
pub fn run(site: Site, files: &str, logs: &str) -> Result<()> {
    isolate(logs)?;
    let config = tools::root().join("tests/tests/pods/lab/config");
    let config = |flag: &str, file: &str| format!("--{flag}={}", config.join(file).display());
    let own = |flag: &str, file: &str| format!("--{flag}={files}/{}/{file}", site.name);
    let kubeconfig = own("kubeconfig", "admin.kubeconfig");
    let address = site.address();

    start("etcd", "--data-dir=/var/lib/etcd --logger=zap", &[])?;
    start(
        "kube-apiserver",
        &format!(
            "--etcd-servers=http://127.0.0.1:2379 --advertise-address={address} --service-cluster-ip-range={SERVICES}
             --authorization-mode=RBAC --service-account-issuer=https://kubernetes.default.svc
             --kubelet-preferred-address-types=InternalIP --feature-gates=WatchList=false
             --audit-log-path=/var/log/audit.jsonl"
        ),
        &[
            config("admission-control-config-file", "admission.yaml"),
            config("audit-policy-file", "audit.yaml"),
            own("client-ca-file", "ca.crt"),
            own("tls-cert-file", "tls.crt"),
            own("tls-private-key-file", "tls.key"),
            own("kubelet-client-certificate", "admin.crt"),
            own("kubelet-client-key", "admin.key"),
            own("service-account-key-file", "sa.pub"),
            own("service-account-signing-key-file", "sa.key"),
        ],
    )?;

    write_pod_network(site)?;
    start("containerd", "", &[config("config", "containerd.toml")])?;
    until(&["ctr", "version"]);
    for image in super::images::ARCHIVES {
        system(&["ctr", "--namespace=k8s.io", "images", "import", &format!("{files}/{image}")])?;
    }

    until(&["kubectl", &kubeconfig, "get", "--raw=/readyz"]);
    let alone = "--leader-elect=false --secure-port=0";
    let plugins = "--flex-volume-plugin-dir=/var/lib/volume-plugins".into();
    start("kube-controller-manager", alone, &[kubeconfig.clone(), own("root-ca-file", "ca.crt"), plugins])?;
    start("kube-scheduler", alone, std::slice::from_ref(&kubeconfig))?;
    let (_, most_files) = getrlimit(Resource::RLIMIT_NOFILE)?;
    start(
        "kubelet",
        &format!("--hostname-override={} --node-ip={address} --max-open-files={most_files}", site.name),
        &[kubeconfig.clone(), config("config", "kubelet.yaml"), own("client-ca-file", "ca.crt")],
    )?;
    start(
        "kube-proxy",
        &format!(
            "--hostname-override={} --bind-address={address} --masquerade-all --oom-score-adj=0
             --conntrack-max-per-core=0 --conntrack-tcp-timeout-established=0 --conntrack-tcp-timeout-close-wait=0",
            site.name
        ),
        &[kubeconfig],
    )?;

    // Orphans are reparented to PID 1.
    while wait().is_ok() {}
    bail!("every process of the node has ended")
}

fn isolate(logs: &str) -> Result<()> {
    system(&["mount", "--bind", logs, "/var/log"])?;
    shell("for dir in /run /var/lib /var/tmp /var/cache; do mount -t tmpfs -o mode=755 tmpfs $dir; done")?;
    cgroups::remount()?;
    for (setting, value) in KERNEL_SETTINGS {
        let file = format!("/run/{}", setting.replace('/', "."));
        fs::write(&file, format!("{value}\n"))?;
        system(&["mount", "--bind", "-o", "ro", &file, &format!("/proc/sys/{setting}")])?;
    }
    // `unshare` has stopped mount propagation to the host, so this shares within the node only.
    system(&["mount", "--make-rshared", "/"])
}

fn write_pod_network(site: Site) -> Result<()> {
    let ipam = json!({"type": "host-local", "subnet": site.pods()});
    let bridge = json!({"type": "bridge", "isDefaultGateway": true, "ipMasq": true, "hairpinMode": true, "ipam": ipam});
    fs::create_dir("/run/cni.d")?;
    let network = json!({"cniVersion": "1.0.0", "name": "pods", "plugins": [bridge]});
    Ok(fs::write("/run/cni.d/pods.conflist", network.to_string())?)
}

/// `flags` is split at white space; `paths` may hold some.
fn start(program: &str, flags: &str, paths: &[String]) -> Result<()> {
    let log = File::create(Path::new("/var/log").join(program).with_extension("log"))?;
    Command::new(program).args(flags.split_whitespace()).args(paths).stdout(log.try_clone()?).stderr(log).spawn()?;
    Ok(())
}

/// The lab gives up on a node that never gets past this.
fn until(command: &[&str]) {
    while system(command).is_err() {
        std::thread::sleep(Duration::from_millis(500));
    }
}
