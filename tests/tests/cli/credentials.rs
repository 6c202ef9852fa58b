//! Credentials that the CLI writes to kubeconfigs.

use std::{
    fs,
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};
use serde_json::json;
use spokegate_tests::{Tool, tools};

use crate::{FLEET, cli_as, cli_as_alice, doctor::shifted_clock, hub_kubeconfig, kubeconfig::whoami};

fn mode(file: &Path) -> Result<u32> {
    Ok(file.metadata()?.permissions().mode() & 0o777)
}

#[tokio::test]
async fn a_merge_never_changes_another_contexts_user() -> Result<()> {
    let fleet = FLEET.get().await?;
    let file = fleet.path("two-users.kubeconfig");
    let merge = ["kubeconfig", "cluster1", &format!("--merge={}", file.display())];
    // Both hub kubeconfigs have the same name for their user.
    let (alice, admin) = (cli_as_alice(fleet)?, cli_as(fleet, json!({"token": fleet.hub_api.token("admin")}))?);
    for (cli, prefix) in [(&alice, "alice-"), (&admin, "admin-"), (&alice, "alice-"), (&admin, "again-")] {
        cli.clone().args(merge).run(["--prefix", prefix]).await?;
        assert_eq!(whoami(&file, "alice-cluster1").await?, "alice");
    }
    assert_eq!([whoami(&file, "admin-cluster1").await?, whoami(&file, "again-cluster1").await?], ["admin", "admin"]);
    Ok(())
}

#[tokio::test]
async fn a_merged_credential_is_not_hidden_by_an_earlier_file() -> Result<()> {
    let fleet = FLEET.get().await?;
    let hub = hub_kubeconfig(fleet, json!({"token": fleet.alice()}))?;
    let user = json!({"name": format!("hub@{}", fleet.users_address), "user": {"token": fleet.hub_api.token("admin")}});
    let [first, second] = ["first", "second"].map(|name| hub.with_file_name(name));
    for file in [&first, &second] {
        fs::write(file, json!({"kind": "Config", "users": [user]}).to_string())?;
    }
    let all = std::env::join_paths([&first, &second, &hub])?;
    let merge = format!("--merge={}", second.display());
    fleet.spokegate().env("KUBECONFIG", &all).run(["kubeconfig", "cluster1", &merge]).await?;
    assert!(fs::read_to_string(second)?.contains("#2"), "the names did not collide");
    assert_eq!(whoami(Path::new(&all), "cluster1").await?, "alice");
    Ok(())
}

#[tokio::test]
async fn a_file_that_gets_a_credential_is_private() -> Result<()> {
    let fleet = FLEET.get().await?;
    let shell = Tool::new("/bin/sh").env("SPOKEGATE", tools::spokegate()?).env("KUBECONFIG", &fleet.hub_api.kubeconfig);
    let written_by = async |command: &str| -> Result<PathBuf> {
        let file = fleet.path(&format!("written-{}", rand::random::<u64>()));
        let script = format!(r#"umask 022; : > "$0"; "$SPOKEGATE" {command}"$0""#);
        shell.run(["-ec", &script, &file.to_string_lossy()]).await?;
        assert_ne!(file.metadata()?.len(), 0, "{command}");
        Ok(file)
    };
    for command in [
        "kubeconfig cluster1 > ",
        "kubeconfig cluster1 -o json >> ",
        "kubeconfig cluster1 --argocd > ",
        "kubeconfig cluster1 --merge=",
        "join private > ",
        "join private -o json > ",
    ] {
        assert_eq!(mode(&written_by(command).await?)?, 0o600, "{command}");
    }
    assert_eq!(mode(&written_by("status > ").await?)?, 0o644);
    Ok(())
}

#[tokio::test]
async fn a_short_lived_token_gets_a_warning_and_an_expired_one_is_refused() -> Result<()> {
    let fleet = FLEET.get().await?;
    let lasting = fleet.hub_api.service_account_token("default", "brief", &[]).await?;
    let output = cli_as(fleet, json!({"token": lasting}))?.output(["kubeconfig", "cluster1"]).await?;
    assert!(output.code == 0 && !output.stderr.contains("expire"), "{}", output.stderr);

    let request = json!({"spec": {"expirationSeconds": 3600}});
    let granted = fleet.hub_api.create("/api/v1/namespaces/default/serviceaccounts/brief/token", request).await?;
    let end = granted["status"]["expirationTimestamp"].as_str().context("no expiry")?;
    let cli = cli_as(fleet, json!({"token": granted["status"]["token"]}))?.args(["kubeconfig", "cluster1"]);
    let output = cli.output([""; 0]).await?;
    assert!(output.code == 0 && output.stderr.contains(&format!("at {end}, and so does")), "{}", output.stderr);

    let later = shifted_clock("+2h")?.into_iter().fold(cli, |cli, (name, value)| cli.env(name, value));
    let file = fleet.path("expired.kubeconfig");
    for flag in ["--by-host", "--argocd", &format!("--merge={}", file.display())] {
        let output = later.output([flag]).await?;
        assert!(output.code == 1 && output.stdout.is_empty(), "{flag}");
        assert!(output.stderr.contains(&format!("expired at {end}")), "{}", output.stderr);
    }
    assert!(!fs::exists(file)?);
    Ok(())
}
