//! Each diagnosis of `spokegate doctor`, on a fleet that is broken in that way.

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use spokegate_tests::{Authority, Fleet, Recorder, SPOKES, Tool, eventually, tools};

use crate::{
    FLEET, cli_as, cli_as_alice, cli_through_gateway, create_spoke, gateway_flags, hub_kubeconfig, join_another,
};

/// Waits until the doctor names `cause` (null for none) and exits to match, and returns its report.
pub async fn diagnose(cli: &Tool, args: &[&str], cause: impl Into<Value>) -> Result<Value> {
    let (cli, cause) = (cli.clone().args(["doctor", "-o", "json"]), cause.into());
    eventually(&format!("the doctor finds {cause}"), || async {
        let output = cli.output(args).await?;
        let report: Value = serde_json::from_str(&output.stdout).context(output.stderr.clone())?;
        ensure!(report["problem"]["cause"] == cause && output.code == i32::from(!cause.is_null()), "{report:#}");
        // Envoy's response code details.
        assert!(!["upstream_", "_connect", "_failure"].iter().any(|word| output.stdout.contains(word)), "{report:#}");
        Ok(report)
    })
    .await
}

#[track_caller]
pub fn assert_says(report: &Value, words: &str) {
    assert!(report["problem"].to_string().contains(words), "{report:#}");
}

