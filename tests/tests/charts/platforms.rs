//! The values that fit the charts to a platform, and the example for each platform.

use std::fs;

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use spokegate_api::settings::{AgentSettings, HubSettings};
use spokegate_tests::{Chart, Manifests, Tool, tools};

use crate::{CHARTS, CLUSTER, all_values, folder, of_kind, read_yaml, render, role, with_required};

/// What `helm template` prints, with the hooks of `helm test`.
async fn template(chart: Chart, values: Value, flags: &[&str]) -> Result<Vec<Value>> {
    let helm = Tool::new(tools::pinned("helm")?).stdin(with_required(chart, values).to_string());
    let helm = helm.args(["template", "-n", "platform", "-f", "-"]).args([folder(chart)]);
    Ok(serde_saphyr::from_multiple::<Value>(&helm.run(flags).await?)?.into_iter().filter(Value::is_object).collect())
}

fn pod_spec(object: &Value) -> Option<&Value> {
    if object["kind"] == "Pod" { object.get("spec") } else { object.pointer("/spec/template/spec") }
}

fn containers(pod: &Value) -> impl Iterator<Item = &Value> {
    ["initContainers", "containers"].into_iter().filter_map(|key| pod[key].as_array()).flatten()
}

fn workload(manifests: &Manifests) -> Result<&Value> {
    manifests.objects.iter().find(|object| pod_spec(object).is_some()).context("no workload")
}

#[tokio::test]
async fn each_example_is_valid_and_restricted_and_so_is_the_pod_of_helm_test() -> Result<()> {
    let api = &CLUSTER.get().await?.api;
    let labels = json!({"pod-security.kubernetes.io/warn": "restricted"});
    api.apply(json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "platform", "labels": labels}}))
        .await?;
    api.service_account_token("platform", "default", &[]).await?;
    for chart in CHARTS {
        for platform in ["eks", "gke", "aks", "openshift", "k3s"] {
            let file = folder(chart).join(format!("examples/{platform}.yaml"));
            ensure!(fs::read_to_string(&file)?.contains("it has not been run on"), "{}", file.display());
            let mut objects = template(chart, read_yaml(file)?, &[]).await?;
            let config = objects.iter().find_map(|object| object["data"]["config.yaml"].as_str()).context("none")?;
            match chart {
                Chart::Hub => serde_saphyr::from_str::<HubSettings>(config).map(drop)?,
                Chart::Agent => serde_saphyr::from_str::<AgentSettings>(config).map(drop)?,
            }
            // The other tests apply the CRDs, which are large, and another project defines the monitors.
            objects.retain(|it| {
                it["kind"] != "CustomResourceDefinition" && it["apiVersion"] != "monitoring.coreos.com/v1"
            });
            assert_eq!(objects.iter().filter_map(pod_spec).count(), 2);
            let list = json!({"apiVersion": "v1", "kind": "List", "items": objects}).to_string();
            ensure!(!list.contains("runAsUser"), "OpenShift refuses a fixed user");
            let apply = ["apply", "--server-side", "--force-conflicts", "--dry-run=server", "-f", "-"];
            let applied = api.kubectl().stdin(list).output(apply).await?;
            ensure!(applied.code == 0 && applied.stderr.is_empty(), "{platform} {}: {}", role(chart), applied.stderr);
        }
    }
    Ok(())
}

#[tokio::test]
async fn the_global_registry_is_in_every_image_and_in_those_of_the_add_on() -> Result<()> {
    for (repository, wanted) in [
        ("spokegate", "mirror.example:5000/all/spokegate"),
        ("team/spokegate", "mirror.example:5000/all/team/spokegate"),
        ("ghcr.io/team/spokegate", "mirror.example:5000/all/team/spokegate"),
        ("localhost/spokegate", "mirror.example:5000/all/spokegate"),
    ] {
        let global = json!({"imageRegistry": "mirror.example:5000/all/", "ofAnotherChart": 1});
        let values =
            json!({"global": global, "image": {"repository": repository, "tag": "t"}, "ocm": {"enabled": true}});
        let objects = template(Chart::Hub, values, &[]).await?;
        let images: Vec<_> = objects.iter().filter_map(pod_spec).flat_map(containers).map(|it| &it["image"]).collect();
        assert_eq!(images, [&json!(format!("{wanted}:t")); 5]);
        let add_on = format!("repository: {wanted}\n");
        assert!(objects.iter().any(|it| it["data"]["config.yaml"].as_str().is_some_and(|it| it.contains(&add_on))));
    }
    Ok(())
}

