//! OCM's own programs, each bound to loopback.

use std::{
    env,
    path::{Path, PathBuf},
};

use anyhow::{Result, ensure};
use serde_json::json;

use super::install_crds;
use crate::{Cluster, Fleet, Process, kubeconfig, tools};

const AGENT_NAMESPACE: &str = "open-cluster-management-agent";

/// What OCM grants its work agent besides `admin`, as far as the add-on needs it.
const WORK_AGENT_ROLE: &str = "
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: work-agent}
rules:
  - {apiGroups: [''], resources: [namespaces], verbs: [create, update, patch, delete]}
  - {apiGroups: [rbac.authorization.k8s.io], resources: ['*'], verbs: ['*']}
  - {apiGroups: [work.open-cluster-management.io], resources: ['*'], verbs: ['*']}
  - {apiGroups: [authorization.k8s.io], resources: [subjectaccessreviews], verbs: [create]}
";

pub fn folder() -> Option<PathBuf> {
    env::var_os("OCM_BIN_DIR").filter(|path| !path.is_empty()).map(PathBuf::from)
}

fn spawn(fleet: &Fleet, program: &Path, command: &str, access: &Path, flags: &[String]) -> Result<Process> {
    ensure!(program.is_file(), "{} is missing: correct OCM_BIN_DIR", program.display());
    let common = [
        command.into(),
        format!("--kubeconfig={}", access.display()),
        format!("--listen={}", fleet.free_address()?),
        "--namespace=default".into(),
        "--disable-leader-election".into(),
    ];
    let name = format!("ocm-{}", program.file_name().unwrap_or_default().display());
    let process = fleet.process(&name, program, [&common[..], flags].concat());
    // It writes a serving certificate there.
    process.set_env("TMPDIR", &fleet.path("").to_string_lossy());
    process.start()?;
    Ok(process)
}

pub fn hub_controllers(fleet: &Fleet, folder: &Path) -> Result<Vec<Process>> {
    let start = |(program, command)| spawn(fleet, &folder.join(program), command, &fleet.hub_api.kubeconfig, &[]);
    [("registration", "controller"), ("placement", "controller"), ("addon", "manager")].into_iter().map(start).collect()
}

pub async fn work_agent(fleet: &Fleet, cluster: &Cluster, folder: &Path) -> Result<Vec<Process>> {
    let api = &cluster.api;
    install_crds(api, |kind| kind == "AppliedManifestWork").await?;
    api.create_namespace(AGENT_NAMESPACE).await?;
    api.apply_yaml(WORK_AGENT_ROLE).await?;
    for role in ["admin", "work-agent"] {
        api.bind(None, role, "User", &format!("system:serviceaccount:{AGENT_NAMESPACE}:work")).await?;
    }
    let user = json!({"token": api.service_account_token(AGENT_NAMESPACE, "work", &[]).await?});
    let access = fleet.file("ocm-work.kubeconfig", kubeconfig(&api.name, api.address, &api.ca_file, user))?;
    let flags = [
        format!("--spoke-cluster-name={}", cluster.name),
        "--agent-id=test".into(),
        "--workload-source-driver=kube".into(),
        format!("--workload-source-config={}", fleet.hub_api.kubeconfig.display()),
        "--status-sync-interval=1s".into(),
    ];
    // The work agent waits until what it has deleted is gone.
    let cleanup = [
        format!("--kubeconfig={}", api.kubeconfig.display()),
        "--controllers=namespace,garbagecollector".into(),
        "--leader-elect=false".into(),
        "--secure-port=0".into(),
    ];
    Ok(vec![
        spawn(fleet, &folder.join("work"), "agent", &access, &flags)?,
        fleet.spawn("controller-manager", &tools::pinned("kube-controller-manager")?, cleanup)?,
    ])
}
