//! A fleet of fake clusters, and a client for it.

use std::{
    collections::BTreeMap,
    future::Future,
    sync::{Arc, Mutex},
    time::Duration,
};

use bytes::Bytes;
use http::{HeaderMap, Request, Response};
use http_body_util::BodyExt;
use proptest::test_runner::{Config, RngSeed};
use serde_json::Value;
use spokegate_types::names::ClusterName;

use super::fake::{FakeCluster, status};
use crate::{
    clusters::{Body, BoxError, Cluster, Clusters, GatewayError},
    query::{Queries, limits::Limits},
};

pub const PODS: &str = "/api/v1/pods";
pub const TABLE: &str = "application/json;as=Table;v=v1;g=meta.k8s.io,application/json";
pub const FOR_EVER: Duration = Duration::from_secs(1_000_000);

/// A request, and the cluster that it went to.
type Sent = (String, Request<Bytes>);

pub fn seeded(cases: u32) -> Config {
    Config { cases, rng_seed: RngSeed::Fixed(18), failure_persistence: None, ..Config::default() }
}

/// For property tests.
pub fn paused<T>(test: impl Future<Output = T>) -> T {
    tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build().unwrap().block_on(test)
}

#[derive(Clone)]
pub struct Fleet {
    pub clusters: Arc<Mutex<BTreeMap<String, FakeCluster>>>,
    pub sent: Arc<Mutex<Vec<Sent>>>,
    pub queries: Arc<Queries>,
    pub caller: u8,
    pub selection: &'static str,
    pub partial: bool,
    pub accept: &'static str,
}

impl Clusters for Fleet {
    fn caller_digest(&self) -> [u8; 32] {
        [self.caller; 32]
    }

    fn selection(&self) -> String {
        self.selection.into()
    }

    async fn list(&self) -> Result<Vec<Cluster>, GatewayError> {
        let cluster = |(name, it): (&String, &FakeCluster)| Cluster {
            name: name.parse().unwrap(),
            unavailable: it.unavailable.clone(),
        };
        Ok(self.clusters.lock().unwrap().iter().map(cluster).collect())
    }

    async fn send(&self, name: &ClusterName, request: Request<Bytes>) -> Result<Response<Body>, BoxError> {
        self.sent.lock().unwrap().push((name.to_string(), request.clone()));
        let cluster = self.clusters.lock().unwrap().get(name.as_str()).cloned().ok_or("no such cluster")?;
        if !cluster.delay.is_zero() {
            tokio::time::sleep(cluster.delay).await;
        }
        Ok(if cluster.unavailable.is_some() { status(503) } else { cluster.answer(&request) })
    }
}

impl Fleet {
    /// Each cluster has that many pods: `p000` and so on.
    pub fn of(clusters: &[(&str, usize)]) -> Self {
        let (queries, accept) = (Arc::new(Queries::new()), "application/json");
        let (all, sent) = Default::default();
        let fleet = Self { clusters: all, sent, queries, caller: 1, selection: "all", partial: false, accept };
        clusters.iter().for_each(|(name, pods)| fleet.add(name, *pods));
        fleet
    }

    /// `c0000` and so on, at a round trip of 100 ms.
    pub fn distant(clusters: usize, pods: usize) -> Self {
        let fleet = Self::of(&[]);
        for name in (0..clusters).map(|number| format!("c{number:04}")) {
            fleet.add(&name, pods);
            fleet.edit(&name, |cluster| cluster.delay = Duration::from_millis(100));
        }
        fleet
    }

    pub fn limited(self, change: impl FnOnce(&mut Limits)) -> Self {
        let mut limits = Limits::default();
        change(&mut limits);
        Self { queries: Arc::new(Queries::with_limits(limits)), ..self }
    }

    pub fn partial(&self) -> Self {
        Self { partial: true, ..self.clone() }
    }

    pub fn accepting(&self, accept: &'static str) -> Self {
        Self { accept, ..self.clone() }
    }

