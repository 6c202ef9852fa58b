//! `spokegate status`, and shell integration.

use std::{net::TcpListener, os::unix::fs::symlink};

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use spokegate_tests::{SPOKES, Tool, eventually, kubeconfig, tools};

use crate::{FLEET, cli_as_alice, create_spoke};

#[tokio::test]
async fn it_shows_each_cluster_as_a_table_or_as_json() -> Result<()> {
    let fleet = FLEET.get().await?;
    let version = fleet.cluster("cluster1").api.get("/version").await?["gitVersion"].clone();
    let version = version.as_str().context("no version")?;
    fleet.hub_api.patch(format!("{SPOKES}/cluster1"), json!({"metadata": {"labels": {"site": "berlin"}}})).await?;
    let table = eventually("cluster1 is ready", || async {
        let table = fleet.spokegate().run(["status"]).await?;
        let row = table.lines().find(|line| line.starts_with("cluster1 ")).unwrap_or_default();
        ensure!(
            ["Ready", "builtin", env!("CARGO_PKG_VERSION"), "d left", version, "site=berlin"]
                .iter()
                .all(|cell| row.contains(cell)),
            "{table}"
        );
        Ok(table)
    })
    .await?;
    assert!(table.starts_with("CLUSTER ") && !table.contains('\x1b'), "{table}");

    let json: Value = serde_json::from_str(&fleet.spokegate().run(["-o", "json", "status"]).await?)?;
    let mut clusters = json["clusters"].as_array().into_iter().flatten();
    assert!(
        clusters.any(|cluster| cluster["name"] == "cluster1"
            && cluster["ready"] == true
            && cluster["kubernetesVersion"] == version
            && cluster["labels"]["site"] == "berlin"),
        "{json}"
    );
    assert_eq!(json["hub"]["serving"], true);
    assert!(cli_as_alice(fleet)?.fails(["status"]).await?.contains("cannot list Spokes"));
    Ok(())
}

#[tokio::test]
async fn watch_prints_each_change() -> Result<()> {
    let fleet = FLEET.get().await?;
    let mut watch = fleet.spokegate().spawn(["status", "--watch", "-o", "json", "-l", "watched"])?;
    let mut until = async |state: Value| {
        while serde_json::from_str::<Value>(&watch.next_line().await?)?["clusters"][0]["state"] != state {}
        anyhow::Ok(())
    };
    until(Value::Null).await?;
    create_spoke(fleet, "watched", json!({"watched": "yes"})).await?;
    until(json!("AwaitingAgent")).await?;
    fleet.hub_api.patch(format!("{SPOKES}/watched"), json!({"spec": {"suspended": true}})).await?;
    until(json!("Suspended")).await?;
    fleet.hub_api.delete(format!("{SPOKES}/watched")).await?;
    until(Value::Null).await
}

#[tokio::test]
async fn colour_needs_a_terminal_and_respects_no_color() -> Result<()> {
    let fleet = FLEET.get().await?;
    let on_terminal = Tool::new(tools::pinned("python")?)
        .args(["-c", "import pty, sys; pty.spawn(sys.argv[1:])"])
        .args([tools::spokegate()?])
        .env("KUBECONFIG", &fleet.hub_api.kubeconfig);
    let is_coloured = |text: String| text.contains("cluster1") && text.contains("\x1b[0m");
    assert!(is_coloured(on_terminal.run(["status"]).await?));
    let plain = on_terminal.env("NO_COLOR", "1").run(["status"]).await?;
    assert!(plain.contains("cluster1") && !is_coloured(plain));
    Ok(())
}

#[tokio::test]
async fn a_long_wait_prints_its_reason() -> Result<()> {
    let fleet = FLEET.get().await?;
    let silent_hub = TcpListener::bind("127.0.0.1:0")?;
    let config = kubeconfig("hub", silent_hub.local_addr()?, &fleet.hub_api.ca_file, json!({"token": "unused"}));
    let shell = Tool::new("/bin/sh").env("SPOKEGATE", tools::spokegate()?);
    let shell = shell.env("KUBECONFIG", fleet.file("silent.kubeconfig", config)?);
    let mut status = shell.spawn(["-c", r#"exec "$SPOKEGATE" status 2>&1 >/dev/null"#])?;
    assert_eq!(status.next_line().await?, "Asking the hub...");
    Ok(())
}

#[tokio::test]
async fn it_runs_as_a_kubectl_plugin() -> Result<()> {
    let fleet = FLEET.get().await?;
    let plugins = fleet.path("plugins");
    std::fs::create_dir(&plugins)?;
    symlink(tools::spokegate()?, plugins.join("kubectl-spokegate"))?;
    assert!(fleet.hub_api.kubectl().env("PATH", plugins).run(["spokegate", "status"]).await?.contains("cluster1"));
    Ok(())
}

#[tokio::test]
async fn bash_completes_commands_and_flags() -> Result<()> {
    let script = Tool::new(tools::spokegate()?).run(["completions", "bash"]).await?;
    for (line, completion) in [("doc", "doctor\n"), ("kubeconfig --arg", "--argocd\n")] {
        let complete = format!(
            "{script}\nCOMP_WORDS=(spokegate {line}); COMP_CWORD=$((${{#COMP_WORDS[@]}} - 1))\n\
             _spokegate spokegate \"${{COMP_WORDS[COMP_CWORD]}}\" ''; echo \"${{COMPREPLY[@]}}\""
        );
        assert_eq!(Tool::new("bash").stdin(complete).run(["-s"]).await?, completion);
    }
    Ok(())
}
