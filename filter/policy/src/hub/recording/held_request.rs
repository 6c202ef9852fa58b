//! An upgrade as its agent will get it, while it waits in Envoy for the recorder to show its ticket.

use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use serde::{Deserialize, Serialize};
use spokegate_types::{
    header_names::{CLUSTER, DEFAULT_HOST, LONG_RUNNING, TICKET},
    recording::{
        Encoding, FRAMING_HEADER, INNER_UPGRADE_ROUTE, OUTCOME_HEADER, RECORDED, RECORDER, SESSION_HEADER, Session,
    },
};

use super::rules::refusal;
use crate::{
    audit,
    headers::{Edit, Edits, SUBPROTOCOL},
    request::Request,
    status::Denial,
};

const SPDY_SUBPROTOCOL: &str = "x-stream-protocol-version";

#[derive(Serialize, Deserialize)]
pub(crate) struct HeldRequest {
    cluster: String,
    is_required: bool,
    /// Values are in base64, since they need not be UTF-8.
    headers: Vec<(String, String)>,
    alpn: Option<String>,
}

/// Envoy sets these on each listener, and needs them.
fn is_envoys(name: &str) -> bool {
    matches!(name, ":scheme" | "x-forwarded-proto" | "x-request-id")
}

impl HeldRequest {
    /// `edits` are those that would send `request` straight to the agent.
    pub fn new(request: &Request, edits: &Edits, session: &Session) -> Result<Self, Denial> {
        let mut headers: Vec<(&str, &[u8])> = request.headers.iter().collect();
        let mut alpn = None;
        for edit in &edits.0 {
            match edit {
                Edit::Remove(name) => headers.retain(|(key, _)| key != name),
                Edit::Replace(name, value) => {
                    headers.retain(|(key, _)| key != name);
                    headers.push((name, value.as_bytes()));
                }
                Edit::Add(name, value) => headers.push((name, value.as_bytes())),
                Edit::AddAll(all) => headers.extend(all.iter().map(|(name, value)| (&**name, value.as_bytes()))),
                Edit::Alpn(protocols) => alpn = Some(protocols.clone()),
                Edit::Route(_) => {}
            }
        }
        headers.retain(|(name, _)| !is_envoys(name) && *name != LONG_RUNNING);
        headers.push(("x-forwarded-for", request.source.as_bytes()));
        let decodable;
        if session.is_required {
            // The command starts with the 101, so it is too late to refuse what the server has chosen.
            let is_websocket = request.headers.all("upgrade").any(|it| it.eq_ignore_ascii_case(b"websocket"));
            let offer = if is_websocket { SUBPROTOCOL } else { SPDY_SUBPROTOCOL };
            let cause = "the recorder knows none of the subprotocols that the client offers; offer v5.channel.k8s.io";
            decodable = decodable_offers(&headers, offer).ok_or_else(|| refusal(&session.cluster, cause))?;
            headers.retain(|(name, _)| !matches!(*name, SUBPROTOCOL | SPDY_SUBPROTOCOL | "sec-websocket-extensions"));
            headers.extend((!decodable.is_empty()).then_some((offer, &decodable[..])));
        }
        let encode = |(name, value): (&str, &[u8])| (name.to_owned(), BASE64_URL_SAFE_NO_PAD.encode(value));
        let headers = headers.into_iter().map(encode).collect();
        Ok(Self { cluster: session.cluster.clone(), is_required: session.is_required, headers, alpn })
    }

    /// What sends the caller's request to the recorder. `audit_fields` are those of its `start` record.
    pub fn to_recorder(request: &Request, session: &Session, ticket: String, audit_fields: String) -> Edits {
        let mut edits =
            Edits::removing(&request.headers, |name| !(name.starts_with(':') || is_envoys(name) || name == "upgrade"));
        edits.replace(":authority", DEFAULT_HOST);
        edits.replace(":path", "/");
        edits.add("connection", "Upgrade");
        edits.add("content-length", "0");
        edits.add("audit-id", audit::id(&request.headers).unwrap_or_default().to_owned());
        edits.add(CLUSTER, session.cluster.clone());
        edits.add(LONG_RUNNING, audit_fields);
        edits.add(TICKET, ticket);
        edits.add(SESSION_HEADER, BASE64_URL_SAFE_NO_PAD.encode(serde_json::to_vec(session).unwrap_or_default()));
        edits.route(RECORDER);
        edits
    }

    /// What turns the `inner` request into this one. If the recorder is down, Envoy has sent that request itself.
    pub fn release(self, inner: &Request) -> Result<Edits, Denial> {
        if self.is_required && inner.headers.text(OUTCOME_HEADER) != Some(RECORDED) {
            let cause = "the recorder of this replica does not answer. \
                         Try again, and if it lasts, see the log of the container fleet-api";
            return Err(Denial { code: 503, ..refusal(&self.cluster, cause) });
        }
        let mut edits = Edits::removing(&inner.headers, |name| {
            !(name.starts_with(':') || is_envoys(name) || name == FRAMING_HEADER)
        });
        for (name, value) in self.headers {
            let value = BASE64_URL_SAFE_NO_PAD.decode(value).unwrap_or_default();
            match [":method", ":authority", ":path"].into_iter().find(|pseudo| *pseudo == name) {
                Some(pseudo) => edits.replace(pseudo, value),
                None => edits.add(name, value),
            }
        }
        edits.route(INNER_UPGRADE_ROUTE);
        self.alpn.into_iter().for_each(|protocols| edits.alpn(protocols));
        Ok(edits)
    }
}

/// Separated by commas. `None` if the client offers only others.
fn decodable_offers(headers: &[(&str, &[u8])], offer: &str) -> Option<Vec<u8>> {
    let values = headers.iter().filter(|(name, _)| *name == offer).map(|(_, value)| *value);
    let names = values.flat_map(|value| value.split(|&byte| byte == b',')).map(<[u8]>::trim_ascii);
    let (known, unknown): (Vec<_>, Vec<_>) = names.partition(|name| Encoding::of(name).is_some());
    (!known.is_empty() || unknown.is_empty()).then(|| known.join(&b','))
}
