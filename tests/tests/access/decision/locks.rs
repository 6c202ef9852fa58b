//! Whom a Lock refuses, and whose streams it ends.

use anyhow::{Result, ensure};
use serde_json::json;
use spokegate_tests::*;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};

use super::fixture::*;

#[tokio::test]
async fn rule_16_a_lock_beats_every_grant_by_any_credential_and_whatever_as_says() -> Result<()> {
    let fixture = FIXTURE.get().await?;
    let (fleet, hub) = (&fixture.fleet, &fixture.fleet.hub_api);
    let spec = json!({"subjects": {"users": ["bob"]}, "allClusters": true, "standing": true});
    hub.apply(object("AccessPolicy", "bobs", spec)).await?;
    let callers = [
        fleet.client().token(hub.token("bob")),
        fleet.client().certificate(&fixture.authority.client("bob", &[])?),
        fixture.user("contractor", &["contractors"])?,
        fleet.client().token(fleet.passing_token("cluster1", "default", "leaked").await?),
    ];
    everywhere(fleet, &callers[0], "bobs", async |it| policies_on(it, "cluster1").await).await?;
    let mut streams = Vec::new();
    for client in &callers {
        streams.push(Open::of(fleet, client, "cluster1").await?);
    }
    let fleet_watch = callers[0].http2().get("/_fleet/all/api/v1/namespaces/demo/pods?watch=1").stream().await?;
    assert_eq!(fleet_watch.status, 200);
    let mut bystander = Open::of(fleet, &fixture.user("bob", &[])?, "cluster1").await?;

    let users = ["bob", "system:serviceaccount:default:leaked"];
    hub.apply(object("Lock", "bob", json!({"users": users, "groups": ["contractors"], "message": "left the company"})))
        .await?;
    for open in streams {
        assert_eq!(open.end(fleet).await?, "its caller is locked out by the Lock \"bob\"");
    }
    assert!(format!("{:?}", fleet_watch.collect().await).contains("the stream broke"));
    let refusal = "spokegate: you are locked out by the Lock \"bob\": left the company";
    for client in &callers {
        let as_alice = async |it: &Client| {
            it.get("/cluster1/api").header("impersonate-user", "alice").send().await?.status_message(403)
        };
        everywhere(fleet, client, refusal, as_alice).await?;
    }
    for target in
        ["/twin/api", "/_fleet/clusters", "/_fleet/all/version", "/_fleet/access/requests", "/_fleet/access/check"]
    {
        assert_eq!(callers[0].get(target).send().await?.status_message(403)?, refusal, "{target}");
    }
    bystander.are_live(fleet).await?;

    hub.patch(format!("{LOCKS}/bob"), json!({"spec": {"until": "2020-01-01T00:00:00Z"}})).await?;
    everywhere(fleet, &callers[0], "bobs", async |it| policies_on(it, "cluster1").await).await
}

#[tokio::test]
async fn rule_16_a_lock_with_a_selector_follows_the_labels_and_hides_its_clusters() -> Result<()> {
    let fixture = FIXTURE.get().await?;
    let (fleet, hub, client) = (&fixture.fleet, &fixture.fleet.hub_api, fixture.user("intern", &[])?);
    let (frozen, mut other) = (Open::of(fleet, &client, "twin").await?, Open::of(fleet, &client, "cluster1").await?);
    let spec = json!({"users": ["oidc:intern"], "clusterSelector": {"matchLabels": {"frozen": "yes"}}});
    hub.apply(object("Lock", "freeze", spec)).await?;
    assert_eq!(listed(&client).await?, "cluster1,twin");

    hub.patch(format!("{SPOKES}/twin"), json!({"metadata": {"labels": {"frozen": "yes"}}})).await?;
    frozen.end(fleet).await?;
    everywhere(fleet, &client, "cluster1", listed).await?;
    assert_eq!([status(&client, "/twin/api").await?, status(&client, "/cluster1/api").await?], [403, 200]);
    let found = client.get("/_fleet/all/api/v1/namespaces/demo").send().await?.ok()?;
    assert_eq!(found["metadata"]["name"], "demo@cluster1");
    let check = client.get("/_fleet/access/check?cluster=twin").send().await?.ok()?;
    assert_eq!(check["locks"], json!([{"name": "freeze", "message": ""}]));
    other.are_live(fleet).await?;

    hub.delete(format!("{LOCKS}/freeze")).await?;
    everywhere(fleet, &client, "cluster1,twin", listed).await
}

#[tokio::test]
async fn rule_16_a_lock_refuses_and_ends_a_konnectivity_clients_connections() -> Result<()> {
    let Fixture { fleet, authority, .. } = FIXTURE.get().await?;
    let connect = async |client: &Client| {
        let mut stream = BufReader::new(client.dial().await?);
        stream
            .write_all(b"CONNECT cluster1.open-cluster-management-cluster-proxy:443 HTTP/1.1\r\nHost: hub\r\n\r\n")
            .await?;
        let mut head = String::new();
        while !head.ends_with("\r\n\r\n") {
            ensure!(with_timeout("an answer", stream.read_line(&mut head)).await?? > 0, "closed");
        }
        anyhow::Ok((head[9..12].to_owned(), stream))
    };
    let open = async |client: &Client| {
        let (code, stream) = connect(client).await?;
        ensure!(code == "200", "{code}");
        Ok(stream)
    };
    let port = Client::tls(fleet.hub.pod(0).addresses.konnectivity, &authority.pem);
    let client = |user, group| anyhow::Ok(port.certificate(&authority.client(user, &[group])?));
    let (locked, other) = ([client("dialler", "other")?, client("other", "diallers")?], client("other", "other")?);
    let mut spared = eventually("the port serves", || open(&other)).await?;
    let streams = [open(&locked[0]).await?, open(&locked[1]).await?];

    fleet.hub_api.apply(object("Lock", "diallers", json!({"users": ["dialler"], "groups": ["diallers"]}))).await?;
    for (client, mut stream) in locked.iter().zip(streams) {
        with_timeout("the connection ends", stream.read_to_end(&mut Vec::new())).await.map(drop)?;
        assert_eq!(connect(client).await?.0, "403");
    }
    // A TLS server answers this with an alert or a 400.
    spared.write_all(b"GET / HTTP/1.0\r\n\r\n").await?;
    with_timeout("an answer", spared.read_u8()).await??;
    let ended = fleet.hub.pod(0).sidecar.log().matches("ended the connection of a konnectivity client").count();
    assert_eq!(ended, 2);
    Ok(())
}
