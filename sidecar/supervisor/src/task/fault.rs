//! Fault injection for the fleet tests. Release builds do not contain it.
//!
//! `SPOKEGATE_TEST_FAULT_FILE` names a file that may hold `<fault> <task>`. The fault strikes when that task is next
//! polled.

use std::{env, ffi::OsString, fs, future::poll_fn, sync::LazyLock, task::Poll, thread, time::Duration};

static FILE: LazyLock<Option<OsString>> = LazyLock::new(|| env::var_os("SPOKEGATE_TEST_FAULT_FILE"));

fn is_requested(fault: &str, task: &str) -> bool {
    FILE.as_ref().and_then(|path| fs::read_to_string(path).ok()).is_some_and(|text| text == format!("{fault} {task}"))
}

pub(super) async fn inject<F: Future>(name: &str, task: F) -> F::Output {
    let mut task = Some(Box::pin(task));
    poll_fn(|context| {
        assert!(!is_requested("panic", name), "an injected fault");
        while is_requested("block", name) {
            thread::sleep(Duration::from_millis(100));
        }
        if is_requested("stall", name) {
            task = None;
        }
        task.as_mut().map_or(Poll::Pending, |task| task.as_mut().poll(context))
    })
    .await
}
