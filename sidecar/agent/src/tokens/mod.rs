//! Short-lived tokens of the accounts that the agent lends to requests: the impersonator, and those
//! that its values name for Services.

mod refresh;

pub(crate) use refresh::{Account, Tokens, start};
