//! The hub's decisions on `/_fleet/…`: a caller's request to the fleet API, and the fleet API's requests for them.
//!
//! The fleet API has no right of its own. The filter authenticates the outer request, and replaces its credential by a
//! ticket, which names a [`Grant`]. An inner request shows that ticket on the inner listener, takes its caller from the
//! grant, must be one that the grant permits, and then gets every other decision that an ordinary request gets.

mod access_api;
mod api_call;
mod audit_api;
mod forwarded;
mod grant;
pub(crate) mod inner;
pub(crate) mod outer;

pub(crate) use grant::{Grant, Redeemed};
