//! A fleet whose Spokes ask for recording, and what the tests read of its store.

use std::{fs, path::PathBuf};

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use spokegate_tests::{kubelet::*, *};

pub const PODS: &str = "/api/v1/namespaces/demo/pods";
pub const CAT: &str = "exec?command=cat&stdin=1&stdout=1&stderr=1";
pub const V4: &str = "v4.channel.k8s.io";

/// The hub's mode is off. `cluster1` requires recording, and `changing`, on the same API server, begins without.
pub struct Fixture {
    pub fleet: Fleet,
    pub kubelet: Kubelet,
    pub alice: Client,
    /// Of both ends of the konnectivity port.
    pub authority: Authority,
}

pub static FIXTURE: SharedFleet<Fixture> = SharedFleet::with_setup(|| {
    Box::pin(async {
        let authority = Authority::new("konnectivity")?;
        let konnectivity = json!({"enabled": true, "clientCASecret": "konnectivity", "servingSecret": "konnectivity"});
        let builder = Fleet::builder().name("recording").audit_store().workers(2);
        let builder = builder.agent_values_for("cluster1", json!({"passThrough": {"serviceAccounts": ["demo/*"]}}));
        let builder = builder.record_api("cluster1").record_api("changing").user("hub", "mallory", &[]);
        let builder = builder.spoke_spec("cluster1", json!({"recording": "required"}));
        let fleet = builder.hub_values(json!({"konnectivity": konnectivity})).start_api_servers().await?;
        let leaf = authority.server(&["127.0.0.1"])?;
        let data = json!({"ca.crt": authority.pem, "tls.crt": leaf.chain_pem, "tls.key": leaf.key_pem});
        let metadata = json!({"name": "konnectivity", "namespace": fleet.hub.namespace});
        let secret = json!({"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "stringData": data});
        fleet.hub_api.apply(secret).await?;
        fleet.install_hub().await?;
        let api = fleet.cluster("cluster1").api.clone();
        fleet.add_cluster_on("changing", &api).await?;
        // The two have one ServiceAccount key, which belongs to the first that reports it.
        fleet.join("cluster1").await?;
        fleet.passing_token("cluster1", "demo", "first").await?;
        fleet.join("changing").await?;
        let (kubelet, alice) = (Kubelet::start(&api).await?, fleet.client().token(fleet.alice()));
        Ok(Fixture { fleet, kubelet, alice, authority })
    })
});

/// The fixture, with a pod that only the calling test uses.
pub async fn with_pod(name: &str) -> Result<&'static Fixture> {
    let fixture = FIXTURE.get().await?;
    Kubelet::add_pod(&fixture.fleet.cluster("cluster1").api, name).await?;
    Ok(fixture)
}

pub async fn set_mode(fleet: &Fleet, cluster: &str, mode: &str) -> Result<()> {
    fleet.hub_api.patch(format!("{SPOKES}/{cluster}"), json!({"spec": {"recording": mode}})).await.map(drop)
}

/// The id in the one line of notice.
pub fn id_in(notice: &str) -> Result<&str> {
    let line = notice.strip_prefix("spokegate: this session ").and_then(|line| line.strip_suffix('\n'));
    let id = line.filter(|line| !line.contains('\n')).and_then(|line| line.split_once(" recorded as "));
    Ok(id.with_context(|| format!("no notice: {notice:?}"))?.1.trim_end())
}

/// Opens a session, and returns it with the id of its recording.
pub async fn recorded(call: Call, subprotocol: &str) -> Result<(Channels, String)> {
    let mut session = Channels::open(call, subprotocol).await?;
    // So that a session with no notice answers too.
    session.send(STDIN, b"?").await?;
    let (_, notice) = with_timeout("the notice", session.receive()).await??;
    let id = id_in(&String::from_utf8(notice)?)?.to_owned();
    session.expect(STDOUT, "?").await?;
    Ok((session, id))
}

pub struct Stored {
    pub start: Value,
    /// Null while it is open.
    pub end: Value,
    pub cast: String,
}

impl Stored {
    pub fn read(fleet: &Fleet, id: &str) -> Result<Self> {
        let seconds = id.split_once('-').context("no id")?.0.parse()?;
        let date = time::OffsetDateTime::from_unix_timestamp(seconds)?.date();
        let day = fleet.store_dir().join(format!("recordings/v1/date={date}"));
        let index = |kind| anyhow::Ok(serde_json::from_slice(&fs::read(day.join(format!("index/{id}.{kind}.json")))?)?);
        let end: Value = index("end").unwrap_or_default();
        let paths = (0..).map(|number| day.join(format!("parts/{id}/{number:08}.cast.zst")));
        let paths: Vec<PathBuf> = paths.take_while(|path| path.exists()).collect();
        ensure!(end.is_null() || end["parts"] == paths.len(), "{} parts of {end}", paths.len());
        let parts = paths.iter().map(fs::read).collect::<Result<Vec<_>, _>>()?.concat();
        Ok(Self { start: index("start")?, end, cast: String::from_utf8(zstd::decode_all(&parts[..])?)? })
    }

    pub async fn finished(fleet: &Fleet, id: &str) -> Result<Self> {
        let read = || async { Some(Self::read(fleet, id)?).filter(|it| !it.end.is_null()).context("it has no end") };
        eventually("the recording is in the store", read).await
    }

    /// The text of all events with this code.
    pub fn events(&self, code: &str) -> String {
        let events = self.cast.lines().skip(1).map(|line| serde_json::from_str::<(f64, String, String)>(line).unwrap());
        events.filter(|event| event.1 == code).map(|event| event.2).collect()
    }
}

/// The stored records of this `stage` for which `wanted` holds, once there are `count`.
pub async fn records(fleet: &Fleet, stage: &str, count: usize, wanted: impl Fn(&Value) -> bool) -> Result<Vec<Value>> {
    let read = || async {
        let mut records = fleet.stored_records()?;
        records.retain(|record| record["stage"] == stage && wanted(record));
        ensure!(records.len() == count, "{records:?}");
        Ok(records)
    };
    eventually("the records are in the store", read).await
}

pub async fn end_record(fleet: &Fleet, audit_id: &str) -> Result<Value> {
    Ok(records(fleet, "end", 1, |record| record["auditID"] == audit_id).await?.remove(0))
}
