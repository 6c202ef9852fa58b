//! The name that RBAC knows a resource by, from any that kubectl would take.

use serde_json::Value;

use super::{
    probe::Probe,
    report::{Cause, Fault, Report},
};

/// `deploy/scale` becomes `deployments.apps/scale`. A name that the cluster does not list stays as it
/// is, since RBAC also knows some that are never served, such as `users`.
pub(super) async fn full_name(probe: &Probe, typed: &str, report: &mut Report) -> Result<String, Fault> {
    let typed = typed.to_lowercase();
    let (resource, subresource) = typed.split_at(typed.find('/').unwrap_or(typed.len()));
    for path in ["/api", "/apis"] {
        let answer = probe.discover(path).await?;
        // Before Kubernetes 1.30 there is no such list.
        let Some(groups) = answer.body["items"].as_array() else { return Ok(typed) };
        if let Some(found) = groups.iter().find_map(|group| find(group, resource)) {
            return Ok(found + subresource);
        }
    }
    let fix = "check --resource against `kubectl api-resources`";
    report.warn(Cause::ResourceUnknown.fault(format!("the cluster serves no resource {resource:?}"), fix));
    Ok(typed)
}

fn find(group: &Value, typed: &str) -> Option<String> {
    let group_name = group["metadata"]["name"].as_str().unwrap_or_default();
    let (name, wanted_group) = typed.split_once('.').unwrap_or((typed, group_name));
    let is_named = |resource: &&Value| {
        let long = [&resource["resource"], &resource["singularResource"]];
        long.into_iter().chain(each(&resource["shortNames"])).any(|known| known == name)
    };
    let mut resources = each(&group["versions"]).flat_map(|version| each(&version["resources"]));
    let plural = resources.find(is_named).filter(|_| wanted_group == group_name)?["resource"].as_str()?;
    Some(if group_name.is_empty() { plural.into() } else { format!("{plural}.{group_name}") })
}

fn each(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}
