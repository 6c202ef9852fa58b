//! Policies and requests as text. All that the gateway says is sanitized, since other users have written it.

use k8s_openapi::jiff::Timestamp;
use spokegate_api::access::{PolicyList, PolicyView, RequestList, RequestState, RequestView};

use crate::terminal::{align, format_age, sanitize};

/// Every row is as wide as the longest cell.
const MAX_CELL_CHARS: usize = 60;
const CLUSTERS_IN_A_CELL: usize = 3;

pub fn table<const N: usize>(heading: [&str; N], rows: impl Iterator<Item = [String; N]>) -> String {
    let shorten = |cell: String| match cell.char_indices().nth(MAX_CELL_CHARS) {
        Some((end, _)) => format!("{}...", &cell[..end]),
        None => cell,
    };
    let rows: Vec<_> = std::iter::once(heading.map(String::from)).chain(rows.map(|row| row.map(shorten))).collect();
    align(&rows).iter().map(|row| format!("{}\n", row.join("   ").trim_end())).collect()
}

fn some_clusters(names: &[String], count: usize) -> String {
    let shown = &names[..names.len().min(CLUSTERS_IN_A_CELL)];
    match (count, count.saturating_sub(shown.len())) {
        (0, _) => "-".into(),
        (_, 0) => shown.join(","),
        (_, more) => format!("{} and {more} more", shown.join(",")),
    }
}

pub fn policies(PolicyList { policies }: &PolicyList) -> String {
    let row = |policy: &PolicyView| {
        let (access, approvers) = match &policy.request {
            None => ("standing".into(), "-".into()),
            Some(terms) if terms.approvals == 0 => (format!("up to {}", terms.max_duration), "none needed".into()),
            Some(terms) => {
                let groups = terms.approvers.groups.iter().map(|group| format!("group {group}"));
                let all: Vec<_> = terms.approvers.users.iter().cloned().chain(groups).collect();
                (format!("up to {}", terms.max_duration), format!("{} of {}", terms.approvals, all.join(", ")))
            }
        };
        let (role, clusters) = (policy.role.as_deref(), some_clusters(&policy.clusters, policy.cluster_count));
        [policy.name.clone(), role.unwrap_or("-").into(), clusters, access, approvers]
    };
    if policies.is_empty() {
        return "No AccessPolicy has you as a subject.\n".into();
    }
    table(["POLICY", "ROLE", "CLUSTERS", "ACCESS", "APPROVERS"], policies.iter().map(row))
}

pub fn requests(RequestList { requests }: &RequestList) -> String {
    let now = Timestamp::now().as_second();
    let row = |request: &RequestView| {
        let left = request.until.0.as_second() - now;
        [
            request.name.clone(),
            state(request),
            request.requester.clone(),
            some_clusters(&request.clusters, request.cluster_count),
            request.duration.clone(),
            if request.state.has_ended() {
                format!("{} ago", format_age(-left))
            } else {
                format!("in {}", format_age(left))
            },
            request.reason.clone(),
        ]
    };
    if requests.is_empty() {
        return "There is no request that you may see.\n".into();
    }
    table(["REQUEST", "STATE", "REQUESTER", "CLUSTERS", "FOR", "ENDS", "REASON"], requests.iter().map(row))
}

fn state(request: &RequestView) -> String {
    match request.state {
        RequestState::Pending => format!("Pending {}/{}", request.approved_by.len(), request.required_approvals),
        other => format!("{other:?}"),
    }
}

/// The reason is quoted, so that it cannot pass for more of these lines by wrapping.
pub fn details(request: &RequestView) -> String {
    let role = request.role.as_deref().unwrap_or("none of its own; each cluster's RBAC binds its group");
    let fields = [
        ("Request", request.name.clone()),
        ("State", state(request)),
        ("Requester", format!("{} ({})", request.requester, request.authority)),
        ("Policy", request.policy.clone()),
        ("Role", role.into()),
        ("Clusters", request.clusters.join(", ")),
        ("For", request.duration.clone()),
        ("Approvals", request.approved_by.join(", ")),
        ("Until", if request.state == RequestState::Pending { String::new() } else { request.until.0.to_string() }),
        ("Ended by", request.ended_by.clone().unwrap_or_default()),
        ("Message", quoted(&request.message)),
        ("Reason", quoted(&request.reason)),
    ];
    let present = fields.iter().filter(|(_, value)| !value.is_empty());
    present.map(|(label, value)| format!("{:<12}{}\n", format!("{label}:"), sanitize(value))).collect()
}

fn quoted(text: &str) -> String {
    let words: Vec<&str> = text.split_whitespace().collect();
    if words.is_empty() { String::new() } else { format!("{:?}", words.join(" ")) }
}

/// One line on where a request stands.
pub fn outcome(request: &RequestView) -> String {
    let RequestView { name, requester, policy, until, .. } = request;
    let by = request.ended_by.as_ref().map(|user| format!(" by {user}")).unwrap_or_default();
    let why = if request.message.is_empty() { ".".into() } else { format!(": {}", quoted(&request.message)) };
    let line = match request.state {
        RequestState::Pending => {
            let count = format!("{} of {} approvals", request.approved_by.len(), request.required_approvals);
            format!("{name} is pending, with {count}. An approver runs: spokegate access approve {name}")
        }
        RequestState::Approved => {
            let clusters = some_clusters(&request.clusters, request.cluster_count);
            format!("{name} is approved: {requester} has {policy} on {clusters} until {}.", until.0)
        }
        RequestState::Denied => format!("{name} was denied{by}{why}"),
        RequestState::Revoked => format!("{name} was revoked{by}{why}"),
        RequestState::Expired => format!("{name} has expired{why}"),
    };
    sanitize(&line) + "\n"
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::json;
    use spokegate_api::fixtures::seeded;

    use super::*;

    proptest! {
        #![proptest_config(seeded(128))]

        #[test]
        fn no_text_of_the_gateway_adds_a_line_or_an_escape(
            text in "x[x\u{1b}\u{7}\r\n\u{9b}\u{202e}é]{1,80}",
            state in prop::sample::select(vec!["Pending", "Approved", "Denied"]),
        ) {
            let time = "2027-01-05T09:30:12Z";
            let request: RequestView = serde_json::from_value(json!({
                "name": text, "state": state, "requester": text, "authority": text, "policy": text, "role": text,
                "clusters": [text], "clusterCount": 1, "duration": text, "reason": text, "approvedBy": [text],
                "requiredApprovals": 2, "created": time, "until": time, "endedBy": text, "message": text,
            })).unwrap();
            let shown = [outcome(&request), details(&request), requests(&RequestList { requests: vec![request] })];
            let lines = shown.each_ref().map(|text| text.lines().count());
            prop_assert_eq!(lines, [1, if state == "Pending" { 11 } else { 12 }, 2]);
            let has_unsafe = |text: &String| text.contains(['\u{1b}', '\u{7}', '\r', '\u{9b}', '\u{202e}']);
            prop_assert!(!shown.iter().any(has_unsafe));
        }
    }
}
