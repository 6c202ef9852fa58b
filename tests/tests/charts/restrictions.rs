//! A cluster's owner who restricts the hub gets the whole restriction, with no second value to remember.

use anyhow::{Result, ensure};
use serde_json::json;
use spokegate_api::settings::AgentSettings;
use spokegate_tests::{Chart, Client, Fleet, Recorder, eventually};
use spokegate_types::config::{Access, Mapping};

use crate::{render, values::settings};

#[tokio::test]
async fn each_restriction_on_the_hub_makes_rbac_the_loosest_access() -> Result<()> {
    for (mut values, access) in [
        (json!({"identity": {"allowedUsers": ["ann"]}}), Access::Open),
        (json!({"identity": {"prefix": "hub:"}}), Access::Rbac),
        (json!({"identity": {"impersonateOnly": {"users": ["ann"], "groups": ["dev"]}}}), Access::Rbac),
        (json!({"enableImpersonation": false}), Access::Rbac),
    ] {
        let agent: AgentSettings = settings(&render(Chart::Agent, values.clone()).await?)?;
        assert_eq!(agent.services.loosest_access, access, "{values}");
        values["services"] = json!({"loosestAccess": "authenticated"});
        let agent: AgentSettings = settings(&render(Chart::Agent, values.clone()).await?)?;
        assert_eq!(agent.services.loosest_access, Access::Authenticated, "{values}");
    }
    Ok(())
}

#[tokio::test]
async fn a_restricted_hub_cannot_open_a_service_unless_the_owner_allows_it() -> Result<()> {
    let open = json!({"exposedServices": [{"namespace": "demo", "service": "web", "access": "open"}]});
    let narrowed = json!({"identity": {"prefix": "hub:"}});
    let fleet = Fleet::builder().hub_values(open).agent_values(narrowed).start().await?;
    let (cluster, service) = (fleet.cluster("cluster1"), Recorder::http()?);
    cluster.api.external_service("demo", "web", service.port()).await?;
    let answers = async |client: Client, path: &str, status: u16| {
        let url = format!("/cluster1/api/v1/namespaces/demo/services/http:web/proxy-service/{path}");
        eventually(&format!("{path} gets a {status}"), || async {
            let answer = client.get(&url).send().await?;
            ensure!(answer.status == status, "{answer:?}");
            Ok(())
        })
        .await
    };

    cluster.api.bind(Some("demo"), "edit", "User", "hub:alice").await?;
    answers(fleet.client().token(fleet.alice()), "bound", 200).await?;
    answers(fleet.client().token(fleet.hub_api.token("admin")), "unbound", 403).await?;
    answers(fleet.client(), "anonymous", 401).await?;
    assert!(!service.saw("/unbound") && !service.saw("/anonymous"));

    cluster.agent.upgrade(json!({"services": {"loosestAccess": "open"}})).await?;
    answers(fleet.client(), "anonymous", 200).await
}

#[tokio::test]
async fn one_more_reserved_prefix_drops_none_of_the_others() -> Result<()> {
    let values = json!({"identity": {"reservedPrefixes": ["ops-", "system:"]}});
    let agent: AgentSettings = settings(&render(Chart::Agent, values).await?)?;
    assert_eq!(agent.identity.reserved_prefixes, [Mapping::default().reserved_prefixes, vec!["ops-".into()]].concat());
    Ok(())
}
