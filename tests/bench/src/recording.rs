//! What recording costs a shell. One fleet has two Spokes on one API server, and one of them requires it.

use std::time::Instant;

use anyhow::{Result, ensure};
use futures::{StreamExt, TryStreamExt, stream};
use serde_json::json;
use spokegate_tests::{
    Fleet,
    kubelet::{Channels, Kubelet, STDERR, STDOUT},
    usage, with_timeout,
};

use crate::percentile::percentile;

const RECORDED: &str = "cluster1";
const PLAIN: &str = "plain";
const KEYSTROKES: usize = 1000;

pub struct Shells {
    fleet: Fleet,
    _kubelet: Kubelet,
}

impl Shells {
    pub async fn start(workers: usize) -> Result<Self> {
        let builder = Fleet::builder().name("bench-recording").workers(workers).audit_store();
        let fleet = builder.spoke_spec(RECORDED, json!({"recording": "required"})).start().await?;
        let api = fleet.cluster(RECORDED).api.clone();
        fleet.add_cluster_on(PLAIN, &api).await?;
        fleet.join(PLAIN).await?;
        let kubelet = Kubelet::start(&api).await?;
        Kubelet::add_pod(&api, "bench").await?;
        Ok(Self { fleet, _kubelet: kubelet })
    }

    async fn open(&self, cluster: &str, command: &str) -> Result<Channels> {
        let url = format!("/{cluster}/api/v1/namespaces/demo/pods/bench/exec?stdin=1&stdout=1&stderr=1&{command}");
        let call = self.fleet.client().token(self.fleet.alice()).get(url);
        let mut shell = Channels::open(call, "v4.channel.k8s.io").await?;
        if cluster == RECORDED {
            ensure!(with_timeout("the notice", shell.receive()).await??.0 == STDERR, "the shell is not recorded");
        }
        Ok(shell)
    }

    /// How much longer the median echo takes while recorded, in milliseconds. The two shells take turns.
    pub async fn echo(&self) -> Result<f64> {
        let mut shells = [self.open(PLAIN, "command=cat").await?, self.open(RECORDED, "command=cat").await?];
        let mut times = [Vec::new(), Vec::new()];
        for _ in 0..KEYSTROKES {
            for (shell, times) in shells.iter_mut().zip(&mut times) {
                let began = Instant::now();
                shell.echoes("k").await?;
                times.push(began.elapsed().as_secs_f64() * 1e3);
            }
        }
        let [plain, recorded] = times.map(|times| [50.0, 99.0].map(|percent| percentile(&times, percent)));
        eprintln!("Median and p99 of an echo: {plain:.2?} ms, and {recorded:.2?} ms while recorded.");
        Ok(recorded[0] - plain[0])
    }

    /// KiB for each of `count` shells, and then the growth in MiB from the first quarter to the last, while one more prints
    /// `mebibytes`. Both are of hub Envoy and the fleet API together.
    pub async fn memory(&self, count: usize, mebibytes: usize) -> Result<[f64; 2]> {
        let pod = self.fleet.hub.pod(0);
        let pids = usage::pids([&pod.envoy, &pod.fleet_api])?;
        let before = usage::anonymous_mebibytes(&pids)?;
        let open = |_| async {
            let mut shell = self.open(RECORDED, "command=cat").await?;
            shell.echoes("$ ls\r\n".repeat(100)).await.map(|()| shell)
        };
        let _shells: Vec<Channels> = stream::iter(0..count).map(open).buffer_unordered(8).try_collect().await?;
        let each = (usage::anonymous_mebibytes(&pids)? - before) * 1024.0 / count as f64;

        let mut printing = self.open(RECORDED, &format!("command=log&command={mebibytes}")).await?;
        let (began, mut received, mut samples) = (Instant::now(), 0, Vec::new());
        while received < mebibytes << 20 {
            let (channel, bytes) = with_timeout("output", printing.receive()).await??;
            ensure!(channel == STDOUT, "the output ended after {received} bytes");
            received += bytes.len();
            if received >> 20 > samples.len() {
                samples.push(usage::anonymous_mebibytes(&pids)?);
            }
        }
        let quarters: Vec<f64> = samples.chunks(mebibytes / 4).map(|samples| percentile(samples, 50.0)).collect();
        let rate = received as f64 / 1e6 / began.elapsed().as_secs_f64();
        eprintln!(
            "It printed {rate:.0} MB/s. MiB before the shells: {before:.1}, and in each quarter: {quarters:.1?}."
        );
        Ok([each, quarters[3] - quarters[0]])
    }
}
