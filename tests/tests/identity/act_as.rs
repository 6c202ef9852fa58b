//! `kubectl --as`, which the managed cluster authorizes (trust rule 6).

use std::time::Duration;

use super::*;

fn may_impersonate(group: &str, resource: &str, names: &[&str]) -> Value {
    json!({"apiGroups": [group], "resources": [resource], "verbs": ["impersonate"], "resourceNames": names})
}

fn without_gateway_extras(mut user: Value) -> Value {
    let extra = user["extra"].as_object_mut().expect("the gateway adds extras");
    extra.retain(|key, _| !key.starts_with("spokegate.io/"));
    if extra.is_empty() {
        user.as_object_mut().expect("it is an object").remove("extra");
    }
    user
}

#[tokio::test]
async fn rule_6_every_part_of_as_is_allowed_or_refused_as_by_the_api_server_itself() -> Result<()> {
    let fixture = FIXTURE.get().await?;
    let api = &fixture.fleet.cluster("cluster1").api;
    let rules = json!([
        may_impersonate("", "users", &["bob", "system:serviceaccount:demo:as-a-user"]),
        may_impersonate("", "groups", &["qa", "a,b", "system:masters"]),
        may_impersonate("authentication.k8s.io", "uids", &["u-1"]),
        may_impersonate("authentication.k8s.io", "userextras/example.com/scopes", &["read"]),
    ]);
    grant(api, "hank", rules).await?;
    // `edit` may impersonate the ServiceAccounts of its namespace.
    api.bind(Some("demo"), "edit", "User", "hank").await?;
    let direct = api.client().certificate(&api.authority.client("hank", &[])?);
    let through = fixture.client_of(&json!({"username": "hank"}));
    let has_rights = || async {
        direct.whoami("").header("impersonate-user", "system:serviceaccount:demo:robot").send().await?.user()
    };
    eventually("the bindings count", has_rights).await?;

    const SCOPES: &str = "extra-example.com%2fscopes";
    let cases: [(&[(&str, &str)], bool); 13] = [
        (&[("user", "bob")], true),
        (&[("user", "eve")], false),
        (&[("user", "bob"), ("group", "qa"), ("group", "a,b")], true),
        (&[("user", "bob"), ("group", "system:masters")], true),
        (&[("user", "bob"), ("group", "qa"), ("group", "a")], false),
        (&[("user", "bob"), ("uid", "u-1")], true),
        (&[("user", "bob"), ("uid", "u-2")], false),
        (&[("user", "bob"), (SCOPES, "read")], true),
        (&[("user", "bob"), (SCOPES, "read"), (SCOPES, "write")], false),
        (&[("user", "bob"), ("extra-other", "read")], false),
        (&[("user", "system:serviceaccount:demo:robot")], true),
        (&[("user", "system:serviceaccount:demo:robot"), ("group", "qa")], true),
        (&[("user", "system:serviceaccount:kube-system:robot")], false),
    ];
    for (parts, is_allowed) in cases {
        let ask = |call: Call| {
            parts.iter().fold(call, |call, (part, value)| call.header(&format!("impersonate-{part}"), value)).send()
        };
        let (expected, answer) = (ask(direct.whoami("")).await?, ask(through.whoami("/cluster1")).await?);
        if is_allowed {
            assert_eq!(without_gateway_extras(answer.user()?), expected.user()?, "{parts:?}");
        } else {
            expected.status_message(403)?;
            let message = answer.status_message(403).with_context(|| format!("{parts:?}"))?;
            assert!(message.contains("\"hank\" cannot impersonate"), "{message}");
        }
    }
    through.whoami("/cluster1").header("impersonate-group", "qa").send().await?.status_message(400).map(drop)
}

