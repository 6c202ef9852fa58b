//! The `spec` of a review, which client-go sends as protobuf and other clients as JSON.

use bytes::Bytes;
use http::{HeaderValue, Method, Request, StatusCode, header};
use prost::Message;
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::{Value, json};

use crate::{
    clusters::Cluster,
    query::{
        failure::Failure,
        fan_out::{Query, get_request},
        limits::MIB,
        request::Review,
        response::{JSON, Status},
    },
};

const REQUEST_BYTES: usize = 64 * 1024;
const PROTOBUF_MAGIC: &[u8] = b"k8s\0";

#[derive(Clone, Message, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct AccessSpec {
    #[prost(message, optional, tag = "1")]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub resource_attributes: Option<ResourceAttributes>,
    #[prost(message, optional, tag = "2")]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub non_resource_attributes: Option<NonResourceAttributes>,
}

/// Without its selectors, which can only narrow the question.
#[derive(Clone, Message, Serialize, Deserialize)]
#[serde(default)]
pub struct ResourceAttributes {
    #[prost(string, tag = "1")]
    pub namespace: String,
    #[prost(string, tag = "2")]
    pub verb: String,
    #[prost(string, tag = "3")]
    pub group: String,
    #[prost(string, tag = "4")]
    pub version: String,
    #[prost(string, tag = "5")]
    pub resource: String,
    #[prost(string, tag = "6")]
    pub subresource: String,
    #[prost(string, tag = "7")]
    pub name: String,
}

#[derive(Clone, Message, Serialize, Deserialize)]
#[serde(default)]
pub struct NonResourceAttributes {
    #[prost(string, tag = "1")]
    pub path: String,
    #[prost(string, tag = "2")]
    pub verb: String,
}

#[derive(Clone, Message, Serialize, Deserialize)]
#[serde(default)]
pub struct RulesSpec {
    #[prost(string, tag = "1")]
    pub namespace: String,
}

/// The `raw` of Kubernetes' envelope, and the `spec` of the review in it, are both field 2.
#[derive(Message)]
struct SecondField {
    #[prost(bytes = "vec", tag = "2")]
    bytes: Vec<u8>,
}

pub fn decode<Spec: Message + Default + DeserializeOwned>(request: &Request<Bytes>) -> Result<Spec, Status> {
    #[derive(Deserialize)]
    struct Json<Spec> {
        spec: Spec,
    }
    let body = request.body();
    if body.len() > REQUEST_BYTES {
        return Err(Status::new(StatusCode::PAYLOAD_TOO_LARGE, "a review may have at most 64 KiB"));
    }
    let content_type = request.headers().get(header::CONTENT_TYPE).and_then(|value| value.to_str().ok());
    let spec = if let Some(envelope) = body.strip_prefix(PROTOBUF_MAGIC) {
        let field = |bytes: &[u8]| SecondField::decode(bytes).map(|field| field.bytes);
        field(envelope).and_then(|review| field(&review)).and_then(|spec| Spec::decode(&*spec)).ok()
    } else if content_type.is_some_and(|name| name.contains("cbor") || name.contains("yaml")) {
        // After this status, client-go sends JSON.
        return Err(Status::new(StatusCode::UNSUPPORTED_MEDIA_TYPE, "send the review as JSON or protobuf"));
    } else {
        serde_json::from_slice::<Json<Spec>>(body).ok().map(|review| review.spec)
    };
    spec.ok_or_else(|| Status::bad_request("the body is not a review with a spec"))
}

/// A review without `spec` and `status`.
pub fn empty(review: Review) -> Value {
    let (api_version, kind) = match review {
        Review::Access => ("authorization.k8s.io/v1", "SelfSubjectAccessReview"),
        Review::Rules => ("authorization.k8s.io/v1", "SelfSubjectRulesReview"),
        Review::Identity => ("authentication.k8s.io/v1", "SelfSubjectReview"),
    };
    json!({"kind": kind, "apiVersion": api_version, "metadata": {}})
}

/// Makes the review on one cluster, and returns its `status`.
pub async fn ask<T: DeserializeOwned>(
    query: &Query,
    cluster: &Cluster,
    review: Review,
    spec: Option<&Value>,
) -> Result<T, Failure> {
    #[derive(Deserialize)]
    struct Answer<T> {
        status: T,
    }
    let mut body = empty(review);
    if let Some(spec) = spec {
        body["spec"] = spec.clone();
    }
    let mut request = get_request(review.path(), JSON)?.map(|_| body.to_string().into());
    *request.method_mut() = Method::POST;
    request.headers_mut().insert(header::CONTENT_TYPE, HeaderValue::from_static(JSON));
    let (json, _memory) = query.fetch(cluster, request, MIB).await?;
    Ok(serde_json::from_slice::<Answer<T>>(&json)?.status)
}
