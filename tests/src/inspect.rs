//! Queries for a caller's identity (SelfSubjectReview) and for Events.

use anyhow::{Context, Result};
use serde_json::{Value, json};

use crate::{ApiServer, Call, Client, HttpResponse, eventually};

impl Client {
    /// What `kubectl auth whoami` sends. `prefix` is `/<cluster>`, or empty for an API server itself.
    pub fn whoami(&self, prefix: &str) -> Call {
        self.post(format!("{prefix}/apis/authentication.k8s.io/v1/selfsubjectreviews"))
            .json(&json!({"apiVersion": "authentication.k8s.io/v1", "kind": "SelfSubjectReview"}))
    }
}

impl HttpResponse {
    /// The `UserInfo` in the response to [`Client::whoami`].
    pub fn user(&self) -> Result<Value> {
        Ok(self.ok()?["status"]["userInfo"].take())
    }
}

impl ApiServer {
    /// Waits for an Event of this reason whose message has `text`, and returns the message.
    pub async fn event_about(&self, namespace: &str, reason: &str, text: &str) -> Result<String> {
        let find = || async {
            let list =
                self.get(format!("/api/v1/namespaces/{namespace}/events?fieldSelector=reason%3D{reason}")).await?;
            let events = list["items"].as_array().into_iter().flatten();
            let messages: Vec<&str> = events.filter_map(|event| event["message"].as_str()).collect();
            let found = messages.iter().find(|message| message.contains(text));
            found.map(ToString::to_string).with_context(|| format!("there are only {messages:?}"))
        };
        eventually(&format!("an Event {reason} about {text:?}"), find).await
    }
}