#[tokio::test]
async fn kubectl_as_shows_both_identities_in_the_audit_log_and_ends_with_the_permission() -> Result<()> {
    let fixture = FIXTURE.get().await?;
    let (fleet, api) = (&fixture.fleet, &fixture.fleet.cluster("cluster1").api);
    let token = token_of(&json!({"username": "system:ivy", "uid": "u-ivy", "groups": ["leads"]}));
    let as_bob = || fleet.client().token(&token).whoami("/cluster1").header("impersonate-user", "bob");
    let anything = json!([{"apiGroups": ["", "authentication.k8s.io"], "resources": ["*"], "verbs": ["impersonate"]}]);
    // The permission must be the mapped caller's.
    grant(api, "system:ivy", anything.clone()).await?;
    as_bob().send().await?.status_message(403)?;
    let binding = grant(api, "cluster:hub:system:ivy", anything).await?;
    let answer =
        eventually("the right counts", || async { as_bob().send().await.and_then(|a| a.user().map(|_| a)) }).await?;

    let seen = audited(api, answer.header("audit-id").context("no Audit-ID")?).await?["impersonatedUser"].take();
    let expected = json!({
        "spokegate.io/cluster": ["cluster1"],
        "spokegate.io/original-user": ["cluster:hub:system:ivy"],
        "spokegate.io/original-groups": ["leads", "system:authenticated"],
        "spokegate.io/original-uid": ["u-ivy"],
    });
    assert_eq!((&seen["username"], &seen["extra"]), (&json!("bob"), &expected));
    let args = ["--as=bob", "--as-group=qa", "--as-uid=u-1", "auth", "whoami", "-ojson"];
    let review: Value = serde_json::from_str(&fleet.kubectl("cluster1", &token).run(args).await?)?;
    let user = without_gateway_extras(review["status"]["userInfo"].clone());
    assert_eq!(user, json!({"username": "bob", "uid": "u-1", "groups": ["qa", "system:authenticated"]}));
    for key in ["spokegate.io%2foriginal-user", "%53pokegate.io%2Fcluster"] {
        as_bob().header(&format!("impersonate-extra-{key}"), "admin").send().await?.status_message(403)?;
    }

    api.delete(binding).await?;
    let limit = Duration::from_secs(CACHE_SECONDS + 3);
    eventually_within(limit, "the right is gone", || async { as_bob().send().await?.status_message(403) })
        .await
        .map(drop)
}

#[tokio::test]
async fn the_subject_access_review_has_the_callers_own_extras_and_is_cached() -> Result<()> {
    let fixture = FIXTURE.get().await?;
    let cluster = fixture.fleet.cluster("cluster1");
    let recorder = cluster.recorder.as_ref().context("it is recorded")?;
    // RBAC never looks at extras. This authorizer does, as OpenShift's does at token scopes.
    let (api, reviews) = (cluster.api.admin(), std::sync::Arc::new(std::sync::atomic::AtomicU64::new(0)));
    let counter = reviews.clone();
    const REVIEWS: &str = "/apis/authorization.k8s.io/v1/subjectaccessreviews";
    recorder.respond(REVIEWS, move |request| {
        let (api, counter) = (api.clone(), counter.clone());
        async move {
            let body = http_body_util::BodyExt::collect(request.into_body()).await.expect("a review has a body");
            let mut review: Value = serde_json::from_slice(&body.to_bytes()).expect("a review is JSON");
            if review["spec"]["user"] == "june" {
                counter.fetch_add(1, std::sync::atomic::Ordering::Relaxed);
                review["status"] = json!({"allowed": review["spec"]["extra"]["scopes"] == json!(["full"])});
            } else {
                review = api
                    .post(REVIEWS)
                    .json(&review)
                    .send()
                    .await
                    .and_then(|answer| answer.ok())
                    .expect("it is reviewed");
            }
            http::Response::new(full(review.to_string()))
        }
    });
    let as_bob = |scope: &str| {
        let june = json!({"username": "june", "extra": {"scopes": [scope]}});
        fixture.client_of(&june).whoami("/cluster1").header("impersonate-user", "bob").send()
    };
    let began = tokio::time::Instant::now();
    for _ in 0..20 {
        assert_eq!(as_bob("full").await?.user()?["username"], "bob");
        as_bob("info").await?.status_message(403)?;
    }
    let asked = reviews.load(std::sync::atomic::Ordering::Relaxed);
    assert!(asked <= 2 * (began.elapsed().as_secs() + 1), "{asked} reviews in {:?}", began.elapsed());
    Ok(())
}
