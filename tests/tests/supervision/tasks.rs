//! A task that panics or hangs. The faults are injected through a file that only debug builds read.

use std::{fs, path::PathBuf};

use super::*;

const PANICS: &str = "spokegate_task_failures_total{kind=\"panic\"}";
const HANGS: &str = "spokegate_task_failures_total{kind=\"hang\"}";

async fn fault_file(fleet: &Fleet, pod: &Pod) -> Result<PathBuf> {
    let path = fleet.file(&format!("{}-fault", pod.name), "")?;
    pod.sidecar.set_env("SPOKEGATE_TEST_FAULT_FILE", &path.to_string_lossy());
    restart_sidecar(pod).await?;
    Ok(path)
}

#[tokio::test]
async fn a_panic_takes_the_replica_out_of_service_unless_it_is_in_the_task_of_one_cluster() -> Result<()> {
    let fleet = Fleet::builder().start().await?;
    let (pod, alice) = (fleet.hub.pod(0), alice(&fleet));
    let fault = fault_file(&fleet, &pod).await?;
    wait_until_served(&fleet).await?;
    let suspend = async |suspended: bool| {
        fleet
            .hub_api
            .patch("/apis/spokegate.io/v1alpha1/spokes/cluster1", json!({"spec": {"suspended": suspended}}))
            .await
    };

    fs::write(&fault, "panic Spoke reconciler")?;
    suspend(true).await?;
    eventually("the panic is counted", || async { (pod.metric(PANICS).await? > 0.0).then_some(()).context("not yet") })
        .await?;
    probes(&pod).get("/healthz").send().await?.success()?;
    fs::write(&fault, "")?;
    fleet.wait_for_reason("cluster1", "Ready", "Suspended").await?;
    suspend(false).await?;
    wait_until_served(&fleet).await?;

    let watch = alice.get("/cluster1/api/v1/namespaces/demo/configmaps?watch=1").stream().await?;
    assert_eq!(watch.status, 200);
    // It applies revocations.
    fs::write(&fault, "panic client CA reconciler")?;
    fleet.trust_callers_of(&Authority::new("callers")?).await?;
    for probe in ["/healthz", "/readyz"] {
        wait_for_failure(&probes(&pod), probe, "\"client CA reconciler\" has panicked").await?;
    }
    wait_for_failure(&alice, "/cluster1/version", "client CA reconciler").await?;
    with_timeout("the end of the watch", watch.collect()).await?.ok();

    fs::write(&fault, "")?;
    restart_sidecar(&pod).await?;
    wait_until_served(&fleet).await
}

#[tokio::test]
async fn a_hang_fails_liveness_but_an_outage_or_a_stopped_process_does_not() -> Result<()> {
    let fleet = Fleet::builder().hub_replicas(2).agent_replicas(2).start().await?;
    let agents = &fleet.cluster("cluster1").agent;
    let [stalled, cut_off, blocked, stopped] = [fleet.hub.pod(0), fleet.hub.pod(1), agents.pod(0), agents.pod(1)];
    let (stall, block) = tokio::try_join!(fault_file(&fleet, &stalled), fault_file(&fleet, &blocked))?;

    stopped.sidecar.signal(Signal::SIGSTOP)?;
    fs::write(stall, "stall client CA reconciler")?;
    fleet.trust_callers_of(&Authority::new("callers")?).await?;
    wait_for_metric(&cut_off, "spokegate_client_ca_certificates", 1.0).await?;
    // Requests to it now get no answer at all.
    fleet.hub_api.process.signal(Signal::SIGSTOP)?;
    fs::write(&block, "block heartbeat")?;

    wait_for_failure(&probes(&stalled), "/healthz", "\"client CA reconciler\" has work and makes no progress").await?;
    // The agent has one thread for all its tasks.
    wait_for_failure(&probes(&blocked), "/healthz", "\"heartbeat\" blocks its thread").await?;
    stopped.sidecar.signal(Signal::SIGCONT)?;
    fleet.hub_api.process.signal(Signal::SIGCONT)?;
    fs::write(&block, "")?;
    wait_for_status(&probes(&blocked), "/healthz", 200).await?;
    for pod in [cut_off, stopped] {
        pod.wait_until_ready().await?;
        assert_eq!(pod.metric(HANGS).await?, 0.0, "{}", pod.sidecar.log());
    }
    wait_for_failure(&alice(&fleet).at(stalled.addresses.users), "/cluster1/version", "client CA reconciler").await?;
    Ok(())
}
