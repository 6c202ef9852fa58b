//! The six commands that the demo shows. They run in `sh` with `demo.env`, just as the user would run them.

use std::path::Path;

use anyhow::{Result, ensure};
use spokegate_tests::{Tool, eventually, tools};

use crate::environment::env_file;

const LOGIN: &str = r#"spokegate login "$GATEWAY_URL" --certificate-authority "$GATEWAY_CA""#;
const ONE_CLUSTER: &str = "kubectl --context cluster1 auth whoami";
const FLEET_QUERY: &str = "kubectl --context fleet -n demo get services";
const REQUEST: &str =
    "spokegate --context fleet access request demo-oncall --cluster cluster2 --for 1h --reason INC-42";
const LOCK: &str = "spokegate --context hub lock mallory@example.com --message 'stolen laptop'";
const AUDIT: &str = "spokegate --context hub audit --user alice@example.com --resource services --since 1h";

/// Each command with a caption, and with what it printed. It leaves no request and no Lock.
pub async fn calls() -> Result<String> {
    // The user's own kubeconfig and tokens stay as they are.
    let home = tempfile::tempdir()?;
    let shell = Tool::new("/bin/sh")
        .args(["-e", "-c", r#"exec 2>&1; . "$0"; cd; eval "$1""#])
        .args([env_file()])
        .env("HOME", home.path())
        .env("BROWSER", "spokegate-demo sign-in alice");
    let run = async |command: &str| {
        let output = shell.output([command]).await?;
        ensure!(output.code == 0, "`{command}` ended with {}: {}", output.code, output.stdout);
        Ok(output.stdout)
    };
    run(r#"mkdir .kube; cp "$DEMO_KUBECONFIG" .kube/config"#).await?;

    let (login, one_cluster, fleet_query) = (run(LOGIN).await?, run(ONE_CLUSTER).await?, run(FLEET_QUERY).await?);
    let request = run(REQUEST).await?;
    let name = request.split(' ').next().unwrap_or_default();
    run(&format!("kubectl --context hub delete accessrequest {name}")).await?;
    let lock = run(LOCK).await?;
    run("spokegate --context hub unlock mallory@example.com").await?;
    let audit = eventually("the audit store has Alice's query", || async {
        let table = run(AUDIT).await?;
        ensure!(table.contains("cluster1") && table.contains("cluster2"), "{table}");
        Ok(table)
    })
    .await?;

    let steps = [
        ("Alice signs in, and gets a context for each cluster. A script stands in for her browser.", LOGIN, login),
        ("She arrives at a cluster as herself, so its own RBAC decides what she may do.", ONE_CLUSTER, one_cluster),
        ("One query asks every cluster. cluster2 gives her nothing.", FLEET_QUERY, fleet_query),
        ("She asks for an hour there, which a lead must approve.", REQUEST, request),
        ("An admin cuts someone off from the whole fleet.", LOCK, lock),
        ("The audit trail has her query, with each cluster's answer.", AUDIT, audit),
    ];
    let shown = steps.map(|(caption, command, output)| format!("\n# {caption}\n$ {command}\n{}\n", output.trim_end()));
    Ok(shown.concat().replace(&*home.path().to_string_lossy(), "~"))
}

pub fn next_steps() -> String {
    format!(
        r#"
The fleet keeps running. To run those commands yourself, first:

  . {env}
  export KUBECONFIG="$DEMO_KUBECONFIG"

Sign in as alice or bob, with any password. Your browser will warn of the provider's certificate, which is
from the demo's own CA. With no browser, run: export BROWSER='spokegate-demo sign-in alice'

More to try:

  spokegate --context hub status
  spokegate --context hub doctor cluster1
  spokegate --context alice open cluster1 demo/http:prometheus:web

Logs are in {logs}. `make down` stops the demo."#,
        env = relative(&env_file()),
        logs = relative(&tools::run_dir().join("logs/demo")),
    )
}

/// As seen from the checkout.
fn relative(path: &Path) -> String {
    path.strip_prefix(tools::root()).unwrap_or(path).display().to_string()
}
