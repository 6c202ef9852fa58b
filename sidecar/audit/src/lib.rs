//! The audit store: the format of records and recordings, and the spool that holds them until they are uploaded.

mod backend;
mod disk;
mod event;
pub mod layout;
mod outbox;
pub mod read;
pub mod recording;
pub mod retention;
pub mod spool;
mod store;

pub use backend::StoreError;
pub use event::HubEvent;
pub use object_store;
pub use outbox::{Outbox, OutboxError};
pub use store::{Store, UploadError};
