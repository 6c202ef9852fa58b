//! A watch that resumes where its stream ended, as an informer's does when a pod drains.

use std::{
    convert::Infallible,
    sync::{Arc, Mutex},
};

use anyhow::{Context, Result, bail, ensure};
use serde_json::Value;
use spokegate_tests::*;

struct State {
    objects: Vec<Value>,
    failure: Option<String>,
}

pub struct Watcher {
    state: Arc<Mutex<State>>,
    _task: Task,
}

impl Watcher {
    /// Lists the collection at `path`, and watches it from there.
    pub async fn start(client: Client, path: String) -> Result<Self> {
        let list = client.get(&path).send().await?.ok()?;
        let (version, objects) = (resource_version(&list)?, list["items"].as_array().context("no items")?.clone());
        let state = Arc::new(Mutex::new(State { objects, failure: None }));
        let shared = state.clone();
        let task = Task::spawn(async move {
            let Err(error) = follow(&client, &path, version, &shared).await;
            shared.lock().unwrap().failure = Some(format!("the watch of {path} failed: {error:#}"));
        });
        Ok(Self { state, _task: task })
    }

    /// Every version of every object so far. Fails if the watch was once not resumed at the first try.
    pub fn objects(&self) -> Result<Vec<Value>> {
        let state = self.state.lock().unwrap();
        match &state.failure {
            Some(failure) => bail!("{failure}"),
            None => Ok(state.objects.clone()),
        }
    }
}

async fn follow(client: &Client, path: &str, mut version: String, state: &Mutex<State>) -> Result<Infallible> {
    loop {
        let mut stream = client.get(format!("{path}?watch=true&resourceVersion={version}")).stream().await?;
        if stream.status != 200 {
            bail!("{:?}", stream.collect().await?);
        }
        while let Ok(mut event) = stream.next_json().await {
            ensure!(event["type"] != "ERROR", "{event}");
            version = resource_version(&event["object"])?;
            state.lock().unwrap().objects.push(event["object"].take());
        }
    }
}

fn resource_version(object: &Value) -> Result<String> {
    Ok(object["metadata"]["resourceVersion"].as_str().context("no resourceVersion")?.into())
}
