//! A search of one day's records for one user, with the CLI, through the gateway, in a folder store.

use std::{
    fs,
    io::Write,
    path::Path,
    time::{Duration, Instant, SystemTime},
};

use anyhow::{Result, ensure};
use serde_json::json;
use spokegate_audit::layout::{Hour, compress};
use spokegate_tests::{Fleet, Tool, eventually, kubeconfig, usage};

/// One replica writes a batch every 5 s.
const BATCHES_PER_HOUR: usize = 720;
const USERS: u64 = 1000;
const WANTED_USER: u64 = 7;
/// Each has quotes in its text, and a line with an escape is parsed whoever its user is.
const REFUSALS_IN_100: u64 = 2;

struct Day {
    fleet: Fleet,
    cli: Tool,
    /// How many records the user has.
    matches: usize,
}

/// For each round, the seconds that a search takes, and the most memory that the fleet API has had so far, in MiB.
pub async fn measure(records: usize, rounds: usize) -> Result<Vec<[f64; 2]>> {
    let (day, mut samples) = (Day::start(records).await?, Vec::new());
    for _ in 0..rounds {
        samples.push(day.round().await?);
    }
    Ok(samples)
}

impl Day {
    async fn start(records: usize) -> Result<Self> {
        let fleet = Fleet::builder().name("bench-search").audit_store().start().await?;
        fleet.hub_api.bind(None, "spokegate-auditor", "User", "alice").await?;
        let (store, now) = (fleet.store_dir(), SystemTime::now());
        let write = move |ago| write_hour(&store, Hour::of(now - Duration::from_hours(ago)), records.div_ceil(24));
        let matches = tokio::task::spawn_blocking(|| (1..=24).map(write).sum::<Result<usize>>()).await??;
        let user = json!({"token": fleet.alice()});
        let config = kubeconfig("cluster1", fleet.users_address, &fleet.ca_file(), user);
        let config = config.replace(&fleet.url(), &format!("{}/cluster1", fleet.url()));
        let cli = fleet.spokegate().env("KUBECONFIG", fleet.file("auditor.kubeconfig", &config)?);
        let day = Self { fleet, cli, matches };
        eventually("alice may search", || day.search(&["--since", "1s"])).await?;
        Ok(day)
    }

    async fn round(&self) -> Result<[f64; 2]> {
        let (pod, start) = (self.fleet.hub.pod(0), Instant::now());
        let (pids, user) = (usage::pids([&pod.fleet_api])?, user(WANTED_USER));
        let before = usage::cpu_seconds(&pids)?;
        let found = self.search(&["--user", &user, "--since", "2d"]).await?.lines().count();
        let (seconds, cpu) = (start.elapsed().as_secs_f64(), usage::cpu_seconds(&pids)? - before);
        ensure!(found == self.matches, "the search found {found} of {} records", self.matches);
        eprintln!("The search found {found} records in {seconds:.1} s, with {cpu:.1} s of the fleet API's CPU time.");
        Ok([seconds, usage::peak_mebibytes(pids[0])?])
    }

    async fn search(&self, terms: &[&str]) -> Result<String> {
        self.cli.run(["audit", "-o", "json"].iter().chain(terms)).await
    }
}

fn user(number: u64) -> String {
    format!("oidc:user-{number}@example.com")
}

/// Returns how many of the records are the wanted user's.
fn write_hour(store: &Path, hour: Hour, records: usize) -> Result<usize> {
    fs::create_dir_all(store.join(hour.folder().as_ref()))?;
    let (mut matches, mut lines) = (0, Vec::new());
    let batches = BATCHES_PER_HOUR.min(records.div_ceil(100));
    for batch in 0..batches {
        lines.clear();
        for number in batch * records / batches..(batch + 1) * records / batches {
            let time = hour.start() + Duration::from_hours(1).mul_f64(number as f64 / records as f64);
            let caller = rand::random_range(0..USERS);
            matches += usize::from(caller == WANTED_USER);
            write_record(&mut lines, time, caller)?;
        }
        fs::write(store.join(hour.batch(&format!("bench-{batch:03}")).as_ref()), compress(&lines)?)?;
    }
    Ok(matches)
}

/// With the fields of a read of a pod, as the hub writes them.
fn write_record(lines: &mut Vec<u8>, time: SystemTime, caller: u64) -> Result<()> {
    let (time, user, hex) =
        (humantime::format_rfc3339_millis(time), user(caller), format!("{:032x}", rand::random::<u128>()));
    let id = [&hex[..8], &hex[8..12], &hex[12..16], &hex[16..20], &hex[20..]].join("-");
    let [cluster, team, pod, bytes, milliseconds] =
        [200_u32, 50, 1 << 20, 50_000, 90].map(|n| rand::random_range(0..n));
    let (refusal, status) = match rand::random_range(0..100_u64) < REFUSALS_IN_100 {
        true => (r#""refusal":"cluster \"edge\" is offline: no agent is connected","#, 503),
        false => ("", 200),
    };
    let (cluster, namespace, name) = (format!("cluster-{cluster}"), format!("team-{team}"), format!("web-{pod:05x}"));
    write!(lines, r#"{{"time":"{time}","stage":"end","source":"10.4.{}.{}","#, caller / 256, caller % 256)?;
    write!(lines, r#""id":"{id}","auditID":"{id}","signIn":"oidc","user":"{user}","method":"GET","#)?;
    write!(lines, r#""path":"/{cluster}/api/v1/namespaces/{namespace}/pods/{name}","cluster":"{cluster}","#)?;
    write!(lines, r#""verb":"get","namespace":"{namespace}","resource":"pods","name":"{name}",{refusal}"#)?;
    Ok(writeln!(
        lines,
        r#""status":{status},"bytesIn":0,"bytesOut":{bytes},"milliseconds":{milliseconds},"flags":"-"}}"#
    )?)
}
