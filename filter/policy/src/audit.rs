//! The filter's fields of the hub's audit line. The query is left out, since it can hold secrets.

use std::rc::Rc;

use percent_encoding::percent_decode_str;

use crate::{
    headers::Headers,
    identity::{Caller, UserInfo},
    request::{Request, split_query},
    url::{ClusterUrl, ServiceUrl},
};

const LINE_CAPACITY: usize = 512;

/// How a caller authenticated: the audit field `signIn`, and the metric label `method`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum AuthMethod {
    #[default]
    None,
    ClientCert,
    Oidc,
    Token,
    PassThrough,
}

impl AuthMethod {
    pub const ALL: [Self; 5] = [Self::None, Self::ClientCert, Self::Oidc, Self::Token, Self::PassThrough];

    pub fn as_str(self) -> &'static str {
        match self {
            Self::None => "none",
            Self::ClientCert => "certificate",
            Self::Oidc => "oidc",
            Self::Token => "token",
            Self::PassThrough => "passThrough",
        }
    }
}

#[derive(Default)]
pub(crate) struct AuditRecord {
    pub auth_method: AuthMethod,
    pub caller: Option<Rc<Caller>>,
    pub impersonated: Option<UserInfo>,
    pub is_long_running: bool,
    info: RequestInfo,
}

/// The RBAC attributes of a request, like the API server's `RequestInfo`. Empty fields are not logged.
#[derive(Default)]
struct RequestInfo {
    cluster: String,
    verb: &'static str,
    namespace: String,
    /// `deployments.apps/scale`, say.
    resource: String,
    name: String,
    service: String,
}

impl AuditRecord {
    pub fn set_caller(&mut self, auth_method: AuthMethod, caller: Option<Rc<Caller>>) {
        (self.auth_method, self.caller) = (auth_method, caller);
    }

    pub fn is_watch(&self) -> bool {
        self.info.verb == "watch"
    }

    pub fn set_request_info(&mut self, request: &Request, cluster_url: &ClusterUrl, service: Option<&ServiceUrl>) {
        let (path, query) = split_query(&cluster_url.rest);
        let info = &mut self.info;
        info.cluster = cluster_url.cluster.as_str().into();
        info.verb = verb_of(request.method());
        match service {
            Some(url) => (info.namespace, info.service) = (url.namespace.into(), url.segment.into()),
            None => info.parse_api_path(path, query),
        }
        let is_event_stream = request.headers.text("accept") == Some("text/event-stream");
        self.is_long_running =
            request.is_upgrade() || info.verb == "watch" || is_set(query, "follow") || is_event_stream;
    }

    /// JSON object fields, each with a trailing comma, for Envoy's access log format to splice in.
    pub fn json_fields(&self, request: &Request, denial: Option<&str>) -> String {
        let RequestInfo { cluster, verb, namespace, resource, name, service } = &self.info;
        let mut line = Vec::with_capacity(LINE_CAPACITY);
        let mut add_field = |key: &str, value: Option<&str>| {
            let Some(value) = value else { return };
            ["\"", key, "\":"].iter().for_each(|part| line.extend_from_slice(part.as_bytes()));
            // Writing to a `Vec` cannot fail.
            let _ = serde_json::to_writer(&mut line, value);
            line.push(b',');
        };
        add_field("auditID", Some(id(&request.headers).unwrap_or_default()));
        add_field("signIn", Some(self.auth_method.as_str()));
        add_field("user", self.caller.as_ref().map(|caller| truncate(&caller.subject().username)));
        add_field("as", self.impersonated.as_ref().map(|user| truncate(&user.username)));
        add_field("method", Some(truncate(request.method())));
        add_field("path", Some(truncate(split_query(request.headers.text(":path").unwrap_or_default()).0)));
        let info = [
            ("cluster", &**cluster),
            ("verb", verb),
            ("namespace", namespace),
            ("resource", resource),
            ("name", name),
            ("service", service),
        ];
        for (key, value) in info {
            add_field(key, Some(value).filter(|value| !value.is_empty()));
        }
        add_field("refusal", denial);
        String::from_utf8(line).unwrap_or_default()
    }
}

