//! The HTTP context of one request.

use std::rc::Rc;

use proxy_wasm::{
    hostcalls,
    traits::{Context, HttpContext},
    types::{Action, LogLevel, MapType},
};
use spokegate_policy::{
    headers::Headers,
    request::{Body, Request},
    status::Denial,
    trailers,
};
use spokegate_types::{
    header_names::{CLIENT_CERTIFICATE, TICKET},
    recording::OUTCOME_HEADER,
    upstreams::INNER_CHAIN,
};

use crate::{
    connection,
    half_close::{self, Framed},
    host,
    worker::Worker,
};

pub struct Stream {
    pub id: u32,
    pub worker: Rc<Worker>,
    /// The request is an upgrade, and no 101 has arrived.
    pub upgrade_pending: bool,
    pub framed: Option<Framed>,
    /// Kept on an agent for its log, since Envoy hides the request headers after their callback.
    pub audit_id: String,
}

impl Stream {
    fn body(&self, headers: &Headers, end: bool) -> Body {
        if end {
            return Body::None;
        }
        // Envoy has removed `Transfer-Encoding` by now.
        let may_be_chunked =
            !headers.has("content-length") && !headers.has("upgrade") && !self.worker.engine.borrow().is_agent();
        let is_http10 = || self.get_property(vec!["request", "protocol"]).is_some_and(|name| name == b"HTTP/1.0");
        if may_be_chunked && is_http10() { Body::ChunkedHttp10 } else { Body::Follows }
    }

    /// Without its port.
    fn source_address(&self) -> String {
        let address = self.get_property(vec!["source", "address"]).unwrap_or_default();
        let address = String::from_utf8_lossy(&address);
        address.rsplit_once(':').map_or("", |(host, _)| host.trim_matches(['[', ']'])).into()
    }

    /// On the inner listener too, so that no cluster's copy of the recorder's header reaches the caller's stream.
    fn audit_recording(&self, response: &Headers) {
        if let Some(json_fields) = self.worker.engine.borrow_mut().on_upgrade_response(self.id, response) {
            host::set_audit_fields(&json_fields);
        }
        let _ = hostcalls::remove_map_value(MapType::HttpResponseHeaders, OUTCOME_HEADER);
    }

    fn audit_body(&self, size: usize, end: bool) {
        let read = || self.get_http_request_body(0, size).unwrap_or_default();
        if let Some(json_fields) = self.worker.engine.borrow_mut().on_request_body(self.id, size, end, read) {
            host::set_audit_fields(&json_fields);
        }
    }
}

impl Context for Stream {}

impl HttpContext for Stream {
    fn on_http_request_headers(&mut self, _: usize, end: bool) -> Action {
        let headers = host::headers(MapType::HttpRequestHeaders);
        let has_certificate = headers.has(CLIENT_CERTIFICATE)
            && self.get_property(vec!["connection", "mtls"]).is_some_and(|is_mutual| is_mutual == [1]);
        if self.worker.engine.borrow().is_agent() {
            self.audit_id = headers.text("audit-id").unwrap_or_default().into();
        }
        let is_inner = headers.has(TICKET)
            && self.get_property(vec!["xds", "filter_chain_name"]).is_some_and(|name| name == INNER_CHAIN.as_bytes());
        let mut request =
            Request { body: self.body(&headers, end), headers, has_certificate, is_inner, source: String::new() };
        self.upgrade_pending = request.is_upgrade();
        if !is_inner && (self.upgrade_pending || request.is_for_fleet_api()) {
            request.source = self.source_address();
        }
        let decision = self.worker.engine.borrow_mut().on_arrival(self.id, request, host::now());
        self.worker.schedule_tick(self.id);
        connection::request_started(self.id);
        decision.map_or(Action::Pause, |decision| self.worker.apply(decision))
    }

    /// Envoy forwards any data after an upgrade request. A server that has not switched protocols would read it as a
    /// second, unfiltered request (request smuggling).
    fn on_http_request_body(&mut self, size: usize, end: bool) -> Action {
        if !self.upgrade_pending || size == 0 {
            self.audit_body(size, end);
            return Action::Continue;
        }
        let denial = Denial::new(400, "data came before the server agreed to the upgrade; wait for its 101");
        host::apply(MapType::HttpRequestHeaders, Err(denial.into()))
    }

    fn on_http_request_trailers(&mut self, _: usize) -> Action {
        self.audit_body(0, true);
        let map = MapType::HttpRequestTrailers;
        host::apply(map, Ok(trailers::of_request(&host::headers(map))))
    }

    fn on_http_response_trailers(&mut self, _: usize) -> Action {
        let map = MapType::HttpResponseTrailers;
        host::apply(map, Ok(trailers::of_response(&host::headers(map))))
    }

    fn on_http_response_headers(&mut self, _: usize, _: bool) -> Action {
        let map = MapType::HttpResponseHeaders;
        let mut is_framed = false;
        if self.upgrade_pending {
            let headers = host::headers(map);
            self.upgrade_pending = headers.text(":status") != Some("101");
            is_framed = half_close::take_framing_ack(&headers) && !self.upgrade_pending;
            self.audit_recording(&headers);
        }
        let outcome =
            self.worker.engine.borrow_mut().on_response(self.id, || host::headers(map), host::response_code_details);
        let action = outcome.map_or(Action::Continue, |outcome| host::apply(map, outcome));
        self.framed = (is_framed && action == Action::Continue).then(Framed::begin);
        action
    }
}

impl Drop for Stream {
    fn drop(&mut self) {
        self.worker.engine.borrow_mut().on_done(self.id);
        if let Some(reason) = self.worker.end_reasons.borrow_mut().remove(&self.id) {
            let line = format!("ended the stream with the Audit-ID {}: {reason}", self.audit_id.escape_default());
            let _ = hostcalls::log(LogLevel::Warn, &line);
        }
    }
}
