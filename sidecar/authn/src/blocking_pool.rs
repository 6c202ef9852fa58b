//! Runs CPU-bound work off the threads that relay the tunnels, on a bounded number of threads.

use std::sync::Arc;

use tokio::{
    sync::Semaphore,
    task::{JoinError, spawn_blocking},
};

#[derive(Clone)]
pub struct BlockingPool(Arc<Semaphore>);

impl BlockingPool {
    pub fn new(threads: usize) -> Self {
        Self(Arc::new(Semaphore::new(threads)))
    }

    /// The thread holds the permit, since the work goes on after its caller has given up.
    pub async fn run<T: Send + 'static>(self, work: impl FnOnce() -> T + Send + 'static) -> Result<T, JoinError> {
        let permit = self.0.acquire_owned().await;
        spawn_blocking(move || {
            let _permit = permit;
            work()
        })
        .await
    }
}
