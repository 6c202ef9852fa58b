//! One fleet for all the tests of a file.

use std::{
    panic::{AssertUnwindSafe, catch_unwind},
    sync::OnceLock,
};

use anyhow::{Result, anyhow};
use futures::future::LocalBoxFuture;

use crate::{Builder, Fleet, background::RUNTIME, vm_guard};

/// Starts at its first use, and ends with the program. A failed start fails every test at once.
///
/// `T` is the fleet, or something that holds it together with a file's own servers.
pub struct SharedFleet<T = Fleet> {
    start: Start<T>,
    started: OnceLock<Result<T>>,
}

enum Start<T> {
    Plain(fn() -> Builder, fn(Fleet) -> T),
    Custom(fn() -> LocalBoxFuture<'static, Result<T>>),
}

impl SharedFleet {
    pub const fn new(builder: fn() -> Builder) -> Self {
        Self { start: Start::Plain(builder, std::convert::identity), started: OnceLock::new() }
    }
}

impl<T: Send + Sync> SharedFleet<T> {
    pub const fn with_setup(setup: fn() -> LocalBoxFuture<'static, Result<T>>) -> Self {
        Self { start: Start::Custom(setup), started: OnceLock::new() }
    }

    /// If a wasm VM has failed by the end of the calling test, the program names that test and exits.
    pub async fn get(&'static self) -> Result<&'static T> {
        vm_guard::check_at_end_of_test();
        let started = tokio::task::spawn_blocking(|| self.started.get_or_init(|| self.start_once())).await?;
        started.as_ref().map_err(|error| anyhow!("the fleet did not start: {error:#}"))
    }

    /// On the harness's runtime, so that the tasks which a setup spawns outlive the first test.
    fn start_once(&self) -> Result<T> {
        let start = || match self.start {
            Start::Plain(builder, wrap) => RUNTIME.block_on(async { builder().start().await }).map(wrap),
            Start::Custom(setup) => RUNTIME.block_on(async { setup().await }),
        };
        catch_unwind(AssertUnwindSafe(start)).unwrap_or_else(|_| Err(anyhow!("its setup panicked")))
    }
}
