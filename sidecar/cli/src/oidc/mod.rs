//! An OpenID Connect client for a native application (RFC 8252), on the `openidconnect` crate.

mod browser_flow;
mod device_flow;
mod issuer;
mod provider;
mod tokens;
mod transport;

pub(crate) use browser_flow::{NoBrowser, RedirectUrl, UnnamedIssuer};
pub(crate) use issuer::Issuer;
pub(crate) use provider::{Provider, Refresh};
pub(crate) use tokens::Tokens;
