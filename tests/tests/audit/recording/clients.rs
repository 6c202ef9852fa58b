//! What kubectl, the Python client and a web console see, and what is kept of their sessions.

use std::fs;

use anyhow::Result;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use spokegate_tests::{kubelet::*, *};

use super::fixture::*;
use crate::person::Person;

fn kubectl(fleet: &Fleet, websocket: bool) -> Tool {
    let kubectl = fleet.kubectl("cluster1", fleet.alice()).args(["--namespace=demo"]);
    kubectl.env("KUBECTL_REMOTE_COMMAND_WEBSOCKETS", websocket.to_string())
}

#[tokio::test]
async fn kubectl_sees_only_one_more_line_and_recording_and_record_name_each_other() -> Result<()> {
    let Fixture { fleet, .. } = with_pod("kubectl").await?;
    for (websocket, verb) in [(true, "get"), (false, "create")] {
        let output = kubectl(fleet, websocket).output(["exec", "kubectl", "--", "fail", "größe\n"]).await?;
        assert_eq!((output.code, &*output.stdout), (7, "größe\n"), "{output:?}");
        let id = id_in(output.stderr.trim_end_matches("aside\ncommand terminated with exit code 7\n"))?;
        let stored = Stored::finished(fleet, id).await?;
        // The API server copies the two channels apart.
        assert!(["größe\naside\n", "aside\ngröße\n"].contains(&&*stored.events("o")), "{}", stored.cast);
        let about = ["cluster", "user", "namespace", "pod", "container", "subresource"].map(|key| &stored.start[key]);
        assert_eq!(about, ["cluster1", "alice", "demo", "kubectl", "main", "exec"]);
        assert_eq!((&stored.start["command"], &stored.end["exitCode"]), (&json!(["fail", "größe\n"]), &json!(7)));
        assert_eq!(stored.end.get("missed"), None);
        for stage in ["start", "end"] {
            let record = records(fleet, stage, 1, |record| record["id"] == stored.start["recordID"]).await?.remove(0);
            assert_eq!([&record["recording"], &record["verb"], &record["source"]], [id, verb, "127.0.0.1"]);
        }

        let output = kubectl(fleet, websocket).stdin("typed\n").output(["attach", "-qi", "kubectl"]).await?;
        assert_eq!((output.code, &*output.stdout), (0, "typed\n"), "{output:?}");
        let stored = Stored::finished(fleet, id_in(&output.stderr)?).await?;
        assert_eq!([stored.events("o"), stored.events("i")], ["typed\n", ""]);
        assert_eq!((&stored.start["subresource"], &stored.end["bytesIn"]), (&json!("attach"), &json!(6)));
    }
    records(fleet, "end", 4, |record| record["name"] == "kubectl" && record["status"] == 101).await.map(drop)
}

#[tokio::test]
async fn an_auditor_lists_and_plays_a_session_of_kubectl_and_finds_its_record() -> Result<()> {
    let Fixture { fleet, .. } = with_pod("audited").await?;
    let auditor = Person::new(fleet, "session-auditor").await?;
    auditor.bind(fleet, "spokegate-auditor", ["get", "recordings", ""]).await?;
    let output = kubectl(fleet, true).stdin("größe\n").output(["exec", "-i", "audited", "--", "cat"]).await?;
    let id = id_in(&output.stderr)?;
    let stored = Stored::finished(fleet, id).await?;
    records(fleet, "end", 1, |record| record["recording"] == id).await?;

    let table = auditor.cli.run(["sessions", "list", "--pod", "audited"]).await?;
    let row: Vec<_> = table.lines().skip(1).flat_map(str::split_whitespace).collect();
    assert_eq!([0, 2, 3, 4, 6, 7].map(|at| row[at]), [id, "alice", "cluster1", "demo/audited", "Complete", "cat"]);
    assert_eq!(auditor.cli.run(["sessions", "cat", id]).await?, stored.cast);
    assert_eq!(auditor.cli.run(["sessions", "cat", "--text", id]).await?, "größe\n");
    assert_eq!(auditor.cli.run(["sessions", "play", id]).await?.trim_end(), "größe");
    let found = auditor.json(&["audit", "--id", id]).await?;
    assert!(!found.is_empty() && found.iter().all(|record| record["id"] == stored.start["recordID"]), "{found:?}");
    Ok(())
}

