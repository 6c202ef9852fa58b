//! Reads what a cluster sends, which is untrusted.

mod event;
mod json;
mod list;
mod object;
mod row;

pub use event::{Event, EventReader};
pub use json::check_depth;
pub use list::{Head, ListReader};
pub use object::{CLUSTER_ANNOTATION, Labeller, is_kind};
pub use row::{Column, Item, single_item};