impl RequestInfo {
    fn parse_api_path(&mut self, path: &str, query: &str) {
        // Decoded as the API server does, so that percent-encoding cannot hide the resource.
        let path = percent_decode_str(path).decode_utf8_lossy();
        let segments: Vec<&str> = truncate(path.trim_matches('/')).split('/').take(9).collect();
        let (group, rest) = match segments.as_slice() {
            ["api", _, rest @ ..] => ("", rest),
            ["apis", group, _, rest @ ..] => (*group, rest),
            _ => return,
        };
        let (watch_path, rest) = rest.strip_prefix(&["watch"]).map_or((false, rest), |rest| (true, rest));
        let (namespace, rest) = match rest {
            ["namespaces", _] | ["namespaces", _, "status" | "finalize"] => ("", rest),
            ["namespaces", namespace, rest @ ..] => (*namespace, rest),
            _ => ("", rest),
        };
        let [resource, rest @ ..] = rest else { return };
        self.namespace = namespace.into();
        self.name = rest.first().copied().unwrap_or_default().into();
        self.resource = if group.is_empty() { (*resource).into() } else { [resource, ".", group].concat() };
        if let Some(subresource) = rest.get(1) {
            self.resource.extend(["/", subresource]);
        }
        self.verb = match (self.verb, rest.is_empty()) {
            ("get", _) if watch_path => "watch",
            ("get", true) if is_set(query, "watch") => "watch",
            ("get", true) => "list",
            ("delete", true) => "deletecollection",
            (verb, _) => verb,
        };
    }
}

/// Whether the API server takes a request for `url`, which names no cluster, as a watch.
pub(crate) fn is_watch(method: &str, url: &str) -> bool {
    let ((path, query), mut info) = (split_query(url), RequestInfo { verb: verb_of(method), ..RequestInfo::default() });
    info.parse_api_path(path, query);
    info.verb == "watch"
}

/// The audit field that says why a stream was terminated, with a trailing comma.
pub fn ended(reason: &str) -> String {
    format!("\"ended\":{},", serde_json::Value::from(reason))
}

/// The verb that the API server gives to a method on a named object. It gives none to other methods.
pub(crate) fn verb_of(method: &str) -> &'static str {
    match method {
        "GET" | "HEAD" => "get",
        "POST" => "create",
        "PUT" => "update",
        "PATCH" => "patch",
        "DELETE" => "delete",
        _ => "",
    }
}

/// The caller's `Audit-ID` if it is well-formed, else Envoy's `x-request-id`.
pub(crate) fn id(headers: &Headers) -> Option<&str> {
    let is_valid = |id: &&str| {
        (1..=64).contains(&id.len()) && id.bytes().all(|b| b.is_ascii_alphanumeric() || b"._-".contains(&b))
    };
    headers.text("audit-id").filter(is_valid).or_else(|| headers.text("x-request-id").filter(is_valid))
}

/// The API server uses the first such parameter, and treats all but `0` and `false` as true.
fn is_set(query: &str, flag: &str) -> bool {
    let decoded = |text| percent_decode_str(text).decode_utf8_lossy();
    let mut pairs =
        query.get(1..).unwrap_or_default().split('&').map(|pair| pair.split_once('=').unwrap_or((pair, "")));
    let value = pairs.find(|(key, _)| decoded(key) == flag).map(|(_, value)| decoded(value));
    value.is_some_and(|value| value != "0" && !value.eq_ignore_ascii_case("false"))
}

/// Keeps an unauthenticated client from filling the log.
fn truncate(text: &str) -> &str {
    &text[..text.floor_char_boundary(1024)]
}
