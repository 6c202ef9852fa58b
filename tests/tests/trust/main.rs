//! The trust rules of docs/design/security.md, checked by a recorder in front of the managed API server.
//! Rules 6, 8, 9 and 10, and the tunnels of rule 7, have their tests beside those of their features.

mod identity;
mod listeners;
mod pass_through;
mod responses;
mod tokens;
mod trailers;

use std::sync::Arc;

use anyhow::{Context, Result};
use serde_json::json;
use spokegate_tests::*;

/// Under this path, the recorder responds itself.
const ECHO: &str = "/apis/echo.example";

static FIXTURE: SharedFleet<Fixture> = SharedFleet::with_setup(|| {
    Box::pin(async {
        let builder = Fleet::builder().clusters(2).record_api("cluster1").record_api("cluster2");
        let builder = builder.spoke_spec("cluster2", json!({"passThrough": "all"}));
        let builder = builder.agent_values_for("cluster2", json!({"passThrough": {"all": true}}));
        let builder = builder.agent_values_for("cluster1", json!({"passThrough": {"serviceAccounts": ["default/*"]}}));
        let builder = builder.user("hub", "cluster:hub:twin", &[]).user("hub", "node", &["system:nodes"]);
        let fleet = builder.user("cluster2", "local", &[]).start().await?;
        let clusters = fleet.clusters();
        for cluster in &clusters {
            fleet.passing_token(&cluster.name, "default", "first").await?;
        }
        clusters.iter().flat_map(|cluster| &cluster.recorder).for_each(|recorder| recorder.echo(ECHO));
        Ok(Fixture { alice: fleet.client().token(fleet.alice()), clusters, fleet })
    })
});

struct Fixture {
    fleet: Fleet,
    /// The first passes the tokens of the namespace `default` through, and the second every kind.
    clusters: Vec<Arc<Cluster>>,
    alice: Client,
}

impl Fixture {
    fn recorder(&self, index: usize) -> &Recorder {
        self.clusters[index].recorder.as_ref().expect("both clusters are recorded")
    }

    /// The request to cluster1 whose target has `mark` in it.
    fn seen(&self, mark: &str) -> Result<RecordedRequest> {
        self.recorder(0).last(mark).with_context(|| format!("no request with {mark} arrived"))
    }

    fn never_forwarded(&self, text: &str) -> bool {
        !self.recorder(0).saw(text) && !self.recorder(1).saw(text)
    }
}

fn echo(mark: &str) -> String {
    format!("/cluster1{ECHO}/{mark}")
}
