//! The CRDs of AccessPolicy and Lock, with the rules by which the API server refuses a mistyped object.

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kube::CustomResourceExt;
use serde_json::{Value, json};
use spokegate_types::access::RESERVED_GROUP_PREFIX;

use super::{
    lock::Lock,
    policy::AccessPolicy,
    selection::{DNS_LABEL, LABEL_VALUE},
};
use crate::labels::REPORTED_PREFIX;

const SCHEMA: &str = "/spec/versions/0/schema/openAPIV3Schema";
const MAX_LABELS: usize = 32;

/// The definition that the hub chart installs.
pub fn policy_definition() -> serde_json::Result<CustomResourceDefinition> {
    definition(AccessPolicy::crd(), |root| {
        add_rule(root, &format!("self.metadata.name.matches('{DNS_LABEL}')"), "a policy's name is a DNS label");
        let spec = &mut root["properties"]["spec"];
        one_of(spec, "has(self.clusterSelector)", "clusterSelector", "allClusters");
        one_of(spec, "has(self.request)", "request", "standing");
        let fields = &mut spec["properties"];
        one_of(&mut fields["role"], "size(self.?namespaces.orValue([])) > 0", "namespaces", "clusterWide");
        needs_a_name(&mut fields["subjects"]);
        refuse_reserved_groups(&mut fields["subjects"]);
        let terms = &mut fields["request"]["properties"];
        refuse_reserved_groups(&mut terms["approvers"]);
        add_rule(&mut terms["maxDuration"], "self.matches('[1-9]')", "it must be above zero");
        restrict_selector(&mut fields["clusterSelector"]);
    })
}

/// The definition that the hub chart installs.
pub fn lock_definition() -> serde_json::Result<CustomResourceDefinition> {
    definition(Lock::crd(), |root| {
        let spec = &mut root["properties"]["spec"];
        needs_a_name(spec);
        refuse_reserved_groups(spec);
        let fields = &mut spec["properties"];
        restrict_selector(&mut fields["clusterSelector"]);
        let message = "leave it out for a lock with no end";
        add_rule(&mut fields["until"], "self < timestamp('9999-01-01T00:00:00Z')", message);
        // A Lock without one of these is only wider.
        for field in ["clusterSelector", "until"] {
            remove(&mut fields[field], "nullable");
        }
    })
}

fn definition(
    derived: CustomResourceDefinition,
    restrict: impl FnOnce(&mut Value),
) -> serde_json::Result<CustomResourceDefinition> {
    let mut definition = serde_json::to_value(derived)?;
    if let Some(root) = definition.pointer_mut(SCHEMA) {
        restrict(root);
        refuse_unknown_fields_below(&mut root["properties"]["spec"]);
        root.pointer_mut("/properties/status").into_iter().for_each(|status| remove(status, "nullable"));
        refuse_unknown_fields(root, &["apiVersion", "kind", "metadata"]);
    }
    serde_json::from_value(definition)
}

fn refuse_unknown_fields_below(schema: &mut Value) {
    if let Some(fields) = schema.get_mut("properties").and_then(Value::as_object_mut) {
        fields.values_mut().for_each(refuse_unknown_fields_below);
        refuse_unknown_fields(schema, &[]);
    } else if let Some(items) = schema.get_mut("items") {
        refuse_unknown_fields_below(items);
    }
}

/// The API server prunes an unknown field before it validates, and tells only a client that asks for strict validation,
/// which Helm and Argo CD do not. So the field is preserved, and found by counting: CEL cannot name it. A null in a
/// nullable field is found too, since `has` is false for it.
fn refuse_unknown_fields(schema: &mut Value, implied: &[&str]) {
    let declared = schema["properties"].as_object().into_iter().flat_map(|fields| fields.keys().map(String::as_str));
    let names: Vec<&str> = implied.iter().copied().chain(declared).collect();
    let present: Vec<String> = names.iter().map(|name| format!("(has(self.{name}) ? 1 : 0)")).collect();
    let rule = format!("size(dyn(self)) == {}", present.join(" + "));
    let message = format!("a field is unknown or has no value; the fields here are {}", names.join(", "));
    add_rule(schema, &rule, &message);
    remove(schema, "additionalProperties");
    schema["x-kubernetes-preserve-unknown-fields"] = true.into();
}

fn restrict_selector(selector: &mut Value) {
    let is_not_empty = "size(self.?matchLabels.orValue({})) + size(self.?matchExpressions.orValue([])) > 0";
    add_rule(selector, is_not_empty, "it needs matchLabels or matchExpressions");
    let reported =
        format!("a managed cluster can write the labels under {REPORTED_PREFIX}, so none may be selected by");

    // Otherwise a null is pruned, and the rest of the selector takes more clusters.
    let labels = &mut selector["properties"]["matchLabels"];
    labels["nullable"] = true.into();
    labels["maxProperties"] = MAX_LABELS.into();
    labels["additionalProperties"] =
        json!({"type": "string", "nullable": true, "maxLength": 63, "pattern": LABEL_VALUE});
    add_rule(labels, "self.all(key, type(self[key]) == string)", "a label has no value");
    add_rule(labels, "self.all(key, size(key) <= 317)", "a label's key has at most 317 characters");
    add_rule(labels, &format!("self.all(key, !key.startsWith('{REPORTED_PREFIX}'))"), &reported);

    let expressions = &mut selector["properties"]["matchExpressions"];
    expressions["nullable"] = true.into();
    add_rule(&mut expressions["items"], &format!("!self.key.startsWith('{REPORTED_PREFIX}')"), &reported);
    add_rule(
        &mut expressions["items"],
        "(self.operator in ['In', 'NotIn']) == (size(self.?values.orValue([])) > 0)",
        "In and NotIn need values, and the other operators take none",
    );
}

fn one_of(schema: &mut Value, has_field: &str, field: &str, flag: &str) {
    let message = format!("it needs exactly one of {field} and {flag}: true");
    add_rule(schema, &format!("({has_field}) != self.?{flag}.orValue(false)"), &message);
}

fn needs_a_name(schema: &mut Value) {
    let rule = "size(self.?users.orValue([])) + size(self.?groups.orValue([])) > 0";
    add_rule(schema, rule, "it needs users or groups");
}

fn refuse_reserved_groups(schema: &mut Value) {
    let message = format!("no caller has a group that begins with {RESERVED_GROUP_PREFIX}");
    let rule = format!("!self.startsWith('{RESERVED_GROUP_PREFIX}')");
    add_rule(&mut schema["properties"]["groups"]["items"], &rule, &message);
}

fn add_rule(schema: &mut Value, rule: &str, message: &str) {
    let rules = &mut schema["x-kubernetes-validations"];
    let earlier = rules.as_array().into_iter().flatten().cloned();
    *rules = earlier.chain([json!({"rule": rule, "message": message})]).collect();
}

fn remove(schema: &mut Value, keyword: &str) {
    schema.as_object_mut().map(|keywords| keywords.remove(keyword));
}

#[cfg(test)]
mod tests {
    #[test]
    fn chart_crds_match_the_generated_ones() {
        crate::chart_crd::assert_matches("accesspolicies", "access/crd.rs", super::policy_definition());
        crate::chart_crd::assert_matches("locks", "access/crd.rs", super::lock_definition());
    }
}
