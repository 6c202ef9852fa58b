//! kubectl's pod operations, through the gateway.

use std::{fs, net::SocketAddr, process::Stdio};

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use spokegate_tests::{Client, command, eventually, with_timeout};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};

use crate::lab::{
    Lab,
    images::BUSYBOX,
    network::{BALANCER, CLUSTER1, HUB},
};

/// The mapped name of the hub's ServiceAccount `default/operator`.
const OPERATOR: &str = "cluster:hub:system:serviceaccount:default:operator";

/// A hub ServiceAccount that is admin of cluster1.
pub struct Operator {
    pub client: Client,
    /// Shell commands after which kubectl and Helm use only the gateway.
    pub sign_in: String,
}

impl Operator {
    pub async fn new(lab: &Lab) -> Result<Self> {
        let token = lab
            .run(&format!(
                "kubectl create serviceaccount operator --dry-run=client -o yaml | kubectl apply -f - >&2
                 kubectl create clusterrolebinding operator --clusterrole cluster-admin --user {OPERATOR} \
                   --dry-run=client -o yaml | kubectl --context cluster1 apply -f - >&2
                 kubectl create token operator"
            ))
            .await?;
        let published = lab.get(HUB, "-n spokegate configmap spokegate-ca").await?;
        let ca = published["data"]["ca.crt"].as_str().context("no CA is published")?;
        let gateway = SocketAddr::from((BALANCER, 9092));
        let ca_file = lab.sandbox.file("gateway.crt", ca)?;
        let config = spokegate_tests::kubeconfig("cluster1", gateway, &ca_file, json!({"token": token.trim()}));
        let config = config.replace(&gateway.to_string(), &format!("{gateway}/cluster1"));
        let sign_in = format!("export KUBECONFIG={}", lab.sandbox.file("operator.kubeconfig", config)?.display());
        Ok(Self { client: Client::tls(gateway, ca).token(token.trim()), sign_in })
    }

    pub async fn run(&self, lab: &Lab, script: &str) -> Result<String> {
        lab.run(&format!("{}\n{script}", self.sign_in)).await
    }
}

/// A pod that serves its name on :8080, and answers each line of its input.
fn pod(name: &str) -> Value {
    let script = "hostname > /data/index.html; httpd -p 8080 -h /data; while read -r line; do echo \"got $line\"; done";
    let container = json!({
        "name": "main", "image": BUSYBOX, "command": ["sh", "-c", script], "stdin": true,
        "volumeMounts": [{"name": "data", "mountPath": "/data"}],
        "securityContext": {"allowPrivilegeEscalation": false, "capabilities": {"drop": ["ALL"]}},
        "readinessProbe": {"tcpSocket": {"port": 8080}, "periodSeconds": 1},
    });
    json!({
        "apiVersion": "v1", "kind": "Pod", "metadata": {"name": name, "labels": {"app": name}},
        "spec": {
            "containers": [container], "volumes": [{"name": "data", "emptyDir": {}}], "terminationGracePeriodSeconds": 0,
            "securityContext": {"runAsNonRoot": true, "seccompProfile": {"type": "RuntimeDefault"}},
        },
    })
}

pub async fn start_pod(lab: &Lab, operator: &Operator, name: &str) -> Result<()> {
    operator.client.post("/cluster1/api/v1/namespaces/default/pods").json(&pod(name)).send().await?.ok()?;
    operator.run(lab, &format!("kubectl wait pod/{name} --for condition=Ready --timeout 80s")).await.map(drop)
}

pub async fn the_hub_has_no_route_into_the_managed_cluster(lab: &Lab) -> Result<()> {
    let agents = lab.get(CLUSTER1, "-n spokegate-agent pods").await?;
    let agent = agents["items"][0]["status"]["podIP"].as_str().context("the agent has no address")?;
    for address in [&CLUSTER1.address().to_string(), agent] {
        let refusal = lab.tool("ip").fails(["-n", HUB.name, "route", "get", address]).await?;
        ensure!(refusal.contains("unreachable"), "{refusal}");
    }
    Operator::new(lab).await?.client.get("/cluster1/api/v1/nodes/cluster1").send().await?.ok().map(drop)
}

pub async fn logs_exec_attach_cp_and_port_forward_work_over_websocket(lab: &Lab) -> Result<()> {
    streams(lab, "websocket", true).await
}

pub async fn logs_exec_attach_cp_and_port_forward_work_over_spdy(lab: &Lab) -> Result<()> {
    streams(lab, "spdy", false).await
}

