//! Who may call the fleet API, on which hosts, and with what.

use super::*;

#[tokio::test]
async fn login_needs_no_credential_and_names_the_issuer_and_the_serving_ca() -> Result<()> {
    let fixture = FIXTURE.get().await?;
    let (fleet, issuer) = (&fixture.fleet, &fixture.issuer.authenticator["issuer"]);
    let expected = json!({
        "issuers": [{"issuer": issuer["url"], "clientID": "gateway", "scopes": ["openid"], "certificateAuthority": issuer["certificateAuthority"]}],
        "domain": DOMAIN,
        "certificateAuthority": std::fs::read_to_string(fleet.ca_file())?,
    });
    let by_domain = fleet.client().server_name(format!("cluster1.{DOMAIN}"));
    for client in [fleet.client(), fleet.client().http2().token("expired"), by_domain] {
        assert_eq!(client.get("/_fleet/login").send().await?.ok()?, expected);
    }
    fleet.client().post("/_fleet/login").send().await?.status_message(405).map(drop)
}

#[tokio::test]
async fn rule_13_the_fleet_api_takes_hub_identities_only_on_every_host() -> Result<()> {
    let fixture = FIXTURE.get().await?;
    let passing = fixture.fleet.passing_token("cluster1", "demo", "own").await?;
    let machine = fixture.issuer.sign("1", json!({"groups": ["dev", "open-cluster-management:cluster1"]}))?;
    for host in ["127.0.0.1".into(), format!("cluster1.{DOMAIN}"), format!("unknown.{DOMAIN}")] {
        let user = fixture.user("hal")?.server_name(&host);
        assert_eq!(user.get("/_fleet/clusters").send().await?.ok()?["user"], "oidc:hal");
        for target in ["/_fleet/clusters", "/_fleet/only/cluster1/version"] {
            fixture.fleet.client().server_name(&host).get(target).send().await?.status_message(401)?;
            user.token(&passing).get(target).send().await?.status_message(401)?;
            assert!(user.token(&machine).get(target).send().await?.status_message(403)?.contains("clusters or nodes"));
        }
    }
    Ok(())
}

#[tokio::test]
async fn all_but_a_read_is_a_405_that_names_the_clusters_own_url() -> Result<()> {
    let fixture = FIXTURE.get().await?;
    let (user, address) = (fixture.user("walt")?, fixture.fleet.hub.pod(0).addresses.users);
    let pods = "/api/v1/namespaces/demo/pods";
    for (method, target, cluster) in [
        ("DELETE", format!("/all{pods}/web@cluster1"), "cluster1"),
        ("POST", format!("/only/twin{pods}"), "twin"),
        ("GET", format!("/partial/all{pods}/web%40twin/log"), "twin"),
        ("GET", format!("/all{pods}/web%2Fexec"), "<cluster>"),
        ("GET", "/all/api/v1/namespaces/demo/services/web/proxy-service/".into(), "<cluster>"),
        ("POST", "/all/apis/authorization.k8s.io/v1/subjectaccessreviews".into(), "<cluster>"),
        ("GET", "/all/metrics".into(), "<cluster>"),
    ] {
        let message = user.request(method, format!("/_fleet{target}")).send().await?.status_message(405)?;
        ensure!(message.contains(&format!("https://{address}/{cluster},")), "{target}: {message}");
    }
    let upgrade = user.get(format!("/_fleet/all{pods}?watch=1")).header("connection", "Upgrade");
    upgrade.header("upgrade", "websocket").send().await?.status_message(405)?;
    let by_domain =
        user.server_name(format!("cluster1.{DOMAIN}")).request("DELETE", format!("/_fleet/all{pods}/a@twin"));
    assert!(
        by_domain.send().await?.status_message(405)?.contains(&format!("https://twin.{DOMAIN}:{}", address.port()))
    );
    Ok(())
}

#[tokio::test]
async fn a_malformed_url_is_a_400_that_names_the_cause() -> Result<()> {
    let user = FIXTURE.get().await?.user("mal")?;
    for (target, cause) in [
        ("/_fleet".into(), "no URL of the fleet API"),
        ("/_fleet/partial/clusters".into(), "no URL of the fleet API"),
        ("/_fleet/only/a,,b/version".into(), "separated by commas"),
        ("/_fleet/set//version".into(), "/set/"),
        ("/_fleet/labels//version".into(), "base64url"),
        (format!("/_fleet/only/{}a/version", "a,".repeat(1000)), "at most 1000"),
        ("/_fleet/labels/a/version".into(), "base64url"),
        (format!("/_fleet/labels/{}/version", BASE64_URL_SAFE_NO_PAD.encode("env in prod")), "env in prod"),
        ("/_fleet/clusters?labelSelector=a%3D%3D%3D".into(), "a==="),
    ] {
        let message = user.get(&target).send().await?.status_message(400)?;
        ensure!(message.contains(cause), "{target}: {message}");
    }
    Ok(())
}

#[tokio::test]
async fn as_travels_in_the_ticket_and_each_cluster_authorizes_it() -> Result<()> {
    let fixture = FIXTURE.get().await?;
    let api = &fixture.fleet.cluster("cluster1").api;
    let rules =
        json!([{"apiGroups": [""], "resources": ["users"], "resourceNames": ["bob"], "verbs": ["impersonate"]}]);
    let role = json!({"apiVersion": "rbac.authorization.k8s.io/v1", "kind": "ClusterRole", "metadata": {"name": "be-bob"}, "rules": rules});
    api.apply(role).await?;
    api.bind(None, "be-bob", "User", "oidc:ada").await?;
    let (ada, review) = (
        fixture.at_stand_in(fixture.user("ada")?),
        json!({"apiVersion": "authentication.k8s.io/v1", "kind": "SelfSubjectReview"}),
    );
    let ask_as = async |user: &str| {
        let open = fixture.stand_in.open(ada.whoami("/_fleet/all").header("impersonate-user", user)).await?;
        let call = open.inner.request("POST", "/cluster1/apis/authentication.k8s.io/v1/selfsubjectreviews");
        anyhow::Ok((call.json(&review).send().await?, open.head.headers["x-spokegate-caller"].clone()))
    };
    let (user, as_bob) = eventually("the role counts", || async {
        let (response, caller) = ask_as("bob").await?;
        Ok((response.user()?, caller))
    })
    .await?;
    assert_eq!([&user["username"], &user["extra"]["spokegate.io/original-user"][0]], ["bob", "oidc:ada"]);
    let (refused, as_root) = ask_as("root").await?;
    refused.status_message(403)?;
    assert_ne!(as_bob, as_root, "a continue token of one must not be good for the other");
    Ok(())
}
