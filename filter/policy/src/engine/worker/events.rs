//! What Envoy reports: a new configuration, the steps of a stream, and the response to a callout.

use std::time::Duration;

use spokegate_types::config::FilterConfig;

use super::{
    decision::Decision,
    state::{Engine, Stream, Tracking},
};
use crate::{
    agent,
    callout::CalloutResponse,
    digest::Digest,
    engine::{
        activity, feed,
        local_reply::LocalReply,
        open_streams,
        singleflight::{LastResults, Waiter},
    },
    headers::{Edits, Headers},
    hub,
    request::Request,
    status::Denial,
    validity::StreamCredential,
};

impl Engine {
    /// The new configuration also applies to paused requests and open streams.
    pub fn configure(&mut self, config: FilterConfig) {
        self.singleflight.configure(&config);
        self.groups.make_due(|_| true);
        (self.config, self.identities) = (config, agent::MappedIdentityCache::default());
        self.end_unrecorded();
    }

    /// `None` means that the stream must pause; an [`super::Action::Resume`] gives its decision later.
    pub fn on_arrival(&mut self, stream: u32, request: Request, now: Duration) -> Option<Decision> {
        let request = match &self.config {
            // The fleet API bounds its own fan-out.
            FilterConfig::Hub(config) if !request.is_inner => {
                let (fleet, mut lookups) =
                    (self.feed.last_known(), LastResults { singleflight: &mut self.singleflight, now });
                self.fair_queue.offer(
                    stream,
                    request,
                    |request| hub::flow(config, fleet, request, &mut lookups),
                    now,
                )?
            }
            _ => request,
        };
        self.on_request(stream, request, now)
    }

    /// Returns new audit fields, if the body changes them. `read` gives these `size` bytes, and is called only for a body
    /// that may.
    pub fn on_request_body(
        &mut self,
        stream: u32,
        size: usize,
        end: bool,
        read: impl FnOnce() -> Vec<u8>,
    ) -> Option<String> {
        self.dry_runs.on_body(stream, size, end, read)
    }

    /// `None` if the response needs no check, in which case `headers` is not called. `details` gives Envoy's response
    /// code details.
    pub fn on_response(
        &mut self,
        stream: u32,
        headers: impl FnOnce() -> Headers,
        details: impl FnOnce() -> String,
    ) -> Option<Result<Edits, LocalReply>> {
        self.fair_queue.on_response(stream);
        let Stream::Allowed { scope: Some((scope, permit)), tracking } = self.streams.get(&stream)? else {
            let has_failed = self.tickets.is_held_by(stream) && headers().text(":status") == Some("503");
            return has_failed.then(|| hub::fleet_api_failure(&details())).flatten().map(|denial| Err(denial.into()));
        };
        let headers = headers();
        let denial = match headers.text(":status") {
            Some("503") => {
                let spoke = self.feed.last_known().spokes.get(permit.cluster());
                hub::upstream_failure(permit.cluster(), spoke.and_then(|spoke| spoke.outage.as_ref()), &details())
            }
            Some("401") => hub::rejected_agent_token(permit.cluster(), scope, &headers),
            _ => None,
        };
        if let Some(denial) = denial {
            return Some(Err(denial.into()));
        }
        // Only its API server's response shows that a pass-through token is valid. A Service may accept any token.
        if let Tracking::Ungrouped { credential: held @ StreamCredential { caller: None, .. }, .. } = tracking
            && scope.service_host.is_none()
            && headers.text(":status").is_some_and(|status| status == "101" || status.starts_with('2'))
        {
            held.user().iter().for_each(|user| self.activity.authenticated(user));
        }
        let mut outcome = scope.confine(&headers);
        if let (Some("403"), Ok(edits)) = (headers.text(":status"), &mut outcome) {
            let caller = match tracking {
                Tracking::Ungrouped { credential, .. } => credential.caller.as_ref(),
                Tracking::Grouped(key) => self.groups.get(key).and_then(|group| group.credential.caller.as_ref()),
                Tracking::None => None,
            };
            let (fleet, now) = (self.feed.last_known(), self.last_request);
            if let Some(hint) = caller.and_then(|it| hub::access::hint(fleet, it.subject(), permit.cluster(), now)) {
                edits.add("warning", Denial::new(403, hint).warning());
            }
        }
        Some(outcome.map_err(LocalReply::from))
    }

    /// Returns new audit fields, if the response to an upgrade changes them.
    pub fn on_upgrade_response(&mut self, stream: u32, headers: &Headers) -> Option<String> {
        self.upgrades.on_response(stream, headers)
    }

    pub fn on_done(&mut self, stream: u32) {
        self.dry_runs.remove(stream);
        self.tickets.close(stream);
        self.open_streams.end(stream);
        self.fair_queue.release(stream);
        self.upgrades.remove(stream);
        match self.streams.remove(&stream) {
            Some(Stream::Paused { .. }) => {
                self.waiting -= 1;
                self.feed.waiters.remove(&stream);
            }
            Some(Stream::Allowed { tracking: Tracking::Grouped(key), .. }) => self.groups.remove(&key, stream),
            _ => _ = self.ungrouped.remove(&stream),
        }
    }

    pub fn on_callout_response(&mut self, key: Digest, response: &CalloutResponse) {
        if key == activity::CALLOUT_KEY {
            return self.activity.on_response(response);
        }
        if key == open_streams::CALLOUT_KEY {
            return self.open_streams.on_response(response);
        }
        if key == feed::CALLOUT_KEY {
            let affected = self.feed.on_response(response);
            if !affected.is_empty() {
                self.groups.make_due(|credential| credential.cluster.as_ref().is_some_and(|it| affected.contains(it)));
            }
            return self.run_queue.push(std::mem::take(&mut self.feed.waiters).into_iter().map(Waiter::Stream));
        }
        let side = if self.is_agent() { "managed cluster" } else { "hub" };
        let Some((result, waiters)) = self.singleflight.finish(key, response, side) else { return };
        self.run_queue.push(waiters.into_iter().filter(|waiter| {
            let results = match waiter {
                Waiter::Stream(stream) => match self.streams.get_mut(stream) {
                    Some(Stream::Paused { results, .. }) => Some(results),
                    _ => None,
                },
                Waiter::StreamGroup(key) => self.groups.get(key).map(|group| &mut group.results),
            };
            results.map(|results| results.push((key, result.clone()))).is_some()
        }));
    }

    /// For a callout that will get no response, because its root context was deleted.
    pub fn retry(&mut self, key: Digest) {
        match key {
            feed::CALLOUT_KEY => self.feed.make_due(),
            open_streams::CALLOUT_KEY => self.open_streams.on_response(&CalloutResponse { status: None, body: &[] }),
            _ => self.singleflight.retry(key),
        }
    }
}
