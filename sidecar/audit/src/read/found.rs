//! What a read of the store gives.

use object_store::path::Path;
use tokio::sync::mpsc::{Sender, error::SendError};

#[derive(Debug, PartialEq)]
pub enum Found {
    /// Whole lines of JSON.
    Lines(Vec<u8>),
    /// Something that the store has, or should have, is left out. The read goes on.
    Gap(String),
    /// The store itself says that something was never kept.
    Warning(String),
}

pub(super) type Output = Sender<Found>;

/// Ends a read.
#[derive(Debug, thiserror::Error)]
pub enum ReadError {
    /// The source may name the bucket and the account, which are no business of a caller.
    #[error("the store failed at {0}; see the log of the container fleet-api")]
    Store(Path, #[source] Box<object_store::Error>),
    #[error("the object {0} is unreadable: {1}")]
    Unreadable(Path, String),
    #[error("the read was interrupted; try again")]
    Interrupted,
}

impl ReadError {
    pub(super) fn at(path: &Path) -> impl FnOnce(object_store::Error) -> Self + use<> {
        let path = path.clone();
        move |error| Self::Store(path, Box::new(error))
    }
}

impl From<SendError<Found>> for ReadError {
    fn from(_: SendError<Found>) -> Self {
        Self::Interrupted
    }
}

pub(super) fn unreadable(path: &Path, cause: impl ToString) -> Found {
    Found::Gap(ReadError::Unreadable(path.clone(), cause.to_string()).to_string())
}
