//! Answers a review. A SelfSubjectReview is that of one cluster, which its annotation names.

use std::collections::BTreeMap;

use bytes::Bytes;
use http::{Request, Response, StatusCode};
use serde::{Deserialize, Serialize};
use serde_json::json;
use spokegate_types::terminal_controls;

use super::{
    access, rules,
    spec::{AccessSpec, RulesSpec, ask, decode, empty},
};
use crate::{
    clusters::{Body, Cluster},
    query::{
        answer::CLUSTER_ANNOTATION,
        fan_out::Query,
        request::Review,
        response::{self, JSON, Status},
    },
};

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Identity {
    user_info: UserInfo,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
struct UserInfo {
    username: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    uid: String,
    groups: Vec<String>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    extra: BTreeMap<String, Vec<String>>,
}

impl UserInfo {
    /// `kubectl auth whoami` prints these as they are.
    fn without_control_characters(mut self) -> Self {
        self.extra.retain(|key, _| !key.contains(terminal_controls::is_control));
        let lists = self.groups.iter_mut().chain(self.extra.values_mut().flatten());
        lists
            .chain([&mut self.username, &mut self.uid])
            .for_each(|text| text.retain(|c| !terminal_controls::is_control(c)));
        self
    }
}

pub async fn serve(
    query: &Query,
    selected: Vec<Cluster>,
    review: Review,
    request: &Request<Bytes>,
) -> Result<Response<Body>, Status> {
    let mut answer = empty(review);
    let (status, warning) = match review {
        Review::Access => {
            let spec: AccessSpec = decode(request)?;
            answer["spec"] = json!(spec);
            access::review(query, &selected, spec).await?
        }
        Review::Rules => {
            let spec: RulesSpec = decode(request)?;
            answer["spec"] = json!(spec);
            rules::review(query, &selected, &spec).await?
        }
        Review::Identity => {
            let (cluster, identity) =
                query.first(&selected, |index| ask::<Identity>(query, &selected[index], review, None)).await?;
            answer["metadata"]["annotations"] = json!({CLUSTER_ANNOTATION: cluster});
            (json!(Identity { user_info: identity.user_info.without_control_characters() }), None)
        }
    };
    answer["status"] = status;
    let mut response =
        response::ok(JSON, response::gathered(answer.to_string().into(), &query.quota.buffers)?, warning);
    *response.status_mut() = StatusCode::CREATED;
    Ok(response)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cluster_cannot_put_terminal_controls_into_an_identity() {
        let text = "a\u{1b}\u{202e}b";
        let sent = json!({"username": text, "uid": text, "groups": [text], "extra": {"k": [text], "\u{202e}": []}});
        let shown = serde_json::from_value::<UserInfo>(sent).unwrap().without_control_characters();
        assert_eq!(json!(shown), json!({"username": "ab", "uid": "ab", "groups": ["ab"], "extra": {"k": ["ab"]}}));
    }
}
