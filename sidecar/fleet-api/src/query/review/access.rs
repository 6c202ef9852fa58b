//! SelfSubjectAccessReview: a read is allowed if some cluster allows it, and nothing else ever is.

use futures::StreamExt;
use serde::Deserialize;
use serde_json::{Value, json};

use super::spec::{AccessSpec, ask};
use crate::{
    clusters::Cluster,
    query::{
        discovery::READ_VERBS,
        fan_out::Query,
        outcomes::Outcomes,
        request::{Name, Review, Route, narrow},
        response::Status,
    },
};

#[derive(Deserialize)]
struct Verdict {
    #[serde(default)]
    allowed: bool,
}

/// The `status`, and the warning.
pub async fn review(
    query: &Query,
    selected: &[Cluster],
    mut spec: AccessSpec,
) -> Result<(Value, Option<String>), Status> {
    let mut named = Vec::new();
    let is_read = match (&mut spec.resource_attributes, &spec.non_resource_attributes) {
        (Some(asked), None) => {
            for text in [&mut asked.namespace, &mut asked.name] {
                let Name { plain, cluster } = Name::parse(text);
                *text = plain;
                named.extend(cluster);
            }
            READ_VERBS.contains(&asked.verb.as_str()) && asked.subresource.is_empty()
        }
        (None, Some(asked)) => asked.verb == "get" && matches!(Route::of_get(&asked.path), Some(Route::Discovery(_))),
        _ => return Err(Status::bad_request("give one of resourceAttributes and nonResourceAttributes")),
    };
    if !is_read {
        let reason = "a fleet query takes only get, list and watch of resources: use the cluster's own context";
        return Ok((json!({"allowed": false, "denied": true, "reason": reason}), None));
    }
    let targets = match narrow(selected, named.iter()) {
        Ok(targets) => targets,
        Err(status) => return Ok((json!({"allowed": false, "reason": status.message}), None)),
    };

    let (spec, mut outcomes) = (json!(spec), Outcomes::default());
    let mut results =
        query.hedged(targets.len(), |index| ask::<Verdict>(query, &targets[index], Review::Access, Some(&spec)));
    while let Some((index, result)) = results.next().await {
        let cluster = &targets[index].name;
        if outcomes.record(cluster, result).is_some_and(|verdict| verdict.allowed) {
            return Ok((json!({"allowed": true, "reason": format!("{cluster} allows it")}), None));
        }
    }
    outcomes.check(query.on_failure)?;
    let mut status = json!({"allowed": false});
    if let Some(warning) = outcomes.warning() {
        status["evaluationError"] = warning.into();
    }
    Ok((status, outcomes.warning()))
}
