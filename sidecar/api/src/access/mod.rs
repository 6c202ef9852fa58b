//! The resources that grant and withdraw access to the fleet.

mod crd;
mod duration;
mod lock;
mod policy;
mod raw;
mod request;
mod request_api;
mod selection;
mod valid;

pub use crd::{lock_definition, policy_definition};
pub use duration::*;
pub use lock::*;
pub use policy::*;
pub use raw::RawObject;
pub use request::*;
pub use request_api::*;
pub use selection::*;
pub use valid::*;
