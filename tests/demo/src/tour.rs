//! The calls that the demo shows. They run in `sh` with `demo.env`, just as the user would run them.

use std::path::Path;

use anyhow::{Result, ensure};
use spokegate_tests::{Tool, tools};

use crate::environment::{PROMETHEUS, env_file};

const ALICE: &str = r#"alice() { cluster=$1; shift; kubectl --server "$GATEWAY_URL/$cluster" \
    --certificate-authority "$GATEWAY_CA" --token "$ALICE_TOKEN" "$@"; }"#;

/// Each command with what it printed.
pub async fn calls() -> Result<String> {
    let query = format!("alice cluster1 get --raw '{PROMETHEUS}/api/v1/query?query=count(up)'");
    let tour = [
        ("The hub knows two clusters, which dialled it.", r#"kubectl --kubeconfig "$HUB_KUBECONFIG" get spokes"#, 0),
        ("Alice has only a hub token, and arrives as herself.", "alice cluster1 auth whoami", 0),
        ("Each cluster's own RBAC decides what she may do.", "alice cluster1 -n demo get services", 0),
        ("cluster2 gives her nothing.", "alice cluster2 -n demo get services", 1),
        ("An exposed Service: the Prometheus in cluster1.", &query, 0),
    ];
    let mut shown = format!("\n$ . {}\n$ {ALICE}\n", relative(&env_file()));
    for (caption, command, expected_code) in tour {
        let shell = Tool::new("/bin/sh").args(["-c"]).env("DEMO_ENV", env_file());
        let output = shell.output([format!(". \"$DEMO_ENV\"\n{ALICE}\n{command} 2>&1")]).await?;
        ensure!(output.code == expected_code, "`{command}` ended with {}: {}", output.code, output.stdout);
        shown += &format!("\n# {caption}\n$ {command}\n{}\n", output.stdout.trim_end());
    }
    Ok(shown)
}

pub fn next_steps() -> String {
    format!(
        r#"
The fleet keeps running. Try:

  . {env}
  kubectl --server "$GATEWAY_URL/cluster1" --certificate-authority "$GATEWAY_CA" --token "$ALICE_TOKEN" auth whoami
  spokegate --kubeconfig "$HUB_KUBECONFIG" status
  spokegate --kubeconfig "$HUB_KUBECONFIG" doctor cluster1

Logs are in {logs}. `make down` stops it."#,
        env = relative(&env_file()),
        logs = relative(&tools::run_dir().join("logs/demo")),
    )
}

/// As seen from the checkout.
fn relative(path: &Path) -> String {
    path.strip_prefix(tools::root()).unwrap_or(path).display().to_string()
}
