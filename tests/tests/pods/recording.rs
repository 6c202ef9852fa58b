//! Recorded sessions on a real kubelet.

use std::fs;

use anyhow::{Context, Result, ensure};
use serde_json::Value;
use spokegate_tests::{eventually, tools};

use crate::{
    lab::{Lab, images::BUSYBOX},
    traffic::{Interactive, Operator, start_pod},
};

const STORE: &str = "/var/lib/spokegate/audit";

/// The end object of the last recording that `stderr` announces, and the text of its output and its resizes.
async fn recording(lab: &Lab, stderr: &str) -> Result<(Value, String, String)> {
    let id = stderr.rsplit_once("recorded as ").and_then(|(_, rest)| rest.split_whitespace().next());
    let (id, day) = (id.with_context(|| format!("no notice: {stderr:?}"))?, format!("{STORE}/recordings/v1/*"));
    let cat = "kubectl -n spokegate exec deployment/spokegate-hub -c fleet-api -- sh -c";
    let script = format!("{cat} 'cat {day}/index/{id}.end.json'; {cat} 'cat {day}/parts/{id}/*' > parts.zst");
    let read = || async {
        let end: Value = serde_json::from_str(&lab.run(&script).await?)?;
        let cast = String::from_utf8(zstd::decode_all(fs::File::open(lab.sandbox.path("work/parts.zst"))?)?)?;
        let events =
            cast.lines().skip(1).map(serde_json::from_str).collect::<Result<Vec<(f64, String, String)>, _>>()?;
        let text = |code| events.iter().filter(|event| event.1 == code).map(|event| &*event.2).collect();
        Ok((end, text("o"), text("r")))
    };
    eventually("the recording is in the store", read).await
}

pub async fn kubectl_and_the_python_client_are_recorded(lab: &Lab) -> Result<()> {
    lab.run(&format!(
        "helm upgrade spokegate-hub charts/spokegate-hub -n spokegate --reset-then-reuse-values --wait \
           --set replicas=1,recording.mode=required,audit.store=file://{STORE},audit.spool.persistent=false \
           --set audit.spool.uploadInterval=200ms --set-json 'audit.folder.volume={{\"emptyDir\": {{}}}}'"
    ))
    .await?;
    let operator = Operator::new(lab).await?;
    let is_required = || async {
        let pods = lab.run("kubectl -n spokegate get pods -l app.kubernetes.io/name=spokegate-hub -o name").await?;
        ensure!(pods.lines().count() == 1, "{pods}");
        let refusal = operator.client.get("/cluster1/api/v1/nodes/cluster1/proxy/healthz").send().await?;
        ensure!(refusal.status_message(403)?.contains("requires recording"));
        operator.client.get("/cluster1/version").send().await?.ok()
    };
    eventually("only the new hub serves", is_required).await?;
    start_pod(lab, &operator, "recorded").await?;
    for websocket in [true, false] {
        let sign_in = format!("{} KUBECTL_REMOTE_COMMAND_WEBSOCKETS={websocket}", operator.sign_in);
        with_kubectl(lab, &sign_in).await.with_context(|| format!("with WebSocket: {websocket}"))?;
    }

    let python = tools::client_file("bin/python")?;
    let script = format!("{}; exec {} -c \"$0\"", operator.sign_in, python.display());
    let output = lab.tool("bash").output(["-c", &script, include_str!("recording.py")]).await?;
    ensure!(output.code == 0 && output.stdout == "got Python\n", "{output:?}");
    ensure!(recording(lab, &output.stderr).await?.1 == "got Python\n");
    Ok(())
}

async fn with_kubectl(lab: &Lab, sign_in: &str) -> Result<()> {
    let run = async |script: &str| lab.tool("bash").output(["-ec", &format!("{sign_in}; {script}")]).await;

    let exec = run("echo typed | kubectl exec -i recorded -c main -- sh -c 'cat; exit 7'").await?;
    let (end, output, _) = recording(lab, &exec.stderr).await?;
    ensure!(exec.code == 7 && exec.stdout == "typed\n", "{exec:?}");
    ensure!(output == "typed\n" && end["exitCode"] == 7, "{end}: {output}");

    let shell =
        "stty cols 100 rows 30; kubectl exec -it recorded -c main -- sh -c 'tty; read line; echo length ${#line}'";
    let script = format!("{sign_in}; exec script -qec \"$0\" /dev/null");
    let mut terminal = Interactive::start(&["bash".into(), "-c".into(), script, shell.into()])?;
    let notice = terminal.expect("spokegate: this session is recorded as ").await?;
    terminal.expect("/dev/pts/").await?;
    terminal.send_line("12345").await?;
    let (_, output, sizes) = recording(lab, &notice).await?;
    ensure!(output.ends_with("length 5\r\n") && sizes.ends_with("100x30"), "{sizes}: {output:?}");

    // The input stays open, since the runtime ends the attach of an ephemeral container with it.
    let shell = "sh -c 'read -r line; echo got $line'";
    let debug = format!("kubectl debug -iq recorded --image {BUSYBOX} --profile restricted -- {shell} 2>&1");
    let mut debug = Interactive::start(&["bash".into(), "-c".into(), format!("{sign_in}; exec {debug}")])?;
    let notice = debug.expect("spokegate: this session is recorded as ").await?;
    debug.send_line("debugger").await?;
    debug.expect("got debugger").await?;
    let (_, output, _) = recording(lab, &notice).await?;
    ensure!(output == "got debugger\n", "recorded: {output:?}");

    let copy = "head -c 5M /dev/urandom > sent; kubectl cp sent recorded:/data/big -c main
                kubectl cp recorded:/data/big returned -c main >&2; cmp sent returned";
    let copy = run(copy).await?;
    let (end, output, _) = recording(lab, &copy.stderr).await?;
    ensure!(
        copy.code == 0 && end["archive"]["bytes"].as_u64() > Some(5 << 20) && output.len() < 200,
        "{copy:?}: {end}"
    );

    let forward = run("kubectl port-forward recorded :8080").await?;
    ensure!(forward.code != 0 && forward.stderr.contains("recording.allowPortForward"), "{forward:?}");
    Ok(())
}
