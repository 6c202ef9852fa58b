//! Reads a whole response from a server that may be slow or hostile.

use http::{Request, Response};
use http_body_util::{BodyExt, LengthLimitError, Limited};
use hyper::body::Incoming;
use tower::BoxError;

use super::{
    error::{root_cause, tls_error},
    transport::{REQUEST_TIMEOUT, Transport, full_body},
};

#[derive(Debug, thiserror::Error)]
pub enum FetchError {
    #[error("it does not answer")]
    Timeout,
    #[error("its answer is longer than {} MiB", .0 >> 20)]
    TooLong(usize),
    #[error("{0}")]
    Certificate(String),
    #[error("{0}")]
    Failed(String),
}

impl From<BoxError> for FetchError {
    fn from(error: BoxError) -> Self {
        match tls_error(&*error) {
            Some(rustls::Error::InvalidCertificate(_)) => Self::Certificate(root_cause(&*error)),
            _ => Self::Failed(root_cause(&*error)),
        }
    }
}

pub async fn fetch(
    transport: &Transport,
    request: Request<Vec<u8>>,
    max_bytes: usize,
) -> Result<Response<Vec<u8>>, FetchError> {
    in_time(async {
        let (head, body) = transport.send_once(request.map(full_body)).await?.into_parts();
        Ok(Response::from_parts(head, read(body, max_bytes).await?))
    })
    .await
}

/// The body of a success, unread, or else the whole response.
pub async fn fetch_stream(
    transport: &Transport,
    request: Request<Vec<u8>>,
    max_error_bytes: usize,
) -> Result<Result<Incoming, Response<Vec<u8>>>, FetchError> {
    in_time(async {
        let (head, body) = transport.send_once(request.map(full_body)).await?.into_parts();
        if head.status.is_success() {
            return Ok(Ok(body));
        }
        Ok(Err(Response::from_parts(head, read(body, max_error_bytes).await?)))
    })
    .await
}

async fn in_time<T>(exchange: impl Future<Output = Result<T, FetchError>>) -> Result<T, FetchError> {
    tokio::time::timeout(3 * REQUEST_TIMEOUT, exchange).await.map_err(|_| FetchError::Timeout)?
}

async fn read(body: Incoming, max_bytes: usize) -> Result<Vec<u8>, FetchError> {
    match Limited::new(body, max_bytes).collect().await {
        Ok(body) => Ok(body.to_bytes().into()),
        Err(error) if error.is::<LengthLimitError>() => Err(FetchError::TooLong(max_bytes)),
        Err(error) => Err(error.into()),
    }
}