#[tokio::test]
async fn each_value_reaches_its_object() -> Result<()> {
    for chart in CHARTS {
        let values = all_values(chart)?;
        let manifests = render(chart, values.clone()).await?;
        let name = format!("spokegate-{}", role(chart));
        let pod = pod_spec(workload(&manifests)?).context("no pod")?;
        for (field, value) in
            [("hostAliases", "hostAliases"), ("dnsPolicy", "podDnsPolicy"), ("dnsConfig", "podDnsConfig")]
        {
            assert!(!pod[field].is_null() && pod[field] == values[value], "{field}");
        }
        let has = |list: &Value, item: &Value| list.as_array().is_some_and(|list| list.contains(item));
        assert!(has(&pod["volumes"], &values["volumes"][0]));
        for container in containers(pod) {
            // A volume may hold secrets, and the fleet API parses what managed clusters send.
            assert_eq!(has(&container["volumeMounts"], &values["volumeMounts"][0]), container["name"] != "fleet-api");
            let is_json = has(&container["env"], &json!({"name": "SPOKEGATE_LOG_FORMAT", "value": "json"}));
            assert_eq!(is_json, container["name"] != "envoy");
        }

        for account in of_kind(&manifests, "ServiceAccount") {
            let is_annotated = account["metadata"]["annotations"]["example.com/role"] == "audit";
            assert_eq!(is_annotated, account["metadata"]["name"] == name, "{account}");
        }
        for service in of_kind(&manifests, "Service").iter().map(|service| &service["spec"]) {
            // With two families, each replica would see each peer twice.
            assert_eq!(service["ipFamilyPolicy"] == "PreferDualStack", service["clusterIP"] != "None", "{service}");
        }
    }
    Ok(())
}

#[tokio::test]
async fn spread_constraints_relabelings_and_the_autoscaler() -> Result<()> {
    let relabelings = json!([{"action": "replace", "targetLabel": "fleet", "replacement": "prod"}]);
    let monitor = json!({"enabled": true, "endpointAdditionalProperties": {"relabelings": relabelings}});
    for (chart, value, kind, field, kind_of_workload) in [
        (Chart::Hub, "serviceMonitor", "ServiceMonitor", "endpoints", "StatefulSet"),
        (Chart::Agent, "podMonitor", "PodMonitor", "podMetricsEndpoints", "Deployment"),
    ] {
        let mut values = json!({
            value: monitor,
            "topologySpreadConstraints": [{"topologyKey": "rack", "maxSkew": 1, "whenUnsatisfiable": "DoNotSchedule"}],
            "autoscaling": {"enabled": true, "minReplicas": 2},
        });
        if chart == Chart::Hub {
            values["audit"] = json!({"store": "s3://audit"});
        }
        let manifests = render(chart, values).await?;
        let spec = &workload(&manifests)?["spec"];
        assert_eq!(spec["template"]["spec"]["topologySpreadConstraints"][0]["labelSelector"], spec["selector"]);
        assert!(spec["replicas"].is_null(), "each upgrade would undo the autoscaler's choice");
        let target = &of_kind(&manifests, "HorizontalPodAutoscaler")[0]["spec"]["scaleTargetRef"];
        assert_eq!([&target["kind"], &workload(&manifests)?["kind"]], [kind_of_workload; 2]);
        assert_eq!(of_kind(&manifests, "PodDisruptionBudget").len(), 1);
        let endpoints = of_kind(&manifests, kind)[0]["spec"][field].as_array().context("no endpoints")?;
        assert!(endpoints.iter().all(|it| it["relabelings"] == relabelings && it["path"] == "/metrics"));
    }
    Ok(())
}

#[tokio::test]
async fn a_tls_route_is_v1_unless_the_cluster_serves_only_an_alpha_version() -> Result<()> {
    let route = json!({"enabled": true, "parentRefs": [{"name": "edge"}]});
    let values = json!({"userServer": {"url": "https://gateway.example.com", "tlsRoute": route}});
    for (served, wanted) in [(&[][..], "v1"), (&["v1alpha2"], "v1alpha2"), (&["v1alpha2", "v1"], "v1")] {
        let flags =
            Vec::from_iter(served.iter().map(|it| format!("--api-versions=gateway.networking.k8s.io/{it}/TLSRoute")));
        let objects = template(Chart::Hub, values.clone(), &Vec::from_iter(flags.iter().map(String::as_str))).await?;
        let route = objects.iter().find(|object| object["kind"] == "TLSRoute").context("no route")?;
        assert_eq!(route["apiVersion"], format!("gateway.networking.k8s.io/{wanted}"));
    }
    Ok(())
}
