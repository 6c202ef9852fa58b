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

/// Follows the URL of `spokegate open` as a browser does.
async fn page_title(url: &str) -> Result<String> {
    let (host, entry) = url.trim_start_matches("http://").split_once('/').context("no URL")?;
    let client = Client::plain(([127, 0, 0, 1], host.rsplit(':').next().unwrap_or_default().parse()?).into());
    let entered = client.get(format!("/{entry}")).header("host", host).send().await?;
    let cookie = entered.header("set-cookie").and_then(|cookie| cookie.split(';').next()).context("no cookie")?;
    let get = |path: &str| client.get(path).header("host", host).header("cookie", cookie).send();
    let root = get("/").await?;
    let path = root.header("location").and_then(|location| location.split_once(host)).context("no redirect")?.1;
    let page = get(path).await?.success()?.text();
    Ok(page.split_once("<title>").and_then(|(_, rest)| rest.split_once("</title>")).context("no title")?.0.into())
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
        "Signed in as alice@example.com. Added 2 clusters",
        "[dev ops system:authenticated]",
        "cluster2 (forbidden)",
        "demo-oncall-",
        "mallory@example.com",
        "403",
    ] {
        assert!(shown.contains(expected), "{shown}");
    }
    assert_eq!(shown.lines().filter(|line| line.starts_with("$ ")).count(), 6, "{shown}");
    assert_eq!(sourced(r#"kubectl --kubeconfig "$HUB_KUBECONFIG" get locks,accessrequests -o name"#).await?, "");
    let open = r#"exec spokegate --kubeconfig "$ALICE_KUBECONFIG" open cluster1 demo/http:prometheus:web --no-browser"#;
    let mut open = shell.spawn([format!(". \"$CHECKOUT/.run/demo.env\"\n{open}")])?;
    assert_eq!(page_title(&open.next_line().await?).await?, "Spokegate demo");
    drop(open);
    let readme = readme_commands()?.concat();
    assert!(sourced(&readme).await?.contains("alice"), "{readme}");
    // `open` runs until it is interrupted.
    let next_steps =
        shown.split("yourself, first:").nth(1).context("no advice")?.lines().filter(|line| !line.contains(" open "));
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
