//! HTTP/1.1 CONNECT, as a client of a forward proxy or of a konnectivity server.

use bytes::Bytes;
use http::{HeaderValue, Request, StatusCode, header};
use http_body_util::Empty;
use hyper_util::rt::TokioIo;
use spokegate_api::Address;

use crate::stream::Io;

#[derive(Debug, thiserror::Error)]
pub(crate) enum HttpConnectError {
    #[error("it answered {0}")]
    Status(StatusCode),
    #[error("it did not answer the CONNECT: {}", error_chain(.0))]
    Protocol(#[from] hyper::Error),
    #[error(transparent)]
    Request(#[from] http::Error),
}

/// Formats an error with its sources, since hyper's own message omits the TLS alert.
pub(crate) fn error_chain(error: &(dyn std::error::Error + 'static)) -> String {
    let chain: Vec<_> = std::iter::successors(Some(error), |e| e.source()).map(ToString::to_string).collect();
    chain.join(": ")
}

pub(crate) async fn http_connect(
    proxy: impl Io + 'static,
    destination: &Address,
    authorization: Option<&HeaderValue>,
) -> Result<impl Io + 'static, HttpConnectError> {
    let mut request = Request::connect(destination.to_string()).header(header::HOST, destination.to_string());
    if let Some(value) = authorization {
        request = request.header(header::PROXY_AUTHORIZATION, value);
    }
    let request = request.body(Empty::<Bytes>::new())?;
    let (mut sender, connection) =
        hyper::client::conn::http1::Builder::new().title_case_headers(true).handshake(TokioIo::new(proxy)).await?;
    let upgrade = async move {
        let response = sender.send_request(request).await?;
        if !response.status().is_success() {
            return Err(HttpConnectError::Status(response.status()));
        }
        Ok(TokioIo::new(hyper::upgrade::on(response).await?))
    };
    let drive = async { Ok(connection.with_upgrades().await?) };
    tokio::try_join!(upgrade, drive).map(|(upgraded, ())| upgraded)
}