async fn streams(lab: &Lab, pod: &str, websocket: bool) -> Result<()> {
    let mut operator = Operator::new(lab).await?;
    operator.sign_in +=
        &format!(" KUBECTL_REMOTE_COMMAND_WEBSOCKETS={websocket} KUBECTL_PORT_FORWARD_WEBSOCKETS={websocket}");
    start_pod(lab, &operator, pod).await?;
    let shell = |script: String| ["-c".into(), format!("{}; exec {script}", operator.sign_in)];

    let exec = lab.tool("bash").stdin("typed\n");
    let exec = exec.output(shell(format!("kubectl exec -i {pod} -- sh -c 'cat; echo aside >&2; exit 7'"))).await?;
    ensure!(exec.code == 7 && exec.stdout == "typed\n" && exec.stderr.starts_with("aside\n"), "exec: {exec:?}");

    let in_terminal = format!("kubectl exec -it {pod} -- sh -c 'tty; read line; exit ${{#line}}'");
    let mut terminal = Interactive::start(&[
        "bash".into(),
        "-c".into(),
        format!("{}; exec script -qec \"$0\" /dev/null", operator.sign_in),
        in_terminal,
    ])?;
    terminal.expect("/dev/pts/").await?;
    terminal.send_line("12345").await?;
    let ended = with_timeout("the end of exec", terminal.child.wait()).await??;
    ensure!(ended.code() == Some(5), "exec with a TTY ended with {ended}");

    let mut logs = lab.tool("bash").spawn(shell(format!("kubectl logs -f {pod}")))?;
    let [flag, attach] = shell(format!("kubectl attach -qi {pod}"));
    let mut attached = Interactive::start(&["bash".into(), flag, attach])?;
    for word in ["one", "two"] {
        attached.send_line(word).await?;
        attached.expect(&format!("got {word}")).await?;
        let logged = logs.next_line().await?;
        ensure!(logged == format!("got {word}"), "logs -f gave {logged:?}");
    }

    let copy = format!(
        "head -c 100M /dev/urandom > sent
         kubectl cp sent {pod}:/data/big >&2
         kubectl cp {pod}:/data/big returned >&2
         sha256sum < sent; kubectl exec {pod} -- sha256sum /data/big; sha256sum < returned
         rm sent returned"
    );
    let sums = operator.run(lab, &copy).await?;
    let sums: Vec<_> = sums.lines().filter_map(|line| line.split(' ').next()).collect();
    ensure!(sums.len() == 3 && sums.iter().all(|sum| *sum == sums[0]), "cp changed the file: {sums:?}");

    let mut forward = lab.tool("bash").spawn(shell(format!("kubectl port-forward {pod} :8080 --address 127.0.0.1")))?;
    let announced = forward.next_line().await?;
    let local = announced.split(' ').nth(2).context("port-forward names no address")?.parse()?;
    let page = Client::plain(local).get("/").send().await?;
    ensure!(page.text().trim() == pod, "port-forward gave {page:?}");

    let log = fs::read_to_string(lab.logs(CLUSTER1).join("audit.jsonl"))?;
    let events = log.lines().filter_map(|line| serde_json::from_str::<Value>(line).ok());
    let events: Vec<_> = events.filter(|event| event["objectRef"]["name"] == pod).collect();
    for subresource in ["exec", "attach", "portforward"] {
        ensure!(events.iter().any(|event| event["objectRef"]["subresource"] == subresource), "no {subresource}");
    }
    let verb = if websocket { "get" } else { "create" };
    for event in events {
        let upgraded = event["verb"] == verb && event["responseStatus"]["code"] == 101;
        ensure!(upgraded && event["impersonatedUser"]["username"] == OPERATOR, "the API server saw {event}");
    }
    Ok(())
}

/// A program whose input stays open.
pub struct Interactive {
    child: tokio::process::Child,
    lines: tokio::io::Lines<BufReader<tokio::process::ChildStdout>>,
}

impl Interactive {
    pub fn start(words: &[String]) -> Result<Self> {
        let mut program = tokio::process::Command::from(command(&words[0]));
        let mut child =
            program.args(&words[1..]).stdin(Stdio::piped()).stdout(Stdio::piped()).kill_on_drop(true).spawn()?;
        let lines = BufReader::new(child.stdout.take().context("no pipe")?).lines();
        Ok(Self { child, lines })
    }

    pub async fn send_line(&mut self, line: &str) -> Result<()> {
        Ok(self.child.stdin.as_mut().context("no pipe")?.write_all(format!("{line}\n").as_bytes()).await?)
    }

    pub async fn expect(&mut self, part: &str) -> Result<String> {
        let line = with_timeout(part, self.lines.next_line()).await??;
        ensure!(line.as_ref().is_some_and(|line| line.contains(part)), "expected {part:?}, and got {line:?}");
        Ok(line.unwrap_or_default())
    }
}

pub async fn helm_installs_a_chart_through_the_gateway(lab: &Lab) -> Result<()> {
    lab.sandbox.file("work/sample/Chart.yaml", "{apiVersion: v2, name: sample, version: 1.0.0}")?;
    lab.sandbox.file("work/sample/templates/pod.yaml", pod("from-helm").to_string().replace("}}", "} }"))?;
    Operator::new(lab).await?.run(lab, "helm install sample ./sample --wait").await?;
    let installed = lab.get(CLUSTER1, "pod from-helm").await?;
    ensure!(installed["status"]["phase"] == "Running", "{installed}");
    Ok(())
}

pub async fn a_service_with_a_cluster_ip_answers_through_the_gateway(lab: &Lab) -> Result<()> {
    let operator = Operator::new(lab).await?;
    start_pod(lab, &operator, "web").await?;
    operator.run(lab, "kubectl expose pod web --port 80 --target-port 8080").await?;
    let url = "/cluster1/api/v1/namespaces/default/services/http:web:80/proxy-service/index.html";
    operator.client.get(url).send().await?.status_message(403)?;

    crate::manual::follow(lab, "Expose a Service").await?;
    eventually("the Service answers", || async {
        let page = operator.client.get(url).send().await?;
        ensure!(page.status == 200 && page.text() == "web\n", "{page:?}");
        Ok(())
    })
    .await
}
