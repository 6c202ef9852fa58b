//! An HTTP client that does only what it is told: no pool, no redirects, no tidying of paths.

mod answer;
mod body;
mod burst;
mod call;
mod connection;
mod kept;

pub use answer::{Answer, Streaming, Upgraded, echoes};
pub use body::{Body, full, streamed};
pub use burst::Burst;
pub use call::Call;
pub use connection::{ByteStream, Client, Connection};
pub(crate) use connection::{MOST_HEADER_BYTES, MOST_HEADERS};
pub use kept::KeptConnection;
