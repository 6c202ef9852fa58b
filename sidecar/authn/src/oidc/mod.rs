//! Fetches and refreshes the JWKS of each OIDC issuer, in one task per issuer so that none blocks another.

mod discovery;
mod evaluation;
mod expressions;
mod field_error;
mod keys;
mod reconciler;
mod tls;
mod validation;

pub use discovery::fetch_from_origin;
pub(crate) use evaluation::{EvaluationRequest, Unverified};
pub use keys::KeySet;
pub(crate) use reconciler::Issuers;
pub use reconciler::{IssuerKeys, start};
pub use validation::is_issuer_url;

#[cfg(test)]
mod tests;
