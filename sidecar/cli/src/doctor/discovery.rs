//! Resolves any resource name that kubectl accepts to the name used in RBAC rules.

use serde_json::Value;

use super::{
    finding::{Cause, Finding},
    probe::Probe,
    report::Report,
};

/// `deploy/scale` becomes `deployments.apps/scale`. A name that the cluster does not list stays as it
/// is, since RBAC also knows some that are never served, such as `users`.
pub(super) async fn full_name(probe: &Probe, input: &str, report: &mut Report) -> Result<String, Finding> {
    let input = input.to_lowercase();
    let (resource, subresource) = input.split_at(input.find('/').unwrap_or(input.len()));
    for path in ["/api", "/apis"] {
        let response = probe.discover(path).await?;
        // Aggregated discovery v2 needs Kubernetes 1.30.
        let Some(groups) = response.body["items"].as_array() else { return Ok(input) };
        if let Some(found) = groups.iter().find_map(|group| find(group, resource)) {
            return Ok(found + subresource);
        }
    }
    let fix = "check --resource against `kubectl api-resources`";
    report.warn(Cause::ResourceUnknown.finding(format!("the cluster serves no resource {resource:?}"), fix));
    Ok(input)
}

fn find(group: &Value, input: &str) -> Option<String> {
    let group_name = group["metadata"]["name"].as_str().unwrap_or_default();
    let (name, wanted_group) = input.split_once('.').unwrap_or((input, group_name));
    let is_named = |resource: &&Value| {
        let long = [&resource["resource"], &resource["singularResource"]];
        long.into_iter().chain(elements(&resource["shortNames"])).any(|known| known == name)
    };
    let mut resources = elements(&group["versions"]).flat_map(|version| elements(&version["resources"]));
    let plural = resources.find(is_named).filter(|_| wanted_group == group_name)?["resource"].as_str()?;
    Some(if group_name.is_empty() { plural.into() } else { format!("{plural}.{group_name}") })
}

fn elements(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}
