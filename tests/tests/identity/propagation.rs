//! The identity arrives whole: name, groups, uid and extras.

use proptest::{
    prelude::*,
    strategy::ValueTree,
    test_runner::{RngAlgorithm, TestRng, TestRunner},
};

use super::*;

/// The documented mapping, implemented independently of the filter's.
fn mapped(mut user: Value) -> Value {
    let map = |name: &mut Value| {
        let text = name.as_str().expect("a name is text");
        let reserved = ["system:", "kubeadm:", "eks:", "kube:", "cluster-admins", "dedicated-admins"];
        if reserved.iter().any(|prefix| text.starts_with(prefix)) {
            *name = format!("cluster:hub:{text}").into();
        }
    };
    map(&mut user["username"]);
    user["groups"].as_array_mut().into_iter().flatten().filter(|group| *group != "system:authenticated").for_each(map);
    user["extra"]["spokegate.io/cluster"] = json!(["cluster1"]);
    user
}

async fn check_identity_propagates(fixture: &Fixture, token: &str) -> Result<()> {
    let expected = mapped(fixture.fleet.hub_api.client().token(token).whoami("").send().await?.user()?);
    for client in [fixture.fleet.client(), fixture.fleet.client().http2()] {
        let answer = client.token(token).whoami("/cluster1").send().await?;
        assert_eq!(answer.user().with_context(|| format!("for {:.500}", expected.to_string()))?, expected);
    }
    Ok(())
}

#[tokio::test]
async fn generated_identities_arrive_with_only_the_mapping_applied() -> Result<()> {
    let fixture = FIXTURE.get().await?;
    let name = || "(system:|kube:|eks:|kubeadm:|cluster-admins|System:|){1}[a-zé日🙂%,\"\\\\][a-zA-Z0-9é日🙂 \t%,;:=+\"'\\\\/@]{0,12}[a-zé%,]";
    let key = "(example\\.com/|authentication\\.kubernetes\\.io/|)[a-zA-Z0-9é %:/_+.-]{1,10}";
    let extra = prop::collection::btree_map(key, prop::collection::vec(name(), 1..3), 0..4);
    let users = (name(), prop::option::of(name()), prop::collection::vec(name(), 0..6), extra);
    let mut runner =
        TestRunner::new_with_rng(ProptestConfig::default(), TestRng::deterministic_rng(RngAlgorithm::ChaCha));
    for _ in 0..60 {
        let (username, uid, groups, extra) = users.new_tree(&mut runner).expect("the patterns are valid").current();
        let user = json!({"username": username, "uid": uid, "groups": groups, "extra": extra});
        check_identity_propagates(fixture, &token_of(&user)).await?;
    }
    Ok(())
}

#[tokio::test]
async fn large_and_odd_identities_and_service_accounts_arrive_whole() -> Result<()> {
    let fixture = FIXTURE.get().await?;
    let many: Vec<String> = (0..500).map(|n| format!("CN=Gruppe {n},OU=Büro,DC=example,DC=com")).collect();
    let long = token_of(&json!({"username": "long", "padding": "x".repeat(53 * 1024)}));
    assert!(long.len() > 70 * 1024);
    for token in [
        token_of(&json!({"username": "joiner", "groups": many})),
        long,
        token_of(&json!({"username": "Doe, Jane", "groups": ["a,b", "100%", "%41", "dev", "dev", "system:masters"]})),
        token_of(&json!({"username": "scoped", "extra": {"scopes.authorization.openshift.io": ["user:full", ""]}})),
        token_of(&json!({"username": "cased", "extra": {"Key": ["upper"], "key": ["lower"], "%6bey": ["encoded"]}})),
        fixture.fleet.hub_api.service_account_token("default", "deployer", &[]).await?,
        fixture.fleet.alice().into(),
    ] {
        check_identity_propagates(fixture, &token).await?;
    }
    Ok(())
}

#[tokio::test]
async fn a_name_that_a_header_cannot_carry_is_refused_and_never_altered() -> Result<()> {
    let fixture = FIXTURE.get().await?;
    for name in
        [" admin", "admin ", "admin\t", "ad\nmin", "admin\r\nImpersonate-Group: system:masters", "ad\0min", "\x7f"]
    {
        for user in [
            json!({"username": name}),
            json!({"username": "eve", "groups": [name]}),
            json!({"username": "eve", "uid": name}),
            json!({"username": "eve", "extra": {"scopes": [name]}}),
        ] {
            let answer = fixture.client_of(&user).whoami("/cluster1").send().await?;
            let message = answer.status_message(403).with_context(|| user.to_string())?;
            assert!(message.contains("cannot carry it unchanged"), "{message}");
        }
    }
    let claims_ours = json!({"username": "eve", "extra": {"spokegate.io/original-user": ["admin"]}});
    fixture.client_of(&claims_ours).whoami("/cluster1").send().await?.status_message(403)?;
    let too_many = json!({"username": "eve", "groups": (0..5000).map(|n| n.to_string()).collect::<Vec<_>>()});
    fixture.client_of(&too_many).whoami("/cluster1").send().await?.status_message(431).map(drop)
}

#[tokio::test]
async fn one_audit_id_follows_a_request_from_the_hub_to_the_api_server() -> Result<()> {
    let fleet = &FIXTURE.get().await?.fleet;
    let version = || fleet.client().token(fleet.alice()).get("/cluster1/version");
    let own = "6f1c1f0e-5d0b-4c59-9d0a-3c1b8f4a7e21";
    let (kept, made) = (version().header("audit-id", own).send().await?, version().send().await?);
    assert_eq!(kept.header("audit-id"), Some(own));
    for answer in [kept, made] {
        let id = answer.header("audit-id").context("the answer has no Audit-ID")?;
        let event = audited(&fleet.cluster("cluster1").api, id).await?;
        assert_eq!(event["impersonatedUser"]["username"], "alice");
        assert_eq!(event["impersonatedUser"]["extra"]["spokegate.io/cluster"], json!(["cluster1"]));
        let is_logged = || async {
            let log = fleet.hub.pod(0).envoy.stdout();
            log.lines().any(|line| line.contains(id) && line.contains("alice")).then_some(()).context("not yet")
        };
        eventually("the hub's audit log has that id", is_logged).await?;
    }
    Ok(())
}
