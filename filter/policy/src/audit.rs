//! What the hub's audit line says of a request. The query is left out, since it can hold secrets.

use std::rc::Rc;

use serde::Serialize;

use crate::{
    headers::Headers,
    identity::{Caller, Identity},
    request::{Request, split_query},
    target::{ServiceUrl, Target},
};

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

/// A request in the terms of RBAC.
#[derive(Default, Serialize)]
struct Action {
    #[serde(skip_serializing_if = "String::is_empty")]
    cluster: String,
    #[serde(skip_serializing_if = "str::is_empty")]
    verb: &'static str,
    #[serde(skip_serializing_if = "String::is_empty")]
    namespace: String,
    /// `deployments.apps/scale`, say.
    #[serde(skip_serializing_if = "String::is_empty")]
    resource: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    name: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    service: String,
}

impl Record {
    pub fn note_caller(&mut self, sign_in: SignIn, caller: Option<Rc<Caller>>) {
        (self.sign_in, self.caller) = (sign_in, caller);
    }

    pub fn note_target(&mut self, request: &Request, target: &Target, service: Option<&ServiceUrl>) {
        let (path, query) = split_query(&target.rest);
        let action = &mut self.action;
        action.cluster = target.cluster.to_string();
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
        #[derive(Serialize)]
        #[serde(rename_all = "camelCase")]
        struct Members<'a> {
            #[serde(rename = "auditID")]
            audit_id: &'a str,
            sign_in: &'a str,
            #[serde(skip_serializing_if = "Option::is_none")]
            user: Option<&'a str>,
            #[serde(rename = "as", skip_serializing_if = "Option::is_none")]
            impersonated: Option<&'a str>,
            method: &'a str,
            path: &'a str,
            #[serde(flatten)]
            action: &'a Action,
            #[serde(skip_serializing_if = "Option::is_none")]
            refusal: Option<&'a str>,
        }
        let members = Members {
            audit_id: id(&request.headers).unwrap_or_default(),
            sign_in: self.sign_in.as_str(),
            user: self.caller.as_ref().map(|caller| cut(&caller.identity().username)),
            impersonated: self.impersonated.as_ref().map(|wanted| cut(&wanted.username)),
            method: cut(request.method()),
            path: cut(split_query(request.headers.text(":path").unwrap_or_default()).0),
            action: &self.action,
            refusal,
        };
        let object = serde_json::to_string(&members).unwrap_or_default();
        object.get(1..object.len().saturating_sub(1)).map(|members| [members, ","].concat()).unwrap_or_default()
    }
}

impl Action {
    fn read_api_path(&mut self, path: &str, query: &str) {
        let segments: Vec<&str> = cut(path).trim_matches('/').split('/').take(9).collect();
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

fn is_set(query: &str, flag: &str) -> bool {
    let mut values = query.split(['?', '&']).filter_map(|pair| pair.strip_prefix(flag)?.strip_prefix('='));
    values.next().is_some_and(|value| value != "0" && !value.eq_ignore_ascii_case("false"))
}

/// Keeps a stranger from filling the log.
fn cut(text: &str) -> &str {
    &text[..text.floor_char_boundary(1024)]
}
