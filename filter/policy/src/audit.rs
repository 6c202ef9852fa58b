//! The filter's fields of the hub's audit line. The query can hold secrets, so only named parameters are logged.

use std::rc::Rc;

use serde::{Deserialize, Serialize};
use spokegate_types::{config::HubConfig, header_names, terminal_controls::escape_in_json};

use crate::{
    dry_run::{DryRun, OptionsReader},
    headers::{Edits, Headers},
    identity::{Caller, UserInfo},
    query,
    request::{Request, split_query},
    request_info::{Command, RequestInfo, truncate, verb_of},
    url::{ClusterUrl, ServiceUrl},
};

const LINE_CAPACITY: usize = 512;
pub(crate) const DRY_RUN: &str = "\"dryRun\":true,";

/// How a caller authenticated: the audit field `signIn`, and the metric label `method`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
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

/// What a request to the fleet API shares with each inner request that is made for it.
pub(crate) struct FleetFields {
    pub request_id: String,
    pub audit_id: String,
}

#[derive(Default)]
pub(crate) struct AuditRecord {
    pub auth_method: AuthMethod,
    pub caller: Option<Rc<Caller>>,
    /// The subject of a client certificate that a client CA has signed, and that is refused.
    pub refused_certificate: Option<Rc<str>>,
    pub impersonated: Option<UserInfo>,
    pub is_long_running: bool,
    pub fleet: Option<Box<FleetFields>>,
    /// As JSON: the id of the session's recording, or why it has none.
    pub recording_fields: String,
    cluster: String,
    service: String,
    info: RequestInfo,
    command: Option<Command>,
}

impl AuditRecord {
    pub fn set_caller(&mut self, auth_method: AuthMethod, caller: Option<Rc<Caller>>) {
        (self.auth_method, self.caller) = (auth_method, caller);
    }

    pub fn is_watch(&self) -> bool {
        self.info.verb == "watch"
    }

    pub fn set_request_info(&mut self, request: &Request, cluster_url: &ClusterUrl, service: Option<&ServiceUrl>) {
        self.cluster = cluster_url.cluster.as_str().into();
        match service {
            Some(url) => {
                self.info.verb = verb_of(request.method());
                (self.info.namespace, self.service) = (url.namespace.into(), url.segment.into());
            }
            None => self.info = RequestInfo::parse(request, &cluster_url.rest),
        }
        let follows = query::is_set(split_query(&cluster_url.rest).1, "follow");
        let is_event_stream = request.headers.text("accept") == Some("text/event-stream");
        self.is_long_running = request.is_upgrade() || self.is_watch() || follows || is_event_stream;
    }

    /// `url` is what follows the selection of clusters.
    pub fn set_fleet_query(&mut self, request: &Request, url: &str) {
        self.info = RequestInfo::parse(request, url);
        self.is_long_running = self.is_watch();
    }

    /// Records the command, if the request is an exec.
    pub fn set_command(&mut self, cluster_url: &ClusterUrl) {
        self.command = (self.info.resource == "pods/exec").then(|| Command::parse(split_query(&cluster_url.rest).1));
    }

    /// `None` unless only the body tells whether the request is a dry run.
    pub fn into_options_reader(self) -> Option<OptionsReader> {
        if let DryRun::DependsOnBody(reader) = self.info.dry_run { Some(reader) } else { None }
    }

    /// Has Envoy write a `start` line, if the request gets one. That logger can read headers, and no filter state.
    pub fn log_start(&self, config: &HubConfig, request: &Request, edits: &mut Edits) {
        if self.is_long_running {
            // The latency metric needs the mark even with no log.
            let fields = if config.audit { self.json_fields(request, None) } else { "unlogged".into() };
            edits.add(header_names::LONG_RUNNING, fields);
        } else if config.audit_write_starts && !matches!(request.method(), "GET" | "HEAD" | "OPTIONS") {
            edits.add(header_names::WRITE, escape_in_json(&self.json_fields(request, None)));
        }
    }

