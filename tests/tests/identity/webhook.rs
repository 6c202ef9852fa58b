//! A token webhook for the hub's API server, so that a test can authenticate as any identity.

use std::sync::{
    Arc, Mutex,
    atomic::{AtomicBool, Ordering},
};

use anyhow::Result;
use base64::{Engine, engine::general_purpose::URL_SAFE_NO_PAD};
use http::Response;
use http_body_util::BodyExt;
use serde_json::{Value, json};
use spokegate_tests::*;

const PREFIX: &str = "made-up~";

/// The token of this `UserInfo`.
pub fn token_of(user: &Value) -> String {
    format!("{PREFIX}{}", URL_SAFE_NO_PAD.encode(user.to_string()))
}

pub struct Webhook {
    pub flags: Vec<String>,
    is_failing: Arc<AtomicBool>,
    rejected: Arc<Mutex<Vec<Value>>>,
    server: Recorder,
    _files: Sandbox,
}

impl Webhook {
    pub fn start() -> Result<Self> {
        let (files, ca) = (Sandbox::new(None)?, Authority::new("webhook")?);
        let server = Recorder::https(&ca.server(&["127.0.0.1"])?)?;
        let is_failing = Arc::new(AtomicBool::new(false));
        let rejected = Arc::<Mutex<Vec<Value>>>::default();
        let (failing, list) = (is_failing.clone(), rejected.clone());
        server.respond("/", move |request| {
            // The API server would retry a 500 for longer than the gateway waits.
            let status = if failing.load(Ordering::Relaxed) { 403 } else { 200 };
            let rejected = list.lock().unwrap().clone();
            async move {
                let body = request.into_body().collect().await.map(|body| body.to_bytes()).unwrap_or_default();
                let review = serde_json::from_slice::<Value>(&body).unwrap_or_default();
                let answer = json!({"apiVersion": review["apiVersion"], "kind": "TokenReview", "status": token_review_status(&review["spec"], &rejected)});
                let head = Response::builder().status(status).header("content-type", "application/json");
                head.body(full(answer.to_string())).expect("the head is valid")
            }
        });
        let config = kubeconfig("webhook", server.address, &files.file("ca.crt", &ca.pem)?, json!({}));
        let flags = vec![
            format!("--authentication-token-webhook-config-file={}", files.file("webhook.yaml", config)?.display()),
            "--authentication-token-webhook-version=v1".into(),
            "--authentication-token-webhook-cache-ttl=0s".into(),
        ];
        Ok(Self { flags, is_failing, rejected, server, _files: files })
    }

    pub fn set_failing(&self, is_failing: bool) {
        self.is_failing.store(is_failing, Ordering::Relaxed);
    }

    pub fn reject(&self, token: &str) {
        self.rejected.lock().unwrap().push(token.into());
    }

    /// How many TokenReviews the API server has sent.
    pub fn reviews(&self) -> usize {
        self.server.requests().len()
    }
}

fn token_review_status(spec: &Value, rejected: &[Value]) -> Value {
    let encoded = spec["token"]
        .as_str()
        .filter(|_| !rejected.contains(&spec["token"]))
        .and_then(|token| token.strip_prefix(PREFIX));
    let user = encoded.and_then(|text| serde_json::from_slice::<Value>(&URL_SAFE_NO_PAD.decode(text).ok()?).ok());
    json!({"authenticated": user.is_some(), "user": user.unwrap_or(json!({})), "audiences": spec["audiences"]})
}
