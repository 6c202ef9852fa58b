//! What the hub's audit line says of a request. The query is left out, since it can hold secrets.

use std::rc::Rc;

use percent_encoding::percent_decode_str;

use crate::{
    headers::Headers,
    identity::{Caller, Identity},
    request::{Request, split_query},
    target::{ServiceUrl, Target},
};

const USUAL_LINE_BYTES: usize = 512;

/// How a caller signed in.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum SignIn {
    #[default]
    None,
    Certificate,
    Oidc,
    Token,
    PassThrough,
}

impl SignIn {
    pub const ALL: [Self; 5] = [Self::None, Self::Certificate, Self::Oidc, Self::Token, Self::PassThrough];

    pub fn as_str(self) -> &'static str {
        match self {
            Self::None => "none",
            Self::Certificate => "certificate",
            Self::Oidc => "oidc",
            Self::Token => "token",
            Self::PassThrough => "passThrough",
        }
    }
}

#[derive(Default)]
pub(crate) struct Record {
    pub sign_in: SignIn,
    pub caller: Option<Rc<Caller>>,
    pub impersonated: Option<Identity>,
    pub is_long: bool,
    action: Action,
}

/// A request in the terms of RBAC. What is empty stays out of the line.
#[derive(Default)]
struct Action {
    cluster: String,
    verb: &'static str,
    namespace: String,
    /// `deployments.apps/scale`, say.
    resource: String,
    name: String,
    service: String,
}

impl Record {
    pub fn note_caller(&mut self, sign_in: SignIn, caller: Option<Rc<Caller>>) {
        (self.sign_in, self.caller) = (sign_in, caller);
    }

    pub fn is_watch(&self) -> bool {
        self.action.verb == "watch"
    }

    pub fn note_target(&mut self, request: &Request, target: &Target, service: Option<&ServiceUrl>) {
        let (path, query) = split_query(&target.rest);
        let action = &mut self.action;
        action.cluster = target.cluster.as_str().into();
        action.verb = verb_of(request.method());
        match service {
            Some(url) => (action.namespace, action.service) = (url.namespace.into(), url.spelling.into()),
            None => action.read_api_path(path, query),
        }
        let is_event_stream = request.headers.text("accept") == Some("text/event-stream");
        self.is_long = request.is_upgrade() || action.verb == "watch" || is_set(query, "follow") || is_event_stream;
    }

    /// The members of a JSON object, each with a comma after it, for Envoy to put into its line.
    pub fn members(&self, request: &Request, refusal: Option<&str>) -> String {
        let Action { cluster, verb, namespace, resource, name, service } = &self.action;
        let mut line = Vec::with_capacity(USUAL_LINE_BYTES);
        let mut put = |key: &str, value: Option<&str>| {
            let Some(value) = value else { return };
            ["\"", key, "\":"].iter().for_each(|part| line.extend_from_slice(part.as_bytes()));
            // Writing a text into memory cannot fail.
            let _ = serde_json::to_writer(&mut line, value);
            line.push(b',');
        };
        put("auditID", Some(id(&request.headers).unwrap_or_default()));
        put("signIn", Some(self.sign_in.as_str()));
        put("user", self.caller.as_ref().map(|caller| cut(&caller.identity().username)));
        put("as", self.impersonated.as_ref().map(|wanted| cut(&wanted.username)));
        put("method", Some(cut(request.method())));
        put("path", Some(cut(split_query(request.headers.text(":path").unwrap_or_default()).0)));
        let action = [
            ("cluster", &**cluster),
            ("verb", verb),
            ("namespace", namespace),
            ("resource", resource),
            ("name", name),
            ("service", service),
        ];
        for (key, value) in action {
            put(key, Some(value).filter(|value| !value.is_empty()));
        }
        put("refusal", refusal);
        String::from_utf8(line).unwrap_or_default()
    }
}

impl Action {
    fn read_api_path(&mut self, path: &str, query: &str) {
        // As the API server reads it, so that no spelling hides what was asked for.
        let path = percent_decode_str(path).decode_utf8_lossy();
        let segments: Vec<&str> = cut(path.trim_matches('/')).split('/').take(9).collect();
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
    let ((path, query), mut action) = (split_query(url), Action { verb: verb_of(method), ..Action::default() });
    action.read_api_path(path, query);
    action.verb == "watch"
}

/// The member of the audit line that says why a stream was ended, with a comma after it.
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

/// The caller's `Audit-ID` if it is a plain one, else the id that Envoy made for the request.
pub(crate) fn id(headers: &Headers) -> Option<&str> {
    let is_plain = |id: &&str| {
        (1..=64).contains(&id.len()) && id.bytes().all(|b| b.is_ascii_alphanumeric() || b"._-".contains(&b))
    };
    headers.text("audit-id").filter(is_plain).or_else(|| headers.text("x-request-id").filter(is_plain))
}

/// The API server goes by the first such parameter, and takes all but `0` and `false` for yes.
fn is_set(query: &str, flag: &str) -> bool {
    let decoded = |text| percent_decode_str(text).decode_utf8_lossy();
    let mut pairs =
        query.get(1..).unwrap_or_default().split('&').map(|pair| pair.split_once('=').unwrap_or((pair, "")));
    let value = pairs.find(|(key, _)| decoded(key) == flag).map(|(_, value)| decoded(value));
    value.is_some_and(|value| value != "0" && !value.eq_ignore_ascii_case("false"))
}

/// Keeps a stranger from filling the log.
fn cut(text: &str) -> &str {
    &text[..text.floor_char_boundary(1024)]
}