#[tokio::test]
async fn of_kubectl_cp_only_the_command_the_size_and_a_digest_are_kept() -> Result<()> {
    let Fixture { fleet, kubelet, .. } = with_pod("copy").await?;
    let content = "confidential\n".repeat(20_000);
    let sent = fleet.file("copy/sent", &content)?.display().to_string();
    for websocket in [true, false] {
        let returned = fleet.path(&format!("copy/returned-{websocket}")).display().to_string();
        for arguments in [["cp", &sent, "copy:file"], ["cp", "copy:file", &returned]] {
            let output = kubectl(fleet, websocket).output(arguments).await?;
            assert_eq!(output.code, 0, "{output:?}");
            // During a download, kubectl prints the pod's standard error on its own standard output.
            let stored = Stored::finished(fleet, id_in(&(output.stdout + &output.stderr))?).await?;
            let archive = kubelet.archive.lock().unwrap().clone();
            let expected = json!({"bytes": archive.len(), "sha256": hex::encode(Sha256::digest(&archive))});
            assert_eq!((&stored.end["archive"], &stored.start["command"][0]), (&expected, &json!("tar")));
            assert_eq!(stored.cast.lines().count(), 1);
        }
        assert!(fs::read_to_string(returned)? == content);
    }
    // The same bytes, from another command.
    let output = kubectl(fleet, true).output(["exec", "copy", "--", "tar", "cf", "-", "file", "--verbose"]).await?;
    let stored = Stored::finished(fleet, id_in(&output.stderr)?).await?;
    assert!(stored.events("o").contains(&content) && stored.end.get("archive").is_none());
    Ok(())
}

#[tokio::test]
async fn the_python_client_is_recorded() -> Result<()> {
    let Fixture { fleet, .. } = with_pod("python").await?;
    let (server, authority) = (format!("{}/cluster1", fleet.url()), fleet.ca_file().display().to_string());
    let python = Tool::new(tools::client_file("bin/python")?).args(["-c", include_str!("client.py")]);
    let output = python.args([&server, &authority, fleet.alice()]).output([""; 0]).await?;
    assert_eq!((output.code, &*output.stdout), (0, "from Python\n"), "{output:?}");
    assert_eq!(Stored::finished(fleet, id_in(&output.stderr)?).await?.events("o"), "from Python\n");
    Ok(())
}

#[tokio::test]
async fn a_terminal_is_uploaded_while_it_is_open_and_asciinema_plays_it() -> Result<()> {
    let Fixture { fleet, alice, .. } = with_pod("terminal").await?;
    let url = format!("/cluster1{PODS}/terminal/exec?command=cat&stdin=1&stdout=1&tty=1");
    let terminal = async |subprotocol| {
        let (mut session, id) = recorded(alice.get(&url), subprotocol).await?;
        session.send(RESIZE, br#"{"Width":132,"Height":43}"#).await?;
        for bytes in [&b"\x1b[1m\xe2\x82"[..], b"\xac \xff\r\n"] {
            session.echoes(bytes).await?;
        }
        let text = "?\x1b[1m€ \u{fffd}\r\n";
        let uploaded = || async {
            let stored = Stored::read(fleet, &id)?;
            anyhow::ensure!(stored.events("o") == text && stored.end.is_null(), "{}", stored.cast);
            Ok(())
        };
        eventually("the open session is in the store", uploaded).await?;
        session.send(STDIN, &[4]).await?;
        session.rest().await?;

        let stored = Stored::finished(fleet, &id).await?;
        assert_eq!(stored.events("r"), "132x43");
        assert_eq!(serde_json::from_str::<Value>(stored.cast.lines().next().unwrap_or_default())?["version"], 2);
        let file = fleet.file(&format!("{id}.cast"), &stored.cast)?.display().to_string();
        // It needs a terminal, which `script` gives it.
        let play = format!("{} play --speed 100 {file}", tools::client_file("bin/asciinema")?.display());
        // Two that start at once collide on a folder in their home.
        let script = Tool::new("script").env("HOME", fleet.path(&format!("home-{id}"))).env("LC_ALL", "C.UTF-8");
        let played = script.run(["-qec", &play, "/dev/null"]).await?;
        assert!(played.contains(text.trim_end()), "{played:?}");
        anyhow::Ok(())
    };
    let subprotocols = ["channel.k8s.io", "base64.channel.k8s.io", V4, "v4.base64.channel.k8s.io", "v5.channel.k8s.io"];
    futures::future::try_join_all(subprotocols.map(terminal)).await.map(drop)
}
