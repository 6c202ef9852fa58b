//! The server on the Unix socket that hub Envoy routes recorded sessions to.

use std::{
    io,
    path::PathBuf,
    sync::{Arc, atomic::AtomicUsize},
    time::Duration,
};

use http::{HeaderMap, HeaderValue, Request, Response, StatusCode};
use http_body_util::BodyExt;
use hyper::{body::Incoming, server::conn::http1, service::service_fn, upgrade};
use hyper_util::rt::TokioIo;
use spokegate_api::{FleetDir, recording::RecordingStart};
use spokegate_audit::{
    Outbox,
    recording::{Bound, RecordingSpool},
};
use spokegate_supervisor::{GaugeGuard, spawn_isolated};
use spokegate_types::recording::{HEALTH_PATH, OUTCOME_HEADER, RECORDED, Session};
use time::OffsetDateTime;
use tokio::{net::UnixStream, time::timeout};
use tokio_util::{sync::CancellationToken, task::TaskTracker};

use super::{
    decode::{Decoder, Notice},
    handshake,
    metrics::{Metrics, Outcome},
    recording::{BEST_EFFORT_WAIT, Recording},
    relay,
    transcript::Transcript,
    writer,
};
use crate::{
    clusters::{Body, BoxError},
    reply::{self, error},
    server::listen,
};

/// For the last parts, at SIGTERM.
const STOP_WAIT: Duration = Duration::from_secs(5);

pub struct Recorder {
    inner_socket: PathBuf,
    spool: RecordingSpool,
    has_keystrokes: bool,
    shared_bytes: Arc<AtomicUsize>,
    metrics: Metrics,
    writers: TaskTracker,
    stopping: CancellationToken,
}

/// Closes the recording however the relay ends, so that its writer ends too.
struct Open(Arc<Recording>);

impl Drop for Open {
    fn drop(&mut self) {
        self.0.close();
    }
}

impl Recorder {
    pub fn start(dir: &FleetDir, outbox: Outbox, has_keystrokes: bool, metrics: Metrics) -> io::Result<Arc<Self>> {
        let recorder = Arc::new(Self {
            inner_socket: dir.upgrades_socket(),
            spool: RecordingSpool::new(outbox),
            has_keystrokes,
            shared_bytes: Arc::default(),
            metrics,
            writers: TaskTracker::new(),
            stopping: CancellationToken::new(),
        });
        let serving = recorder.clone();
        listen("recorder", &dir.recorder_socket(), move |stream| serving.clone().handle_connection(stream))?;
        Ok(recorder)
    }

    /// Ends the sessions that Envoy has left, and waits until their recordings are in the spool.
    pub async fn stop(&self) {
        self.stopping.cancel();
        self.writers.close();
        let _ = timeout(STOP_WAIT, self.writers.wait()).await;
    }

    async fn handle_connection(self: Arc<Self>, stream: UnixStream) {
        let service = service_fn(move |request| {
            // It is not cancelled with the connection, since by then the command may have started.
            spawn_isolated(self.clone().respond(request))
        });
        let mut server = http1::Builder::new();
        if let Err(error) =
            server.auto_date_header(false).serve_connection(TokioIo::new(stream), service).with_upgrades().await
        {
            tracing::debug!(%error, "a connection from Envoy to the recorder has failed");
        }
    }

    async fn respond(self: Arc<Self>, mut request: Request<Incoming>) -> Response<Body> {
        if request.uri().path() == HEALTH_PATH {
            return Response::default();
        }
        let client = upgrade::on(&mut request);
        let (request, _) = request.into_parts();
        let Some(session) = handshake::session(&request.headers) else {
            return reply::failure(error(
                StatusCode::BAD_REQUEST,
                "the request is no session; send it through the gateway",
            ));
        };
        // The command starts with the server's 101.
        if session.is_required
            && let Err(cause) = self.spool.probe().await
        {
            return self.refuse(&session, &cause.into());
        }
        let mut response = match handshake::redeem(&self.inner_socket, &request).await {
            Ok(response) => response.map(|body| body.map_err(BoxError::from).boxed()),
            Err(cause) => {
                let message = format!("the gateway's inner listener does not answer: {cause}; try again");
                return reply::failure(error(StatusCode::SERVICE_UNAVAILABLE, message));
            }
        };
        if response.status() != StatusCode::SWITCHING_PROTOCOLS {
            return response;
        }
        let (open, outcome) = match self.begin(&session, response.headers()).await {
            Ok(open) => (Some(open), HeaderValue::from_static(RECORDED)),
            Err(cause) if session.is_required => return self.refuse(&session, &cause),
            Err(cause) => (None, self.not_recorded(&session, &cause, Outcome::Missed)),
        };
        response.headers_mut().insert(OUTCOME_HEADER, outcome);
        let (server, is_framed) =
            (upgrade::on(&mut response), handshake::is_framed(&request.headers, response.headers()));
        spawn_isolated(self.stopping.child_token().run_until_cancelled_owned(async move {
            let _counted = GaugeGuard::new(&self.metrics.open);
            let (client, server) = (handshake::peer(client).await?, handshake::peer(server).await?);
            relay::run(client, server, is_framed, open.as_ref().map(|open| &*open.0)).await;
            Some(())
        }));
        response
    }

