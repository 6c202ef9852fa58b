//! What the API server refuses, for a client that lets it prune unknown fields in silence.

use anyhow::{Result, ensure};
use serde_json::{Value, json};

use super::fixture::*;

const FEW: &str = "subjects: {groups: [a]}, standing: true";
const ALL: &str = "subjects: {groups: [a]}, allClusters: true";

/// Each case has a spec, and a part of the refusal, or nothing if the spec is valid.
async fn expect(kind: &str, path: &str, cases: &[(String, &str)]) -> Result<()> {
    for (spec, cause) in cases {
        create(path, &object(kind, "a", serde_saphyr::from_str(&format!("{{{spec}}}"))?), cause).await?;
    }
    Ok(())
}

async fn create(path: &str, object: &Value, cause: &str) -> Result<()> {
    let call = FIXTURE.get().await?.fleet.hub_api.admin().post(format!("{path}?dryRun=All&fieldValidation=Ignore"));
    let response = call.json(object).send().await?;
    let is_expected = if cause.is_empty() {
        response.status == 201
    } else {
        response.status == 422 && response.text().contains(cause)
    };
    ensure!(is_expected, "expected {cause:?} for {object}, got {response:?}");
    Ok(())
}

/// For policies and Locks alike.
fn selectors(rest: &str) -> Vec<(String, &'static str)> {
    let cases = [
        ("matchLabels: {env: prod}", ""),
        ("matchLabels: {env: ''}, matchExpressions: [{key: a.io/b, operator: NotIn, values: [c]}]", ""),
        ("matchExpressions: [{key: a, operator: Exists}]", ""),
        ("", "it needs matchLabels or matchExpressions"),
        ("matchLabels: {}, matchExpressions: []", "it needs matchLabels or matchExpressions"),
        ("env: prod", "a field is unknown"),
        ("matchLabels: {env: prod}, matchExpression: [{key: a, operator: Exists}]", "a field is unknown"),
        ("matchLabel: {env: prod}, matchExpressions: [{key: a, operator: Exists}]", "a field is unknown"),
        ("matchLabels: {env: prod}, matchExpressions: null", "has no value"),
        ("matchLabels: {env: prod, team: null}", "a label has no value"),
        ("matchExpressions: [{key: a, operator: Exists, value: [b]}]", "a field is unknown"),
        ("matchExpressions: [{key: a, operator: NotIn}]", "In and NotIn need values"),
        ("matchExpressions: [{key: a, operator: NotIn, values: ['b,c']}]", "should match"),
        ("matchExpressions: [{key: a, operator: notin, values: [b]}]", "Unsupported value"),
        ("matchLabels: {reported.spokegate.io/env: prod}", "a managed cluster can write"),
        ("matchExpressions: [{key: reported.spokegate.io/a, operator: DoesNotExist}]", "a managed cluster can write"),
    ];
    cases.map(|(selector, cause)| (format!("{rest}, clusterSelector: {{{selector}}}"), cause)).into()
}

#[tokio::test]
async fn rule_14_no_mistyped_or_missing_field_widens_a_policy() -> Result<()> {
    expect("AccessPolicy", POLICIES, &selectors(FEW)).await?;
    let (standing, terms) = (format!("{ALL}, standing: true"), "maxDuration: 1h, approvals: 1");
    let cases = [
        (standing.clone(), ""),
        (format!("{ALL}, standing: false, request: {{{terms}, approvers: {{groups: [b]}}}}"), ""),
        (format!("{standing}, role: {{clusterRole: view, namespaces: [a]}}"), ""),
        (FEW.into(), "exactly one of clusterSelector and allClusters"),
        (format!("{standing}, clusterSelector: {{matchLabels: {{a: b}}}}"), "exactly one of clusterSelector"),
        (format!("{standing}, clusterselector: {{matchLabels: {{a: b}}}}"), "a field is unknown"),
        (ALL.into(), "exactly one of request and standing"),
        (format!("{standing}, request: {{{terms}}}"), "exactly one of request and standing"),
        (format!("{standing}, requests: {{{terms}}}"), "a field is unknown"),
        (format!("{ALL}, request: {{maxDuration: 1h, approval: 1}}"), "approvals: Required"),
        (format!("{ALL}, request: {{approvals: 1}}"), "maxDuration: Required"),
        (format!("{ALL}, request: {{maxDuration: 0s, approvals: 1}}"), "above zero"),
        (format!("{ALL}, request: {{maxDuration: 1h, approvals: -1}}"), "greater than or equal to 0"),
        (
            format!("{ALL}, request: {{{terms}, approvers: {{groups: ['spokegate:access:a']}}}}"),
            "no caller has a group",
        ),
        (format!("{standing}, roles: {{clusterRole: view, namespaces: [a]}}"), "a field is unknown"),
        (format!("{standing}, role: null"), "has no value"),
        (format!("{standing}, role: {{clusterRole: view}}"), "exactly one of namespaces and clusterWide"),
        (format!("{standing}, role: {{clusterRole: view, namespace: a, clusterWide: true}}"), "a field is unknown"),
        (format!("{standing}, role: {{clusterRole: view, namespaces: ['*']}}"), "should match"),
        (standing.replace("{groups: [a]}", "{}"), "it needs users or groups"),
        (standing.replace("[a]", "['spokegate:access:a']"), "no caller has a group"),
        (standing.replace("[a]", &json!(vec!["a"; 257]).to_string()), "Too many"),
    ];
    expect("AccessPolicy", POLICIES, &cases).await?;

    let mut policy = on_request("a.b", "a");
    create(POLICIES, &policy, "a DNS label").await?;
    (policy["metadata"]["name"], policy["role"]) = (json!("a"), json!({"clusterRole": "view", "clusterWide": true}));
    create(POLICIES, &policy, "a field is unknown").await
}

#[tokio::test]
async fn a_lock_that_would_miss_someone_is_refused() -> Result<()> {
    expect("Lock", LOCKS, &selectors("users: [a]")).await?;
    let cases = [
        ("groups: [a], message: b, until: '2999-01-01T00:00:00Z'".into(), ""),
        ("message: b".into(), "it needs users or groups"),
        ("user: [a], groups: [b]".into(), "a field is unknown"),
        ("users: [a], until: '9999-12-31T23:59:59Z'".into(), "leave it out"),
        ("users: [a], until: 1h".into(), "date-time"),
        (format!("users: [a], message: {}", "b".repeat(1025)), "Too long"),
    ];
    expect("Lock", LOCKS, &cases).await
}
