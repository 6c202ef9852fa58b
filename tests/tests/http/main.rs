//! HTTP through the gateway, below what kubectl shows: bytes, streams, upgrades and errors.

mod connections;
mod differential;
mod errors;
mod fidelity;
mod hostile;
mod streams;
mod upgrade_close;

use anyhow::Result;
use spokegate_tests::*;

/// Under this path, the recorder in front of cluster1's API server responds itself.
const ECHO: &str = "/apis/echo.example";

static FIXTURE: SharedFleet<Fixture> = SharedFleet::with_setup(|| {
    Box::pin(async {
        let builder = Fleet::builder().pass_through().record_api("cluster1").user("hub", "newcomer", &[]);
        let fleet = builder.start().await?;
        let fixture = Fixture { cluster: fleet.cluster("cluster1"), alice: fleet.client().token(fleet.alice()), fleet };
        fixture.recorder().echo(ECHO);
        Ok(fixture)
    })
});

struct Fixture {
    fleet: Fleet,
    cluster: std::sync::Arc<Cluster>,
    /// To the gateway, over HTTP/1.1.
    alice: Client,
}

impl Fixture {
    async fn get() -> Result<&'static Self> {
        FIXTURE.get().await
    }

    fn recorder(&self) -> &Recorder {
        self.cluster.recorder.as_ref().expect("cluster1 is recorded")
    }

    fn both_versions(&self) -> [Client; 2] {
        [self.alice.clone(), self.alice.http2()]
    }

    /// An HTTP/1.1 request from alice, with any bytes as its target and its further header lines.
    async fn raw(&self, target: impl AsRef<[u8]>, lines: impl AsRef<[u8]>) -> Result<HttpResponse> {
        let head = format!(" HTTP/1.1\r\nHost: gateway\r\nAuthorization: Bearer {}\r\n", self.fleet.alice());
        self.alice.raw([b"GET ", target.as_ref(), head.as_bytes(), lines.as_ref(), b"\r\n"].concat()).await
    }
}
