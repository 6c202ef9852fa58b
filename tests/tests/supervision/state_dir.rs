//! A state directory that is wiped, or cannot be written.

use std::fs;

use super::*;

#[tokio::test]
async fn removed_files_are_written_again_and_removed_sockets_restart_their_owner() -> Result<()> {
    let (fleet, _serial) = fleet().await?;
    for pod in [fleet.hub.pod(0), fleet.cluster("cluster1").agent.pod(0)] {
        // A sidecar keeps the files of its predecessor.
        restart_sidecar(&pod).await?;
        let mut files = vec![pod.state_dir.join("envoy.json")];
        files.extend(fs::read_dir(pod.state_dir.join("xds"))?.flatten().map(|entry| entry.path()));
        let all_exist = || async { files.iter().try_for_each(|file| Ok(fs::metadata(file).map(drop)?)) };
        files.iter().try_for_each(fs::remove_file)?;
        eventually("the files are back", all_exist).await?;
        wait_until_served(fleet).await?;

        // The sidecar would write files while they are being removed.
        let wiped = pod.state_dir.with_extension("wiped");
        fs::rename(&pod.state_dir, &wiped)?;
        fs::remove_dir_all(wiped)?;
        wait_for_failure(&probes(&pod), "/healthz", ".sock was removed").await?;
        pod.envoy.wait().await?;
        eventually("the files are back", all_exist).await?;
        pod.envoy.start()?;
        restart_sidecar(&pod).await?;
        wait_until_served(fleet).await?;
    }
    Ok(())
}

#[tokio::test]
async fn a_file_that_cannot_be_written_is_reported_by_its_cause_until_it_can() -> Result<()> {
    let (fleet, _serial) = fleet().await?;
    let (pod, callers) = (fleet.hub.pod(0), Authority::new("callers")?);
    let cause = "xds/trust.json: Is a directory";
    // Unlike a file's mode, this stops root too.
    let obstacle = pod.state_dir.join("xds/trust.draft");
    fs::create_dir(&obstacle)?;
    let source = fleet.trust_callers_of(&callers).await?;
    fleet.hub_api.event_about(NAMESPACE, "StateWriteFailed", cause).await?;
    pod.wait_until_unready(cause).await?;
    wait_for_failure(&alice(fleet), "/cluster1/version", cause).await?;

    pod.sidecar.kill();
    pod.sidecar.start()?;
    pod.wait_until_unready(cause).await?;
    for probe in ["/startupz", "/healthz"] {
        probes(&pod).get(probe).send().await?.success()?;
    }
    fs::remove_dir(obstacle)?;
    wait_for_status(&fleet.client().certificate(&callers.client("carol", &[])?), "/cluster1/version", 200).await?;
    fleet.hub_api.delete(source).await
}