    /// Writes the start of the recording, and starts its writer.
    async fn begin(self: &Arc<Self>, session: &Session, response: &HeaderMap) -> Result<Open, BoxError> {
        let decoder = Decoder::negotiated(response, self.notice(session))?;
        let start = describe(session.clone(), self.has_keystrokes)?;
        let (spool, stored) = (self.spool.clone(), start.clone());
        let bound = if session.is_required { Bound::Exceed } else { Bound::Keep };
        let mut writing = Box::pin(async move { spool.put_start(&stored, bound).await });
        // Under `bestEffort` the session goes on without a slow disk, and the writer finishes this write.
        let unfinished = match session.is_required {
            true => writing.await.map(|()| None)?,
            false => timeout(BEST_EFFORT_WAIT, &mut writing).await.map_or(Ok(Some(writing)), |it| it.map(|()| None))?,
        };
        let transcript = Transcript::new(self.has_keystrokes, session.tty, session.archive);
        let recording = Arc::new(Recording::new(session.is_required, decoder, transcript, self.shared_bytes.clone()));
        let (recorder, open) = (self.clone(), Open(recording.clone()));
        spawn_isolated(self.writers.track_future(async move {
            let lacks_start = match unfinished {
                Some(writing) => writing.await.is_err(),
                None => false,
            };
            let end = writer::run(&recording, start, lacks_start, &recorder.spool).await;
            let (outcome, cause) = match (end.ended, end.missed) {
                (Some(cause), _) => (Outcome::Stopped, Some(cause)),
                (None, Some(cause)) => (Outcome::Missed, Some(cause)),
                (None, None) => (Outcome::Complete, None),
            };
            recorder.metrics.counter(outcome).inc();
            cause.inspect(|cause| tracing::warn!(id = %end.id, cause, "a session could not be recorded to its end"));
        }));
        Ok(open)
    }

    fn notice(&self, session: &Session) -> Option<Notice> {
        let what = if self.has_keystrokes { "this session and its input are" } else { "this session is" };
        let end = if session.tty { "\r\n" } else { "\n" };
        Some(Notice { channel: session.notice?, line: format!("spokegate: {what} recorded as {}{end}", session.id) })
    }

    fn refuse(&self, session: &Session, cause: &BoxError) -> Response<Body> {
        let message = format!("cluster \"{}\" requires recording, and {cause}", session.cluster);
        let mut response = reply::failure(error(StatusCode::SERVICE_UNAVAILABLE, message));
        response.headers_mut().insert(OUTCOME_HEADER, self.not_recorded(session, cause, Outcome::Stopped));
        response
    }

    /// The cause, for the session's audit record.
    fn not_recorded(&self, session: &Session, cause: &BoxError, outcome: Outcome) -> HeaderValue {
        tracing::warn!(record = session.record_id, %cause, "a session cannot be recorded");
        self.metrics.counter(outcome).inc();
        HeaderValue::try_from(cause.to_string()).unwrap_or(HeaderValue::from_static("see the recorder's log"))
    }
}

fn describe(session: Session, keystrokes: bool) -> Result<RecordingStart, BoxError> {
    Ok(RecordingStart {
        id: session.id.parse()?,
        record_id: session.record_id,
        time: OffsetDateTime::now_utc(),
        cluster: session.cluster,
        user: session.user,
        impersonated: session.impersonated,
        namespace: session.namespace,
        pod: session.pod,
        container: session.container,
        subresource: session.subresource,
        command: session.command,
        command_truncated: session.is_command_truncated,
        tty: session.tty,
        keystrokes,
    })
}
