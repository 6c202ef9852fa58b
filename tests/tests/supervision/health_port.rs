//! The bound on connections to the health port.

use futures::future::try_join_all;
use tokio::net::TcpStream;

use super::*;

#[tokio::test]
async fn idle_connections_to_the_health_port_are_bounded_and_fail_no_probe() -> Result<()> {
    let (fleet, _serial) = fleet().await?;
    let pod = fleet.hub.pod(0);
    let descriptors = || usage::descriptors(pod.sidecar.pid().context("it has ended")?);
    let before = descriptors()?;
    let _idle = try_join_all((0..400).map(|_| TcpStream::connect(pod.addresses.health))).await?;
    probes(&pod).get("/healthz").send().await?.success()?;
    assert!(descriptors()? < before + 200);
    Ok(())
}
