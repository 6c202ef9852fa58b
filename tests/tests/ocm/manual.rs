//! The kubectl commands of the OCM guide, but for those that need a garbage collector.

use anyhow::{Context, Result};
use serde_json::json;
use spokegate_tests::{Markdown, ocm::*};

use crate::fixture::*;

const PAGE: Markdown<'static> = Markdown(include_str!("../../../docs/guides/ocm.md"));
/// In place of the page's `cluster1`.
const NAME: &str = "from-the-guide";

fn columns(table: &str) -> Vec<&str> {
    table.lines().next().unwrap_or_default().split_whitespace().collect()
}

#[tokio::test]
async fn the_guides_commands_hand_a_cluster_over_and_list_it() -> Result<()> {
    let api = HUB.get().await?.api();
    let kubectl = async |command: &str| {
        let args = command.strip_prefix("kubectl ").context("it is not kubectl")?.replace("cluster1", NAME);
        api.kubectl().run(args.split_whitespace()).await
    };
    api.apply(json!({"apiVersion": "spokegate.io/v1alpha1", "kind": "Spoke", "metadata": {"name": NAME}, "spec": {}}))
        .await?;
    register(api, NAME, true, json!({})).await?;
    wait_for_condition(api, NAME, "Available", "False", "SpokeNotManaged").await?;

    kubectl(&PAGE.section("Hand over a cluster that you joined yourself")?.scripts().concat()).await?;
    report(api, NAME, &new_key()?).await?;
    wait_for(api, &spoke_path(NAME), "/metadata/labels/spokegate.io~1managed-by", json!("ocm")).await?;

    let list = PAGE.shown_commands().pop().context("the guide has no commands")?;
    let printed = kubectl(&list.command).await?;
    assert_eq!(columns(&printed), columns(&list.output));
    assert!(printed.contains(NAME), "{printed}");
    Ok(())
}
