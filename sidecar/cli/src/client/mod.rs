//! A Kubernetes client that connects and authenticates as client-go does. `kube`'s own refuses X.509 v1 certificates,
//! sends tokens over plain HTTP, and chooses among credentials and proxies by other rules.

mod credentials;
mod error;
mod exec;
mod fetch;
mod impersonation;
mod proxy;
mod tls;
mod transport;

pub(crate) use credentials::{CredentialError, Credentials, jwt_claims, static_token};
pub(crate) use error::{ApiError, Unreachable, describe, root_cause, status_code, tls_error};
pub(crate) use exec::plugin_config;
pub(crate) use fetch::{FetchError, fetch, fetch_stream};
pub(crate) use proxy::proxy_for;
pub(crate) use tls::{TlsSettings, certificate_problem};
pub(crate) use transport::{REQUEST_TIMEOUT, Retry, StreamingBody, Transport, connect, full_body};
