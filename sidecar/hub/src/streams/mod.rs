//! The long-running requests that are open: on this replica, as its Envoy workers report them, and on the others.

mod routes;
mod table;

pub use routes::routes;
