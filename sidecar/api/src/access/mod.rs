//! The resources that grant and withdraw access to the fleet.

mod lock;
mod policy;
mod request;
mod selection;

pub use lock::*;
pub use policy::*;
pub use request::*;
pub use selection::*;
