//! Where and when the hub gives a policy's group.

use anyhow::Result;
use serde_json::json;
use spokegate_tests::*;

use super::fixture::*;

#[tokio::test]
async fn rule_14_no_caller_brings_a_reserved_group_along() -> Result<()> {
    let fixture = FIXTURE.get().await?;
    let (fleet, group) = (&fixture.fleet, "spokegate:access:any");
    let alice = fleet.client().token(fleet.alice());
    let certified = |group| anyhow::Ok(fleet.client().certificate(&fixture.authority.client("smuggler", &[group])?));
    everywhere(fleet, &certified("other")?, 200, async |it| status(it, "/cluster1/api").await).await?;
    let robot = fleet.client().token(fleet.passing_token("cluster1", "default", "smuggler").await?);
    for target in ["/cluster1/api", "/_fleet/all/version"] {
        let as_group =
            |client: &Client| client.get(target).header("impersonate-user", "a").header("impersonate-group", group);
        let mut calls = vec![
            fixture.user("smuggler", &[group])?.get(target),
            certified(group)?.get(target),
            fleet.client().token(fleet.hub_api.token("smuggler")).get(target),
            as_group(&alice),
        ];
        calls.extend((target == "/cluster1/api").then(|| as_group(&robot)));
        for call in calls {
            let refusal = call.send().await?.status_message(403)?;
            assert!(refusal.contains("only the gateway gives the group"), "{refusal}");
        }
    }
    Ok(())
}

#[tokio::test]
async fn rule_14_a_policy_gives_its_group_only_while_it_holds_and_its_end_cuts_only_its_streams() -> Result<()> {
    let fixture = FIXTURE.get().await?;
    let (fleet, hub) = (&fixture.fleet, &fixture.fleet.hub_api);
    let (member, other) = (fixture.user("member", &["team"])?, fixture.user("outsider", &["teams"])?);
    let on_both = async |it: &Client| Ok([policies_on(it, "cluster1").await?, policies_on(it, "twin").await?]);
    let mut from_before = Open::of(fleet, &member, "cluster1").await?;

    // The agents' values allow no role.
    let spec = json!({"subjects": {"groups": ["team"]}, "allClusters": true, "standing": true});
    let mut unbound = spec.clone();
    unbound["role"] = json!({"clusterRole": "view", "clusterWide": true});
    hub.apply(object("AccessPolicy", "unbound", unbound)).await?;
    hub.apply(object("AccessPolicy", "team", spec)).await?;
    everywhere(fleet, &member, ["team", "team"], on_both).await?;
    assert_eq!(on_both(&other).await?, ["", ""]);
    let (on_prod, mut on_lab) = (Open::of(fleet, &member, "cluster1").await?, Open::of(fleet, &member, "twin").await?);

    let but_prod = json!({"matchExpressions": [{"key": "env", "operator": "NotIn", "values": ["prod"]}]});
    hub.patch(format!("{POLICIES}/team"), json!({"spec": {"allClusters": null, "clusterSelector": but_prod}})).await?;
    assert_eq!(on_prod.end(fleet).await?, "its access by the AccessPolicy \"team\" has ended");
    everywhere(fleet, &member, ["", "team"], on_both).await?;
    on_lab.are_live(fleet).await?;

    let check = member.get("/_fleet/access/check?cluster=twin").send().await?.ok()?;
    let not_bound = "the cluster's agent has not bound its role; the policy's status says why";
    let policies = json!([
        {"name": "team", "granted": true, "reason": "it is a standing policy"},
        {"name": "unbound", "granted": false, "reason": not_bound},
    ]);
    assert_eq!(check, json!({"user": "oidc:member", "cluster": "twin", "locks": [], "policies": policies}));
    let about_member = "/_fleet/access/check?cluster=twin&user=oidc:member&group=team";
    assert!(other.get(about_member).send().await?.status_message(403)?.contains("\"list\" on accesspolicies"));
    other.get("/_fleet/access/check?cluster=twin&group=team").send().await?.status_message(403)?;
    let check = fleet.client().token(hub.token("admin")).get(about_member).send().await?.ok()?;
    assert!(check["policies"].as_array().is_some_and(|all| all.contains(&policies[0])), "{check}");

    hub.patch(format!("{POLICIES}/team"), json!({"metadata": {"finalizers": ["example.com/slow"]}})).await?;
    hub.delete(format!("{POLICIES}/team")).await?;
    on_lab.end(fleet).await?;
    everywhere(fleet, &member, ["", ""], on_both).await?;
    from_before.are_live(fleet).await
}

#[tokio::test]
async fn a_request_is_hinted_at_and_audited_and_its_revocation_ends_its_streams() -> Result<()> {
    let fixture = FIXTURE.get().await?;
    let (fleet, client) = (&fixture.fleet, fixture.user("oncall", &[])?);
    let secrets = "/cluster1/api/v1/namespaces/demo/secrets";
    fleet.cluster("cluster1").api.bind(Some("demo"), "edit", "Group", "spokegate:access:oncall").await?;
    fleet.hub_api.apply(on_request("oncall", "oidc:oncall")).await?;
    let hint = "299 - \"spokegate: You may ask for temporary access: \
                spokegate access request oncall --cluster cluster1 --reason <why>\"";
    let warning =
        async |it: &Client| Ok(it.get(secrets).send().await?.header("warning").unwrap_or_default().to_owned());
    everywhere(fleet, &client, hint, warning).await?;

    let name = request_access(&client, "oncall", "1h").await?;
    everywhere(fleet, &client, 200, async |it| status(it, secrets).await).await?;
    let open = Open::of(fleet, &client, "cluster1").await?;
    let (id, revoke) =
        (open.id.clone(), client.post(format!("/_fleet/access/requests/{name}/revoke")).json(&json!({})));
    revoke.header("audit-id", "revocation").send().await?.ok()?;
    open.end(fleet).await?;
    everywhere(fleet, &client, 403, async |it| status(it, secrets).await).await?;
    assert_eq!(audited(fleet, &id).await?["accessRequests"], json!([{"name": name, "reason": "INC-42 \"now\""}]));
    assert_eq!(audited(fleet, "revocation").await?["user"], "oidc:oncall");
    Ok(())
}

#[tokio::test]
async fn the_access_api_takes_only_a_hub_identity_in_its_own_name() -> Result<()> {
    let fleet = &FIXTURE.get().await?.fleet;
    let (target, alice) = ("/_fleet/access/requests", fleet.client().token(fleet.alice()));
    let robot = fleet.client().token(fleet.passing_token("cluster1", "default", "asker").await?);
    assert_eq!([status(&robot, target).await?, status(&fleet.client(), target).await?], [401, 401]);
    let refusal = alice.get(target).header("impersonate-user", "lead").send().await?.status_message(403)?;
    assert!(refusal.contains("leave out --as"), "{refusal}");
    alice.post(target).header("content-type", "text/plain").body("{}").send().await?.status_message(415)?;
    alice.get(target).send().await?.ok().map(drop)
}
