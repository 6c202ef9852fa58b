//! What the filter tells the fleet API of a caller. The credential is never part of it.

use serde::{Deserialize, Serialize};

/// As JSON, the value of [`FLEET_CALLER`](crate::header_names::FLEET_CALLER).
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct FleetCaller {
    /// The hub's name of the real caller.
    pub user: String,
    /// Of that name, its uid and `--as`. It leaves out groups and extras, which a renewed token may change.
    pub digest: [u8; 32],
}
