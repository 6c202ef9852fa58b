//! When compression is on.

use std::time::Duration;

use anyhow::Result;
use serde_json::json;
use spokegate_tests::*;

use crate::fixture::{SLOW, Spoke, fleet, link};

#[tokio::test]
async fn it_is_off_on_a_fast_link_unless_the_spoke_says_on_and_follows_a_change_of_transport() -> Result<()> {
    let mut spoke = Spoke::join("near", Duration::ZERO).await?;
    spoke.until_compressed(false).await?;
    for (setting, expected) in [("on", true), ("auto", false)] {
        spoke.set_spec(json!({"compression": setting})).await?;
        spoke.until_compressed(expected).await?;
    }
    assert!(spoke.set_spec(json!({"compression": "gzip"})).await.is_err());

    let tunnels = std::mem::replace(&mut spoke.port, link(SLOW).to_cluster(spoke.cluster.agent.first_addresses.envoy)?);
    spoke.set_spec(json!({"transport": "direct", "direct": {"address": spoke.port.address}})).await?;
    eventually("a request takes the slow link", || async {
        let (response, bytes) = spoke.port.bytes_of(spoke.get("/openapi/v3/api/v1").send()).await?;
        let length = response.success()?.body.len();
        anyhow::ensure!((length / 32..length / 5).contains(&bytes), "{bytes} bytes for {length}");
        Ok(())
    })
    .await?;
    spoke.port = tunnels;
    spoke.set_spec(json!({"transport": "builtin"})).await?;
    spoke.until_compressed(false).await
}

#[tokio::test]
async fn it_is_on_on_a_slow_link_unless_the_spoke_says_off() -> Result<()> {
    let spoke = Spoke::join("far", SLOW).await?;
    spoke.until_compressed(true).await?;
    assert_eq!(spoke.fleet.spoke("far").await?["spec"]["compression"], "auto");
    spoke.set_spec(json!({"compression": "off"})).await?;
    spoke.until_compressed(false).await
}

#[tokio::test]
async fn the_chart_refuses_secrets_and_subresources() -> Result<()> {
    let hub = &fleet().await?.hub;
    for resource in ["secrets", "secrets.", "pods/log", "*"] {
        let refused = hub.configure(json!({"compression": {"extraResources": [resource]}})).await;
        assert!(format!("{refused:?}").contains("extraResources"), "{resource}: {refused:?}");
    }
    Ok(())
}
