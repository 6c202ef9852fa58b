//! An API server for unit tests, which answer each request themselves.

use std::{convert::Infallible, io};

use bytes::Bytes;
use futures::{
    StreamExt,
    channel::{mpsc, oneshot},
};
use http::{Request, Response};
use http_body_util::StreamBody;
use hyper::body::Frame;
use kube::client::Body;
use serde_json::{Value, json};

use crate::connection_pool::Connection;

type Chunk = Result<Frame<Bytes>, Infallible>;

pub struct MockApi(mpsc::UnboundedReceiver<Call>);

impl MockApi {
    pub fn start() -> (Self, kube::Client) {
        let (calls, receiver) = mpsc::unbounded();
        let send = move |request: Request<Body>| {
            let (respond, response) = oneshot::channel();
            let query = request.uri().query().unwrap_or_default().into();
            let _ = calls.unbounded_send(Call { query, connection: request.extensions().get().copied(), respond });
            async move { response.await.map_err(|_| io::Error::from(io::ErrorKind::ConnectionReset)) }
        };
        (Self(receiver), kube::Client::new(tower::service_fn(send), "default"))
    }

    pub async fn next(&mut self) -> Call {
        self.0.next().await.unwrap()
    }
}

/// Dropping it resets the connection.
pub struct Call {
    pub query: String,
    pub connection: Option<Connection>,
    respond: oneshot::Sender<Response<StreamBody<mpsc::UnboundedReceiver<Chunk>>>>,
}

impl Call {
    pub fn has(&self, parameter: &str) -> bool {
        self.query.split('&').any(|it| it == parameter)
    }

    pub fn reply(self, code: u16, body: Value) {
        self.start(code).write(body.to_string());
    }

    pub fn fail(self, code: u16) {
        self.reply(code, json!({"status": "Failure", "code": code, "message": format!("failed with {code}")}));
    }

    pub fn open(self) -> OpenWatch {
        self.start(200)
    }

    fn start(self, code: u16) -> OpenWatch {
        let (chunks, body) = mpsc::unbounded();
        let _ = self.respond.send(Response::builder().status(code).body(StreamBody::new(body)).unwrap());
        OpenWatch(chunks)
    }
}

/// Dropping it ends the response.
pub struct OpenWatch(mpsc::UnboundedSender<Chunk>);

impl OpenWatch {
    pub fn send(&self, event: Value) {
        // In the API server's order.
        self.write(format!("{{\"type\":{},\"object\":{}}}\n", event["type"], event["object"]));
    }

    fn write(&self, text: String) {
        self.0.unbounded_send(Ok(Frame::data(text.into()))).unwrap();
    }

    pub fn is_closed(&self) -> bool {
        self.0.is_closed()
    }
}
