//! A cluster in memory that serves pods as an API server does: with paging, old versions and watches.

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
    time::Duration,
};

use bytes::Bytes;
use futures::{Stream, StreamExt, stream};
use http::{Request, Response};
use http_body_util::{BodyExt, StreamBody};
use hyper::body::Frame;
use serde_json::{Value, json};
use tokio::sync::watch;

use crate::clusters::{Body, BoxError};

pub type Script = Arc<dyn Fn(&Request<Bytes>) -> Option<Response<Body>> + Send + Sync>;

pub fn chunks(
    code: u16,
    chunks: impl Stream<Item = Result<Bytes, BoxError>> + Send + Sync + 'static,
) -> Response<Body> {
    let body = BodyExt::boxed(StreamBody::new(chunks.map(|chunk| chunk.map(Frame::data))));
    Response::builder().status(code).body(body).unwrap()
}

pub fn reply(code: u16, body: impl ToString) -> Response<Body> {
    chunks(code, stream::iter([Ok(body.to_string().into())]))
}

pub fn status(code: u16) -> Response<Body> {
    reply(code, json!({"kind": "Status", "code": code, "message": format!("the cluster says {code}")}))
}

/// `start`, and then `repeated` for ever.
pub fn endless(start: &'static str, repeated: String) -> Response<Body> {
    chunks(200, stream::iter([Bytes::from(start)]).chain(stream::repeat(Bytes::from(repeated))).map(Ok))
}

#[derive(Clone, Default)]
pub struct History {
    /// The resourceVersion of each is its index plus `FIRST_VERSION`.
    changes: Vec<(&'static str, String)>,
    /// Open watches end when it changes.
    epoch: usize,
}

const FIRST_VERSION: usize = 101;

#[derive(Clone, Default)]
pub struct FakeCluster {
    history: watch::Sender<History>,
    pub unavailable: Option<String>,
    pub delay: Duration,
    pub ignores_limit: bool,
    /// Older versions have been compacted.
    pub oldest: usize,
    pub padding: usize,
    /// Answers in its place, unless it returns `None`.
    pub script: Option<Script>,
}

impl FakeCluster {
    /// A pod in the namespace `shop`.
    pub fn change(&self, change: &'static str, name: &str) {
        self.history.send_modify(|history| history.changes.push((change, name.into())));
    }

    pub fn end_watches(&self) {
        self.history.send_modify(|history| history.epoch += 1);
    }

    pub fn open_watches(&self) -> usize {
        self.history.receiver_count()
    }

    pub fn version(&self) -> usize {
        FIRST_VERSION + self.history.borrow().changes.len() - 1
    }

    pub fn pods_at(&self, version: usize) -> BTreeMap<String, usize> {
        let mut pods = BTreeMap::new();
        for ((change, name), at) in self.history.borrow().changes.iter().zip(FIRST_VERSION..=version) {
            _ = if *change == "DELETED" { pods.remove(name) } else { pods.insert(name.clone(), at) };
        }
        pods
    }

    pub fn answer(&self, request: &Request<Bytes>) -> Response<Body> {
        if let Some(response) = self.script.as_ref().and_then(|script| script(request)) {
            return response;
        }
        let query: HashMap<_, _> = form_urlencoded::parse(request.uri().query().unwrap_or("").as_bytes()).collect();
        let get = |key: &str| query.get(key).map(ToString::to_string);
        let is_table = request.headers()["accept"].to_str().unwrap().contains("as=Table");
        let only = get("fieldSelector").and_then(|it| it.strip_prefix("metadata.name=").map(String::from));
        match request.uri().path().split_once("/pods") {
            None => status(404),
            Some((_, "")) if get("watch").is_some() => self.watch(get("resourceVersion").unwrap(), is_table, only),
            Some((_, "")) => {
                let position = get("continue").or(get("resourceVersion")).unwrap_or(self.version().to_string());
                let limit = get("limit").filter(|_| !self.ignores_limit).map_or(usize::MAX, |it| it.parse().unwrap());
                self.list(&position, limit, is_table, only)
            }
            Some((_, name)) => match self.pods_at(self.version()).get(&name[1..]) {
                Some(version) => reply(200, single(&name[1..], *version, is_table)),
                None => status(404),
            },
        }
    }

    fn list(&self, position: &str, limit: usize, is_table: bool, only: Option<String>) -> Response<Body> {
        let (version, after) = position.split_once('/').unwrap_or((position, ""));
        if version.parse::<usize>().unwrap() < self.oldest {
            return status(410);
        }
        let mut pods: Vec<_> = self.pods_at(version.parse().unwrap()).into_iter().collect();
        pods.retain(|(name, _)| name.as_str() > after && only.as_ref().is_none_or(|only| only == name));
        let mut metadata = json!({"resourceVersion": version});
        if pods.len() > limit {
            metadata["continue"] = format!("{version}/{}", pods[limit - 1].0).into();
            pods.truncate(limit);
        }
        if self.ignores_limit {
            pods.reverse();
        }
        let mut items: Vec<_> = pods.iter().map(|(name, version)| pod(name, *version)).collect();
        items.iter_mut().for_each(|pod| pod["spec"]["padding"] = "x".repeat(self.padding).into());
        let list = json!({"kind": "PodList", "apiVersion": "v1", "metadata": metadata, "items": items});
        reply(200, if is_table { table(&items, metadata) } else { list })
    }

    fn watch(&self, version: String, is_table: bool, only: Option<String>) -> Response<Body> {
        let version: usize = version.parse().unwrap();
        if version < self.oldest {
            return reply(200, json!({"type": "ERROR", "object": {"kind": "Status", "code": 410}}));
        }
        let epoch = self.history.borrow().epoch;
        let events = stream::unfold((self.history.subscribe(), version + 1), move |(mut history, next)| async move {
            let is_ready = |it: &History| it.epoch != epoch || it.changes.len() > next - FIRST_VERSION;
            let now = history.wait_for(is_ready).await.ok()?.clone();
            (now.epoch == epoch).then(|| ((now.changes[next - FIRST_VERSION].clone(), next), (history, next + 1)))
        });
        let lines = events.map(move |((change, name), version)| {
            let event = if only.as_ref().is_none_or(|only| *only == name) {
                json!({"type": change, "object": single(&name, version, is_table)})
            } else {
                json!({"type": "BOOKMARK", "object": {"kind": "Pod", "metadata": {"resourceVersion": version.to_string()}}})
            };
            Ok(format!("{event}\n").into())
        });
        chunks(200, lines)
    }
}

fn pod(name: &str, version: usize) -> Value {
    let metadata = json!({"name": name, "namespace": "shop", "resourceVersion": version.to_string()});
    json!({"kind": "Pod", "apiVersion": "v1", "metadata": metadata, "spec": {"at": version}})
}

fn single(name: &str, version: usize, is_table: bool) -> Value {
    let pod = pod(name, version);
    if is_table { table(&[pod], json!({"resourceVersion": version.to_string()})) } else { pod }
}

fn table(pods: &[Value], metadata: Value) -> Value {
    let rows = pods.iter().map(|pod| json!({"cells": [pod["metadata"]["name"], "Running"], "object": pod}));
    let columns = json!([{"name": "Name", "type": "string", "format": "name"}, {"name": "Status", "type": "string"}]);
    let rows = Value::from_iter(rows);
    json!({"kind": "Table", "apiVersion": "meta.k8s.io/v1", "metadata": metadata, "columnDefinitions": columns, "rows": rows})
}
