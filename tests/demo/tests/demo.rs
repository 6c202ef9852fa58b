//! The demo, from `up` to `down`, with the commands of the README and the guides as they are written.

mod guides;

use std::{fs, path::Path};

use anyhow::{Context, Result, ensure};
use spokegate_tests::*;

/// The README's shell blocks that use the demo.
fn readme_commands() -> Result<Vec<String>> {
    let readme = fs::read_to_string(tools::root().join("README.md"))?;
    let blocks = readme.split("```sh\n").skip(1).filter_map(|rest| rest.split("```").next());
    Ok(blocks.filter(|block| block.contains(".run/demo.env")).map(String::from).collect())
}

/// The processes whose command line names `dir`, and those command lines.
fn processes_in(dir: &str) -> Result<Vec<(String, String)>> {
    let describe = |entry: fs::DirEntry| {
        let command = fs::read_to_string(entry.path().join("cmdline")).ok().filter(|command| command.contains(dir))?;
        Some((entry.file_name().into_string().ok()?, command))
    };
    Ok(fs::read_dir("/proc")?.flatten().filter_map(describe).collect())
}

#[tokio::test]
async fn demo_runs_readme_commands_is_idempotent_and_cleans_up() -> Result<()> {
    let sandbox = Sandbox::new(None)?;
    // A space and a quote, as the path of a checkout may have.
    let checkout = sandbox.path("my checkout's folder");
    let demo = Tool::new(env!("CARGO_BIN_EXE_spokegate-demo"))
        .env("SPOKEGATE_RUN_DIR", checkout.join(".run"))
        .env("SPOKEGATE_TOOLS", tools::tools_dir())
        .env("ENVOY_BIN", tools::envoy()?);
    let shell = Tool::new("/bin/sh")
        .env("CHECKOUT", &checkout)
        .env("BROWSER", "spokegate-demo sign-in alice")
        .args(["-e", "-c"]);
    let sourced = |script: &str| shell.run([format!("cd \"$CHECKOUT\"\n. .run/demo.env\n{script}")]);

    let shown = demo.run(["up"]).await?;
    for expected in [
        "[dev ops system:authenticated]",
        "(Forbidden)",
        r#""status":"success""#,
        "Signed in as alice@example.com. Added 2 clusters",
        "cluster2 (forbidden)",
        "is approved: alice has demo-oncall on cluster2",
        "was revoked by alice",
        "Its page is \"Spokegate demo\"",
    ] {
        assert!(shown.contains(expected), "{shown}");
    }
    let readme = readme_commands()?.concat();
    assert!(sourced(&readme).await?.contains("alice"), "{readme}");
    // `open` runs until it is interrupted, and the tour has shown it.
    let next_steps = shown.split("Try:").nth(1).context("no advice")?.lines().filter(|line| !line.contains(" open "));
    let next_steps: Vec<&str> = next_steps.filter(|line| line.starts_with("  ") && !line.starts_with("  . ")).collect();
    assert!(sourced(&next_steps.join("\n")).await?.contains("2 of 2 ready"), "{next_steps:?}");
    let direct = r#"helm version
        kubectl --kubeconfig "$HUB_KUBECONFIG" -n "$SPOKEGATE_NAMESPACE" get configmap cluster-proxy-exposed-services
        kubectl --kubeconfig "$CLUSTER1_KUBECONFIG" -n demo get service prometheus
        kubectl --kubeconfig "$CLUSTER2_KUBECONFIG" get namespace demo"#;
    sourced(direct).await?;

    let variables = fs::read_to_string(checkout.join(".run/demo.env"))?;
    assert!(demo.run(["up"]).await?.starts_with("The demo is running already."));
    assert_eq!(fs::read_to_string(checkout.join(".run/demo.env"))?, variables);

    let fleet_dir = sourced(r#"dirname "$GATEWAY_CA""#).await?.trim().to_owned();
    let processes = processes_in(&fleet_dir)?;
    let (agent, _) =
        processes.iter().find(|(_, command)| command.contains("cluster1-agent.yaml")).context("no agent")?;
    sourced(&format!("kill -s KILL {agent}")).await?;
    eventually("the agent is back", || sourced(&readme)).await?;

    for name in guides::ON_THE_DEMO {
        guides::follow(&shell, name).await?;
    }
    let (agent, _) =
        processes.iter().find(|(_, command)| command.contains("cluster2-agent.yaml")).context("no agent")?;
    sourced(&format!("kill -s STOP {agent}")).await?;
    guides::follow(&shell, "cluster-offline").await?;
    sourced(&format!("kill -s CONT {agent}")).await?;

    assert_eq!(demo.run(["down"]).await?, "The demo has stopped.\n");
    assert_eq!(processes_in(&fleet_dir)?, []);
    ensure!(!Path::new(&fleet_dir).exists() && !checkout.join(".run/demo.env").exists(), "files are left");
    assert_eq!(demo.run(["down"]).await?, "No demo is running.\n");
    Ok(())
}