    pub fn add(&self, name: &str, pods: usize) {
        let cluster = FakeCluster::default();
        (0..pods).for_each(|number| cluster.change("ADDED", &format!("p{number:03}")));
        self.clusters.lock().unwrap().insert(name.into(), cluster);
    }

    pub fn remove(&self, name: &str) {
        self.clusters.lock().unwrap().remove(name);
    }

    pub fn edit<T>(&self, name: &str, edit: impl FnOnce(&mut FakeCluster) -> T) -> T {
        edit(self.clusters.lock().unwrap().get_mut(name).unwrap())
    }

    pub fn script(
        &self,
        name: &str,
        script: impl Fn(&Request<Bytes>) -> Option<Response<Body>> + Send + Sync + 'static,
    ) {
        self.edit(name, |cluster| cluster.script = Some(Arc::new(script)));
    }

    pub fn always(&self, name: &str, response: impl Fn() -> Response<Body> + Send + Sync + 'static) {
        self.script(name, move |_| Some(response()));
    }

    /// The requests to clusters since the last call.
    pub fn take_requests(&self) -> Vec<(String, Request<Bytes>)> {
        std::mem::take(&mut self.sent.lock().unwrap())
    }

    pub fn take_urls(&self) -> Vec<String> {
        self.take_requests().iter().map(|(cluster, request)| format!("{cluster} {}", request.uri())).collect()
    }

    pub async fn open(&self, url: &str) -> Response<Body> {
        let request = Request::get(url).header("accept", self.accept).body(Bytes::new()).unwrap();
        self.queries.serve(self.clone(), self.partial, request).await
    }

    pub async fn get(&self, url: &str) -> Answer {
        Answer::read(self.open(url).await).await
    }

    pub async fn call(&self, request: Request<Bytes>) -> Answer {
        Answer::read(self.queries.serve(self.clone(), self.partial, request).await).await
    }

    /// Follows `continue` to the end.
    pub async fn pages(&self, limit: usize) -> Vec<Answer> {
        let mut pages = vec![self.get(&format!("{PODS}?limit={limit}")).await];
        while let Some(token) = pages.last().unwrap().token() {
            pages.push(self.get(&format!("{PODS}?limit={limit}&continue={token}")).await);
        }
        pages
    }
}

#[derive(Debug)]
pub struct Answer {
    pub code: u16,
    pub headers: HeaderMap,
    pub text: String,
    /// `Null` if it is not JSON.
    pub json: Value,
    pub is_aborted: bool,
}

impl Answer {
    pub async fn read(response: Response<Body>) -> Self {
        let (head, mut body) = response.into_parts();
        let (mut bytes, mut is_aborted) = (Vec::new(), false);
        while let Some(frame) = body.frame().await {
            is_aborted |= frame.map(|frame| bytes.extend_from_slice(frame.data_ref().unwrap())).is_err();
        }
        let (json, text) = (serde_json::from_slice(&bytes).unwrap_or_default(), String::from_utf8(bytes).unwrap());
        Self { code: head.status.as_u16(), headers: head.headers, text, json, is_aborted }
    }

    pub fn names(&self) -> Vec<String> {
        assert!(self.code == 200 && !self.is_aborted, "{self:?}");
        let rows = self.json["rows"].as_array().map(|rows| rows.iter().map(|row| &row["object"]).collect());
        let objects: Vec<&Value> = rows.unwrap_or_else(|| self.json["items"].as_array().unwrap().iter().collect());
        objects.iter().map(|object| object["metadata"]["name"].as_str().unwrap().into()).collect()
    }

    pub fn token(&self) -> Option<String> {
        self.json["metadata"]["continue"].as_str().map(Into::into)
    }

    pub fn version(&self) -> &str {
        self.json["metadata"]["resourceVersion"].as_str().unwrap()
    }

    pub fn warning(&self) -> &str {
        self.headers.get("warning").map_or("", |value| &value.to_str().unwrap()[7..value.len() - 1])
    }

    #[track_caller]
    pub fn assert_error(&self, code: u16, part: &str) {
        assert!(self.code == code && self.json["message"].as_str().unwrap().contains(part), "{self:?}");
    }
}
