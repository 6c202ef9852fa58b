//! The resources that grant and withdraw access to the fleet.

mod duration;
mod lock;
mod policy;
mod request;
mod request_api;
mod selection;

pub use duration::*;
pub use lock::*;
pub use policy::*;
pub use request::*;
pub use request_api::*;
pub use selection::*;