    /// JSON object fields, each with a trailing comma, for Envoy's access log format to splice in.
    pub fn json_fields(&self, request: &Request, denial: Option<&str>) -> String {
        let mut line = Vec::with_capacity(LINE_CAPACITY);
        let mut add_field = |key: &str, value: Option<&str>| {
            let Some(value) = value else { return };
            ["\"", key, "\":"].iter().for_each(|part| line.extend_from_slice(part.as_bytes()));
            // Writing to a `Vec` cannot fail.
            let _ = serde_json::to_writer(&mut line, value);
            line.push(b',');
        };
        let fleet = self.fleet.as_deref();
        add_field("id", Some(record_id(&request.headers)).filter(|id| !id.is_empty()));
        add_field("auditID", Some(fleet.map_or_else(|| id(&request.headers).unwrap_or_default(), |it| &it.audit_id)));
        add_field("fleetRequest", fleet.map(|fleet| fleet.request_id.as_str()));
        add_field("signIn", Some(self.auth_method.as_str()));
        add_field("user", self.caller.as_ref().map(|caller| truncate(&caller.subject().username)));
        add_field("as", self.impersonated.as_ref().map(|user| truncate(&user.username)));
        add_field("method", Some(truncate(request.method())));
        add_field("path", Some(truncate(split_query(request.headers.text(":path").unwrap_or_default()).0)));
        let info = [
            ("cluster", self.cluster.as_str()),
            ("verb", self.info.verb),
            ("namespace", &self.info.namespace),
            ("resource", &self.info.resource),
            ("name", &self.info.name),
            ("service", &self.service),
            ("labelSelector", &self.info.label_selector),
            ("fieldSelector", &self.info.field_selector),
            ("container", &self.info.container),
        ];
        for (key, value) in info {
            add_field(key, Some(value).filter(|value| !value.is_empty()));
        }
        add_field("refusedCertificate", self.refused_certificate.as_deref().map(truncate));
        add_field("refusal", denial);
        if let Some(grants) = self.caller.as_ref().and_then(|caller| caller.grants()) {
            line.extend_from_slice(grants.audit_fields.as_bytes());
        }
        line.extend_from_slice(self.recording_fields.as_bytes());
        if let Some(command) = &self.command {
            line.extend_from_slice(b"\"command\":");
            let _ = serde_json::to_writer(&mut line, &command.arguments);
            line.extend_from_slice(if command.is_truncated { b",\"commandTruncated\":true," } else { b"," });
        }
        if matches!(self.info.dry_run, DryRun::Yes) {
            line.extend_from_slice(DRY_RUN.as_bytes());
        }
        let line = String::from_utf8(line).unwrap_or_default();
        // JSON allows a DEL, but the header that carries the fields of a `start` line does not.
        if self.is_long_running || !line.is_ascii() { escape_in_json(&line) } else { line }
    }
}

/// The audit field that says why a stream was terminated, with a trailing comma.
pub fn ended(reason: &str) -> String {
    format!("\"ended\":{},", serde_json::Value::from(reason))
}

/// The id that the hub makes. Envoy replaces any `x-request-id` that a caller sends.
pub(crate) fn record_id(headers: &Headers) -> &str {
    headers.text("x-request-id").unwrap_or_default()
}

/// The caller's `Audit-ID` if it is well-formed, else Envoy's `x-request-id`.
pub(crate) fn id(headers: &Headers) -> Option<&str> {
    let is_valid = |id: &&str| {
        (1..=64).contains(&id.len()) && id.bytes().all(|b| b.is_ascii_alphanumeric() || b"._-".contains(&b))
    };
    headers.text("audit-id").filter(is_valid).or_else(|| headers.text("x-request-id").filter(is_valid))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_field_has_a_raw_terminal_control() {
        let text = "größe\u{9b}2J\u{202e}\u{2066}";
        let fields = AuditRecord::default().json_fields(&Request::default(), Some(text));
        assert!(fields.contains(r#""größe\u009b2J\u202e\u2066""#), "{fields}");
        let parsed: serde_json::Value = serde_json::from_str(&format!("{{{fields}\"last\":0}}")).unwrap();
        assert_eq!(parsed["refusal"], text);
    }
}
