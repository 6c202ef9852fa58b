//! Short-lived tokens of the ServiceAccounts that the agent injects into requests: the impersonator, and those
//! that its settings name for Services.

mod refresh;

pub(crate) use refresh::{Account, Tokens, start};
