//! The hub pod's third container.

use anyhow::{Result, ensure};
use spokegate_tests::eventually;

use crate::{lab::Lab, traffic::Operator};

pub async fn it_answers_a_query_with_no_token_and_no_sight_of_the_state_folder(lab: &Lab) -> Result<()> {
    let operator = Operator::new(lab).await?;
    let query = || async { operator.client.get("/_fleet/only/cluster1/api/v1/namespaces").send().await?.ok() };
    let list = eventually("the fleet API answers", query).await?.to_string();
    ensure!(list.contains("\"kube-system@cluster1\""), "{list}");

    let files = async |container| {
        let find = "find /run/spokegate /run/spokegate-fleet /var/run/secrets ! -type d 2>/dev/null; true";
        lab.run(&format!("kubectl -n spokegate exec deployment/spokegate-hub -c {container} -- sh -c '{find}'")).await
    };
    let (sidecar, fleet_api) = (files("sidecar").await?, files("fleet-api").await?);
    ensure!(sidecar.contains("/serviceaccount/token") && sidecar.contains("/xds/certificate.json"), "{sidecar}");
    let mut seen: Vec<_> = fleet_api.lines().collect();
    seen.sort_unstable();
    ensure!(seen == ["/run/spokegate-fleet/api.sock", "/run/spokegate-fleet/inner.sock"], "{fleet_api}");
    Ok(())
}