/// The variables that shift the wall clock of one process by `offset`, such as `+10m`.
pub fn shifted_clock(offset: &str) -> Result<[(&'static str, String); 3]> {
    let library = tools::client_file("lib/faketime/libfaketimeMT.so.1")?.display().to_string();
    Ok([("LD_PRELOAD", library), ("FAKETIME", offset.into()), ("DONT_FAKE_MONOTONIC", "1".into())])
}

#[tokio::test]
async fn a_working_path_is_shown_hop_by_hop_with_who_you_are() -> Result<()> {
    let fleet = FLEET.get().await?;
    let text = cli_as_alice(fleet)?.run(["doctor", "cluster1", "--in", "demo"]).await?;
    let hops: Vec<_> = text.lines().flat_map(|line| line.strip_prefix("ok")?.split_whitespace().next()).collect();
    assert_eq!(hops, ["gateway", "dns", "tcp", "tls", "cluster", "identity", "rbac"], "{text}");
    assert!(text.contains("\"alice\", in the groups dev, ops") && text.ends_with("The path works.\n"), "{text}");
    Ok(())
}

#[tokio::test]
async fn it_tells_dns_a_closed_port_a_wrong_ca_and_a_missing_san_apart() -> Result<()> {
    let fleet = FLEET.get().await?;
    let (cli, port) = (cli_as_alice(fleet)?, fleet.users_address.port());
    for (flag, cause) in [
        // A label too long for DNS, so that the test needs no name server.
        (format!("--server=https://{}.invalid", "a".repeat(64)), "Dns"),
        (format!("--server=https://{}", fleet.free_address()?), "GatewayUnreachable"),
        (format!("--server=https://{}", fleet.hub.pod(0).addresses.health), "Tls"),
        (format!("--certificate-authority={}", fleet.hub_api.ca_file.display()), "Tls"),
        (format!("--server=https://localhost:{port}"), "MissingSan"),
        ("--namespace=elsewhere".into(), "GatewayUnknown"),
        ("--context=other".into(), "Kubeconfig"),
    ] {
        diagnose(&cli, &["cluster1", &flag], cause).await?;
    }
    Ok(())
}

#[tokio::test]
async fn it_names_a_credential_that_the_hub_or_the_gateway_rejects() -> Result<()> {
    let fleet = FLEET.get().await?;
    let (cli, [server, ca]) = (cli_as(fleet, json!({"token": "stale"}))?, gateway_flags(fleet));
    diagnose(&cli, &["cluster1"], "CredentialRejected").await?;
    assert_says(
        &diagnose(&cli, &["cluster1", &server, &ca], "CredentialRejected").await?,
        "does not accept this token",
    );
    Ok(())
}

#[tokio::test]
async fn it_names_a_clusters_own_token_that_may_not_pass_through() -> Result<()> {
    let fleet = FLEET.get().await?;
    let token = fleet.cluster("cluster1").api.service_account_token("demo", "unlisted", &[]).await?;
    let (cli, [server, ca]) = (cli_as(fleet, json!({"token": token}))?, gateway_flags(fleet));
    let report = diagnose(&cli, &["cluster1", &server, &ca], "CredentialRejected").await?;
    assert_says(&report, "passThrough.serviceAccounts");
    Ok(())
}

#[tokio::test]
async fn it_names_a_revoked_certificate() -> Result<()> {
    let (fleet, ca) = (FLEET.get().await?, Authority::new("staff")?);
    fleet.trust_callers_of(&ca).await?;
    let dave = ca.client("dave", &[])?;
    let (certificate, key) = (fleet.file("dave.crt", &dave.chain_pem)?, fleet.file("dave.key", &dave.key_pem)?);
    let user = json!({"client-certificate": certificate, "client-key": key});
    let cli = cli_through_gateway(fleet, json!({"server": format!("{}/cluster1", fleet.url())}), user)?;
    diagnose(&cli, &["cluster1"], Value::Null).await?;
    fleet.spokegate().run(["revoke", &certificate.to_string_lossy()]).await?;
    let report = diagnose(&cli, &["cluster1"], "CredentialRejected").await?;
    assert_says(&report, "is revoked");
    assert_says(&report, "for a new certificate");
    Ok(())
}

#[tokio::test]
async fn it_names_the_agent_of_a_spoke_that_was_made_again_whose_log_gives_a_command_that_works() -> Result<()> {
    let fleet = FLEET.get().await?;
    join_another(fleet, "remade").await?;
    fleet.delete_spoke("remade").await?;
    create_spoke(fleet, "remade", json!({})).await?;
    assert_says(&diagnose(&cli_as_alice(fleet)?, &["remade"], "EarlierEnrolment").await?, "ask an admin of the hub");
    diagnose(&fleet.spokegate(), &["remade"], "EarlierEnrolment").await?;
    eventually("status says so too", || async {
        let table = fleet.spokegate().run(["status"]).await?;
        table.contains("remade: its agent joined an earlier Spoke").then_some(()).context(table)
    })
    .await?;

    let agent = &fleet.cluster("remade").agent;
    agent.pod(0).wait_until_unready("made anew").await?;
    let log = agent.pod(0).sidecar.log();
    let command =
        log.rsplit_once("run `spokegate ").and_then(|(_, rest)| rest.split('`').next()).context("no advice")?;
    let join = fleet.spokegate().args(["-o", "json"]);
    agent.install(serde_json::from_str(&join.run(command.split(' ')).await?)?).await?;
    fleet.wait_for_reason("remade", "Ready", "Ready").await?;
    assert!(fleet.spoke("remade").await?["metadata"]["annotations"]["spokegate.io/refused-earlier-agent"].is_null());
    // Another replica of the old agent gives the same advice to a Spoke that has joined.
    join.run(command.split(' ')).await.map(drop)
}

#[tokio::test]
async fn it_gives_the_reason_why_the_hub_refuses_a_spoke() -> Result<()> {
    let fleet = FLEET.get().await?;
    join_another(fleet, "misrouted").await?;
    let konnectivity = json!({"address": fleet.free_address()?, "secretName": "missing-secret"});
    let spec = json!({"spec": {"transport": "konnectivity", "konnectivity": konnectivity}});
    fleet.hub_api.patch(format!("{SPOKES}/misrouted"), spec).await?;
    assert_says(&diagnose(&cli_as_alice(fleet)?, &["misrouted"], "Unavailable").await?, "is unavailable: ");
    Ok(())
}

#[tokio::test]
async fn with_all_it_lists_the_unprefixed_subjects_that_a_cluster_binds_to_cluster_admin() -> Result<()> {
    let fleet = FLEET.get().await?;
    let api = &fleet.cluster("cluster1").api;
    fleet.add_cluster_on("prefixed", api).await?.agent.configure(json!({"identity": {"prefix": "hub:"}})).await?;
    fleet.join("prefixed").await?;
    create_spoke(fleet, "unjoined", json!({})).await?;
    for (namespace, role, kind, name) in [
        (None, "cluster-admin", "User", "auditor"),
        (None, "cluster-admin", "Group", "platform"),
        (Some("demo"), "cluster-admin", "User", "tenant"),
        (None, "cluster-admin", "User", "clusterAdmin"),
        (None, "cluster-admin", "User", "cluster:hub:kube:admin"),
        (None, "view", "Group", "readers"),
    ] {
        api.bind(namespace, role, kind, name).await?;
    }
    let cli = cli_as(fleet, json!({"token": fleet.hub_api.token("auditor")}))?.args(["doctor", "--all"]);
    let clusters = async |names: [&str; 2]| {
        let output = cli.output(["-o", "json"]).await?;
        ensure!(output.code == 1, "a cluster has not joined: {output:?}");
        let report: Value = serde_json::from_str(&output.stdout)?;
        let all = report["clusters"].as_array().context("no clusters")?;
        Ok(names.map(|name| all.iter().find(|cluster| cluster["name"] == name).cloned().unwrap_or_default()))
    };
    let texts = |cluster: &Value, key: &str| -> Vec<String> {
        let warnings = cluster["warnings"].as_array().into_iter().flatten();
        warnings.filter_map(|warning| Some(warning[key].as_str()?.split(" is ").next()?.into())).collect()
    };

    let [plain, prefixed] = clusters(["cluster1", "prefixed"]).await?;
    let expected = [r#"a hub group named "platform""#, r#"a hub user named "auditor""#, r#"a hub user named "tenant""#];
    assert_eq!(texts(&plain, "message"), expected, "{plain:#}");
    assert_eq!(texts(&plain, "cause"), ["UnprefixedAdmin"; 3]);
    // There the caller is hub:auditor, who may list nothing yet.
    assert_eq!(texts(&prefixed, "cause"), ["AdminsUnchecked"; 2], "{prefixed:#}");

    api.bind(None, "cluster-admin", "User", "hub:auditor").await?;
    let [prefixed, unjoined] = clusters(["prefixed", "unjoined"]).await?;
    assert!(prefixed["warnings"] == json!([]) && prefixed["problem"].is_null(), "{prefixed:#}");
    assert_eq!(unjoined["problem"]["cause"], "NeverJoined");
    let text = cli.output([""; 0]).await?.stdout;
    assert!(text.contains(r#"cluster1:  a hub group named "platform" is cluster-admin there"#), "{text}");
    Ok(())
}

#[tokio::test]
async fn it_names_an_exec_plugin_that_fails_and_shows_no_token_that_it_printed() -> Result<()> {
    let fleet = FLEET.get().await?;
    for (command, script, says) in [
        ("sh", "echo s3cret; echo the session has ended >&2; exit 1", "ended with exit status: 1"),
        ("sh", "echo '{\"status\": {\"token\": \"s3cret\"'", "no ExecCredential"),
        ("not-installed", "", "No such file"),
    ] {
        let version = "client.authentication.k8s.io/v1";
        let exec =
            json!({"apiVersion": version, "command": command, "args": ["-c", script], "interactiveMode": "Never"});
        let report = diagnose(&cli_as(fleet, json!({"exec": exec}))?, &["cluster1"], "CredentialRejected").await?;
        assert_says(&report, says);
        assert!(!report.to_string().contains("s3cret"), "{report}");
    }
    Ok(())
}

#[tokio::test]
async fn it_fails_on_a_broken_path_even_if_its_output_is_not_read() -> Result<()> {
    let fleet = FLEET.get().await?;
    for (cluster, code) in [("typo", 1), ("cluster1", 0)] {
        let (reader, writer) = std::io::pipe()?;
        drop(reader);
        let mut doctor = tokio::process::Command::from(spokegate_tests::command(tools::spokegate()?));
        doctor.env("KUBECONFIG", hub_kubeconfig(fleet, json!({"token": fleet.alice()}))?);
        assert_eq!(doctor.args(["doctor", cluster]).stdout(writer).status().await?.code(), Some(code));
    }
    Ok(())
}

#[tokio::test]
async fn it_accepts_the_same_resource_names_as_kubectl() -> Result<()> {
    let cli = cli_as_alice(FLEET.get().await?)?;
    for typed in ["deployments", "Deployment", "deploy.apps", "deploy/scale", "po"] {
        let report = diagnose(&cli, &["cluster1", "--in=demo", "--verb=get", "--resource", typed], Value::Null).await?;
        assert_eq!(report["warnings"], json!([]), "{typed}");
    }
    let report = diagnose(&cli, &["cluster1", "--in=demo", "--resource=deployments.batch"], "CallerRbac").await?;
    assert_eq!(report["warnings"][0]["cause"], "ResourceUnknown");
    Ok(())
}

#[tokio::test]
async fn it_tells_unknown_never_joined_suspended_and_offline_apart() -> Result<()> {
    let fleet = FLEET.get().await?;
    let (admin, alice) = (fleet.spokegate(), cli_as_alice(fleet)?);
    create_spoke(fleet, "invited", json!({})).await?;
    create_spoke(fleet, "paused", json!({})).await?;
    fleet.hub_api.patch(format!("{SPOKES}/paused"), json!({"spec": {"suspended": true}})).await?;
    join_another(fleet, "gone").await?;
    fleet.cluster("gone").agent.pod(0).kill();

    for (cluster, cause) in
        [("typo", "ClusterUnknown"), ("invited", "NeverJoined"), ("paused", "Suspended"), ("gone", "Offline")]
    {
        let (for_alice, for_admin) = tokio::try_join!(async { diagnose(&alice, &[cluster], cause).await }, async {
            diagnose(&admin, &[cluster], cause).await
        })?;
        let asks =
            |report: &Value| report["problem"]["fix"].as_str().is_some_and(|fix| fix.starts_with("ask an admin"));
        assert!(asks(&for_alice), "{for_alice:#}");
        // Only the agent is not the hub admin's to mend.
        assert_eq!(asks(&for_admin), cause == "Offline", "{for_admin:#}");
    }
    eventually("the admin learns since when", || async {
        let report = diagnose(&admin, &["gone"], "Offline").await?;
        report.to_string().contains("offline since 2").then_some(()).context(report)
    })
    .await
}

#[tokio::test]
async fn it_names_the_expired_certificate_of_an_agent_that_was_off_too_long() -> Result<()> {
    let short_lived = json!({"certificates": {"agentLifetime": "20s"}});
    let fleet = Fleet::builder().clusters(0).hub_values(short_lived).start().await?;
    let cluster = fleet.add_cluster_on("dormant", &fleet.hub_api).await?;
    fleet.join("dormant").await?;
    eventually("the hub has seen the certificate", || async {
        fleet.spoke("dormant").await?["status"]["certificateExpiry"].as_str().map(drop).context("not yet")
    })
    .await?;
    cluster.agent.pod(0).kill();
    // Waiting on the Spoke costs far less than running the doctor again and again.
    eventually("the certificate has expired", || async {
        fleet.spoke("dormant").await?.to_string().contains("CertificateExpired").then_some(()).context("not yet")
    })
    .await?;
    assert_says(&diagnose(&fleet.spokegate(), &["dormant"], "CertificateExpired").await?, "spokegate join dormant");
    Ok(())
}

#[tokio::test]
async fn it_names_clock_skew_locally_or_on_the_agent() -> Result<()> {
    let fleet = FLEET.get().await?;
    let [server, ca] = gateway_flags(fleet);
    let cli_at =
        |offset| anyhow::Ok(shifted_clock(offset)?.into_iter().fold(cli_as_alice(fleet)?, |cli, (k, v)| cli.env(k, v)));
    diagnose(&cli_at("-3h")?, &["cluster1", &server, &ca], "ClockSkew").await?;
    assert_says(
        &diagnose(&cli_at("+200d")?, &["cluster1", &server, &ca], "CertificateExpired").await?,
        "gateway's certificate",
    );
    let report = diagnose(&cli_at("+630")?, &["cluster1", "--in=demo"], Value::Null).await?;
    assert_eq!(report["warnings"][0]["message"], "the clock of this machine is 10m ahead of that of cluster1");

    join_another(fleet, "fast").await?;
    let pod = fleet.cluster("fast").agent.pod(0);
    shifted_clock("+630")?.iter().for_each(|(name, value)| pod.sidecar.set_env(name, value));
    pod.kill();
    pod.start().await?;
    eventually("the agent's clock is named", || async {
        let report = diagnose(&fleet.spokegate(), &["fast"], Value::Null).await?;
        ensure!(
            report["warnings"][0]["message"] == "the clock of the agent is 10m ahead of that of the hub",
            "{report:#}"
        );
        Ok(())
    })
    .await
}

#[tokio::test]
async fn it_names_the_agents_missing_rbac() -> Result<()> {
    let fleet = FLEET.get().await?;
    join_another(fleet, "powerless").await?;
    let (cli, cluster) = (cli_as_alice(fleet)?, fleet.cluster("powerless"));
    let binding =
        |role| format!("/apis/rbac.authorization.k8s.io/v1/clusterrolebindings/{role}:{}", cluster.agent.namespace);
    cluster.api.delete(binding("spokegate-impersonator")).await?;
    assert_says(&diagnose(&cli, &["powerless"], "AgentRbac").await?, "cannot impersonate");
    // The suggested fix.
    cluster.agent.configure(json!({})).await?;
    diagnose(&cli, &["powerless"], Value::Null).await?;

    // An agent that can get no token is connected, so an admin must not be told that it is offline.
    let agent = &cluster.agent;
    cluster
        .api
        .delete(format!("/api/v1/namespaces/{}/serviceaccounts/spokegate-impersonator", agent.namespace))
        .await?;
    agent.pod(0).kill();
    agent.pod(0).start().await?;
    eventually("the Spoke says that the agent is unready", || async {
        fleet.spoke("powerless").await?.to_string().contains("ImpersonationFailing").then_some(()).context("not yet")
    })
    .await?;
    diagnose(&fleet.spokegate(), &["powerless"], "AgentRbac").await.map(drop)
}

#[tokio::test]
async fn the_binding_that_it_prints_grants_the_missing_permission() -> Result<()> {
    let fleet = FLEET.get().await?;
    let cli = cli_as(fleet, json!({"token": fleet.hub_api.service_account_token("default", "ci", &[]).await?}))?;
    assert_eq!(diagnose(&cli, &["cluster1"], Value::Null).await?["warnings"][0]["cause"], "CallerRbac");
    for args in [
        &["cluster1", "--verb=patch", "--resource=deployments.apps/scale", "--in=demo"][..],
        &["cluster1", "--resource=nodes"],
    ] {
        let report = diagnose(&cli, args, "CallerRbac").await?;
        assert_eq!(report["identity"]["username"], "cluster:hub:system:serviceaccount:default:ci");
        fleet
            .cluster("cluster1")
            .api
            .apply_yaml(report["problem"]["manifest"].as_str().context("no manifest")?)
            .await?;
        diagnose(&cli, args, Value::Null).await?;
    }
    Ok(())
}

#[tokio::test]
async fn it_follows_a_service_from_not_exposed_to_answering() -> Result<()> {
    let fleet = FLEET.get().await?;
    let (cli, api, service) = (cli_as_alice(fleet)?, &fleet.cluster("cluster1").api, Recorder::http()?);
    let args = ["cluster1", "--service", "default/http:web/healthz"];
    diagnose(&cli, &args, "ServiceNotExposed").await?;
    fleet.expose("- {namespace: default, service: web}").await?;
    let report = diagnose(&cli, &args, "CallerRbac").await?;
    api.apply_yaml(report["problem"]["manifest"].as_str().context("no manifest")?).await?;
    assert_says(&diagnose(&cli, &args, "ServiceUnreachable").await?, "does not exist");
    api.external_service("default", "web", service.port()).await?;
    diagnose(&cli, &args, Value::Null).await?;
    assert!(service.saw("/healthz"));
    Ok(())
}
