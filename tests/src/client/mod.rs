//! A low-level HTTP client: no pool, no redirects, no path normalization.

mod body;
mod burst;
mod call;
mod connection;
mod persistent;
mod response;

pub use body::{Body, full, streamed, with_trailers};
pub use burst::Burst;
pub use call::Call;
pub use connection::{ByteStream, Client, Connection};
pub(crate) use connection::{MAX_HEADER_BYTES, MAX_HEADERS};
pub use persistent::PersistentConnection;
pub use response::{HttpResponse, Streaming, Upgraded, echoes};
