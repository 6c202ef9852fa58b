//! Helpers for `tokio::sync::watch` channels.

use tokio::sync::watch;

use crate::task::{expect_progress, idle};

/// Wakes the receivers only if the value differs, and returns whether it did.
pub fn publish<T: PartialEq>(sender: &watch::Sender<T>, value: T) -> bool {
    sender.send_if_modified(|current| {
        let differs = *current != value;
        if differs {
            *current = value;
        }
        differs
    })
}

/// Clones the current value, and marks it as seen.
pub fn latest<T: Clone>(receiver: &mut watch::Receiver<T>) -> T {
    receiver.borrow_and_update().clone()
}

/// Waits for a new value. Never returns if the sender is dropped.
pub async fn changed<T>(receiver: &mut watch::Receiver<T>) {
    expect_progress();
    next_value(receiver).await;
}

async fn next_value<T>(receiver: &mut watch::Receiver<T>) {
    if idle(receiver.changed()).await.is_err() {
        idle(std::future::pending()).await
    }
}

/// Waits for a new value of any of them.
pub async fn any_change<'a, T: 'a>(receivers: impl IntoIterator<Item = &'a mut watch::Receiver<T>>) {
    let changes: Vec<_> = receivers.into_iter().map(|receiver| Box::pin(changed(receiver))).collect();
    if changes.is_empty() {
        return idle(std::future::pending()).await;
    }
    futures::future::select_all(changes).await;
}

/// Waits until the value is `Some`, and returns it.
pub async fn wait_for_some<T: Clone>(input: &mut watch::Receiver<Option<T>>) -> T {
    loop {
        if let Some(value) = input.borrow_and_update().clone() {
            return value;
        }
        next_value(input).await;
    }
}
