//! Puts the errors of a request into words. Those of `kube` and rustls show Rust's debug output.

use std::{error::Error, io};

use anyhow::anyhow;

use super::{credentials::CredentialError, tls::certificate_problem};
use crate::client_config::Server;

/// A server that is not Kubernetes may answer with a whole page.
const MAX_MESSAGE_CHARS: usize = 1000;
const GATEWAY_ERROR_PREFIX: &str = "spokegate: ";

#[derive(Debug, thiserror::Error)]
#[error("the {} answers {code}: {message}", if *.is_from_gateway { "gateway" } else { "hub" })]
pub struct ApiError {
    pub code: u16,
    pub message: String,
    pub is_from_gateway: bool,
}

#[derive(Debug, thiserror::Error)]
#[error("cannot reach the hub at {server}: {cause}")]
pub struct Unreachable {
    pub server: String,
    pub cause: String,
}

impl ApiError {
    /// `message` is that of a `Status`.
    pub fn new(code: u16, message: &str) -> Self {
        let from_gateway = message.strip_prefix(GATEWAY_ERROR_PREFIX);
        let message = Some(from_gateway.unwrap_or(message).trim()).filter(|text| !text.is_empty());
        let message = message.unwrap_or("it gives no reason").chars().take(MAX_MESSAGE_CHARS).collect();
        Self { code, message, is_from_gateway: from_gateway.is_some() }
    }
}

/// The HTTP status code of an error from [`describe`].
pub fn status_code(error: &anyhow::Error) -> Option<u16> {
    error.downcast_ref::<ApiError>().map(|refusal| refusal.code)
}

pub fn describe(error: kube::Error, server: &Server) -> anyhow::Error {
    let unreachable = |cause| Unreachable { server: server.to_string(), cause }.into();
    match error {
        kube::Error::Api(status) if !server.is_https && [400, 401].contains(&status.code) => {
            let hint = format!("the context's server {server} is plain HTTP, so it gets no credential; write https://");
            anyhow!(ApiError::new(status.code, &status.message)).context(hint)
        }
        kube::Error::Api(status) => ApiError::new(status.code, &status.message).into(),
        kube::Error::Service(error) => match error.downcast::<CredentialError>() {
            Ok(error) => anyhow!(*error).context("cannot renew the context's credential"),
            Err(error) if server.is_https => unreachable(root_cause(&*error)),
            Err(error) => unreachable(format!("{}; if it serves TLS, write https://", root_cause(&*error))),
        },
        // serde's message quotes the value, which may be a Secret's.
        kube::Error::SerdeError(_) | kube::Error::FromUtf8(_) => {
            anyhow!(
                "cannot read the answer of {server}; check that it is the hub's API server, with this release's CRDs"
            )
        }
        error => unreachable(root_cause(&error)),
    }
}

pub fn root_cause(error: &(dyn Error + 'static)) -> String {
    match tls_error(error) {
        Some(rustls::Error::InvalidCertificate(invalid)) => format!("its certificate {}", certificate_problem(invalid)),
        Some(rustls::Error::AlertReceived(alert)) => {
            format!(
                "it ended the TLS handshake with alert {}; it may not take your client certificate",
                u8::from(*alert)
            )
        }
        Some(rustls::Error::InvalidMessage(_)) => "it does not speak TLS".into(),
        Some(_) => "it has no TLS version or cipher suite in common with rustls, or broke the protocol".into(),
        None => error.source().map_or_else(|| error.to_string(), root_cause),
    }
}

pub fn tls_error<'a>(error: &'a (dyn Error + 'static)) -> Option<&'a rustls::Error> {
    match error.downcast_ref::<io::Error>() {
        // `io::Error::source` skips the wrapped error.
        Some(wrapper) => tls_error(wrapper.get_ref()?),
        None => error.downcast_ref().or_else(|| tls_error(error.source()?)),
    }
}
