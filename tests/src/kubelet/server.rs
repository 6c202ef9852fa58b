//! Serves exec and attach for the pods of one Node. It starts no process, and knows a few commands by name.

use std::sync::{Arc, Mutex};

use anyhow::Result;
use aws_lc_rs::digest::{SHA1_FOR_LEGACY_USE_ONLY, digest};
use base64::{Engine, prelude::BASE64_STANDARD};
use http::{Request, Response};
use hyper::{body::Incoming, upgrade};
use hyper_util::rt::TokioIo;
use serde_json::json;

use super::channels::{Channels, ERROR, RESIZE, STDERR, STDIN, STDOUT};
use crate::{ApiServer, Authority, Body, Recorder, full};

const NODE: &str = "node1";
/// Of RFC 6455.
const ACCEPT_SUFFIX: &str = "258EAFA5-E914-47DA-95CA-C5AB0DC85B11";

/// | Command | Does |
/// |---|---|
/// | `cat`, or an attach | echoes its input, up to its end or a Ctrl-D |
/// | `fail <text>` | prints the text, and `aside` as an error, and exits with 7 |
/// | `log <n>` | prints `n` MiB of lines |
/// | `tar` | keeps its input, or else prints what it has kept |
pub struct Kubelet {
    pub server: Recorder,
    pub archive: Arc<Mutex<Vec<u8>>>,
}

impl Kubelet {
    pub async fn start(api: &ApiServer) -> Result<Self> {
        let server = Recorder::https(&Authority::new("kubelet")?.server(&["127.0.0.1"])?)?;
        let archive = Arc::<Mutex<Vec<u8>>>::default();
        for prefix in ["/exec/", "/attach/"] {
            let archive = archive.clone();
            server.respond(prefix, move |request| std::future::ready(accept(request, archive.clone())));
        }
        let status = json!({
            "addresses": [{"type": "InternalIP", "address": server.address.ip()}],
            "daemonEndpoints": {"kubeletEndpoint": {"Port": server.port()}},
        });
        api.create("/api/v1/nodes", json!({"metadata": {"name": NODE}, "status": status})).await?;
        Ok(Self { server, archive })
    }

    /// In the namespace `demo`.
    pub async fn add_pod(api: &ApiServer, name: &str) -> Result<()> {
        let spec = json!({"nodeName": NODE, "containers": [{"name": "main", "image": "none", "stdin": true}]});
        api.create("/api/v1/namespaces/demo/pods", json!({"metadata": {"name": name}, "spec": spec})).await.map(drop)
    }
}

fn accept(mut request: Request<Incoming>, archive: Arc<Mutex<Vec<u8>>>) -> Response<Body> {
    let upgraded = upgrade::on(&mut request);
    let header = |name| request.headers().get(name).and_then(|it| it.to_str().ok()).unwrap_or_default().to_owned();
    let url = reqwest::Url::parse(&format!("https://kubelet{}", request.uri())).expect("the API server has made it");
    let values = |name| url.query_pairs().filter(move |(key, _)| key == name).map(|(_, value)| value.into_owned());
    let has = |name| values(name).next().is_some();
    let command: Vec<String> = values("command").collect();
    let open = [(ERROR, true), (STDIN, has("input")), (STDOUT, has("output")), (STDERR, has("error") && !has("tty"))];
    let open: Vec<u8> = open.into_iter().chain([(RESIZE, has("tty"))]).filter(|it| it.1).map(|it| it.0).collect();

    let (is_websocket, subprotocol) = (header("upgrade") == "websocket", header("sec-websocket-protocol"));
    let head = Response::builder().status(101).header("connection", "Upgrade").header("upgrade", header("upgrade"));
    let head = if is_websocket {
        let key = digest(&SHA1_FOR_LEGACY_USE_ONLY, (header("sec-websocket-key") + ACCEPT_SUFFIX).as_bytes());
        head.header("sec-websocket-accept", BASE64_STANDARD.encode(key)).header("sec-websocket-protocol", &subprotocol)
    } else {
        head.header("x-stream-protocol-version", "v4.channel.k8s.io")
    };
    tokio::spawn(async move {
        let stream = TokioIo::new(upgraded.await?);
        let mut channels = match is_websocket {
            true => Channels::websocket(stream, &subprotocol, None),
            false => Channels::spdy(stream, open.clone()).await?,
        };
        let status = match run(&command, open.contains(&STDIN), &mut channels, &archive).await? {
            0 => json!({"status": "Success"}),
            code => json!({
                "status": "Failure",
                "reason": "NonZeroExitCode",
                "details": {"causes": [{"reason": "ExitCode", "message": code.to_string()}]},
            }),
        };
        channels.send(ERROR, status.to_string().as_bytes()).await?;
        channels.close().await
    });
    head.body(full("")).expect("its headers come from a request")
}

async fn run(command: &[String], has_input: bool, channels: &mut Channels, archive: &Mutex<Vec<u8>>) -> Result<u8> {
    match command.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        [] | ["cat"] => {
            while let Some(input) = next_input(channels).await? {
                channels.send(STDOUT, &input).await?;
            }
        }
        ["fail", text, ..] => {
            channels.send(STDOUT, text.as_bytes()).await?;
            return channels.send(STDERR, b"aside\n").await.map(|()| 7);
        }
        ["log", mebibytes] => {
            let line =
                |_| format!("{:016x} GET /healthz 200 \"a request of some kind\" 0.012s\n", rand::random::<u64>());
            let mut lines: String = (0..20_000).map(line).collect();
            lines.truncate(1 << 20);
            for chunk in lines.as_bytes().chunks(32 << 10).cycle().take(32 * mebibytes.parse::<usize>()?) {
                channels.send(STDOUT, chunk).await?;
            }
        }
        ["tar", ..] if has_input => {
            let mut received = Vec::new();
            while let Some(input) = next_input(channels).await? {
                received.extend(input);
            }
            *archive.lock().unwrap() = received;
        }
        ["tar", ..] => {
            let kept = archive.lock().unwrap().clone();
            channels.send(STDOUT, &kept).await?;
        }
        _ => return Ok(1),
    }
    Ok(0)
}

async fn next_input(channels: &mut Channels) -> Result<Option<Vec<u8>>> {
    loop {
        if let (STDIN, data) = channels.receive().await? {
            return Ok((!matches!(data[..], [] | [4])).then_some(data));
        }
    }
}
