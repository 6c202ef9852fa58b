//! Each test has a watchdog of its own, and makes its ticks.

use std::{
    future::pending,
    pin::pin,
    sync::{
        atomic::{AtomicU32, Ordering::Relaxed},
        mpsc,
    },
    thread,
    time::Duration,
};

use futures::{StreamExt, executor::block_on, poll, stream::FuturesUnordered};
use tokio::sync::{Notify, watch};

use super::{
    idle,
    watchdog::{HANG_TICKS, RESTART_TICKS, Watchdog},
};
use crate::{Backoff, changed, sleep, sleep_until};

fn after_ticks(watchdog: &Watchdog, ticks: u32) -> Result<(), String> {
    (0..ticks).for_each(|_| watchdog.tick());
    watchdog.liveness.borrow().clone()
}

#[tokio::test]
async fn panic_always_fails_and_a_return_only_for_an_endless_task() {
    let watchdog = Watchdog::new();
    watchdog.run_finite("finite", async {}).await;
    assert!(poll!(Box::pin(watchdog.run_endless("aborted", pending::<()>()))).is_pending());
    assert_eq!(after_ticks(&watchdog, 2 * HANG_TICKS), Ok(()));

    watchdog.run_endless("a", async {}).await;
    watchdog.run_finite("b", async { panic!("a token") }).await;
    let expected = r#"the sidecar's task "a" has ended; the sidecar's task "b" has panicked"#;
    assert_eq!(after_ticks(&watchdog, 0), Err(expected.into()));
    assert_eq!(after_ticks(&watchdog, 2 * HANG_TICKS), Err(expected.into()));
}

#[test]
fn blocking_call_fails_until_it_returns() {
    let watchdog = Watchdog::new();
    let ((entered, has_entered), (release, released)) = (mpsc::channel(), mpsc::channel::<()>());
    let task = watchdog.run_finite("a", async move { _ = (entered.send(()), released.recv()) });
    thread::scope(|scope| {
        scope.spawn(|| block_on(task));
        has_entered.recv().unwrap();
        let (before, after) = (after_ticks(&watchdog, HANG_TICKS), after_ticks(&watchdog, 1));
        drop(release);
        assert_eq!((before, after), (Ok(()), Err(r#"the sidecar's task "a" blocks its thread"#.into())));
    });
    assert_eq!(after_ticks(&watchdog, 1), Ok(()));
}

#[tokio::test]
async fn reconcile_loop_hangs_only_while_it_has_work_and_makes_no_progress() {
    let (watchdog, step, (input, mut receiver)) = (Watchdog::new(), Notify::new(), watch::channel(()));
    let mut task = pin!(watchdog.run_endless("a", async {
        loop {
            changed(&mut receiver).await;
            step.notified().await;
            step.notified().await;
        }
    }));
    let _ = poll!(&mut task);
    assert_eq!(after_ticks(&watchdog, 10 * HANG_TICKS), Ok(()));

    input.send_replace(());
    let _ = poll!(&mut task);
    assert_eq!(after_ticks(&watchdog, HANG_TICKS), Ok(()));
    step.notify_one();
    let _ = poll!(&mut task);
    assert_eq!(after_ticks(&watchdog, HANG_TICKS), Ok(()));
    assert_eq!(after_ticks(&watchdog, 1), Err(r#"the sidecar's task "a" has work and makes no progress"#.into()));

    step.notify_one();
    let _ = poll!(&mut task);
    assert_eq!(after_ticks(&watchdog, 1), Ok(()));
}

#[tokio::test]
async fn timers_backoff_and_marked_waits_are_idle() {
    async fn check(wait: impl AsyncFnOnce()) {
        let (watchdog, (_input, mut receiver)) = (Watchdog::new(), watch::channel(()));
        receiver.mark_changed();
        let mut task = pin!(watchdog.run_endless("a", async {
            changed(&mut receiver).await;
            wait().await;
        }));
        assert!(poll!(&mut task).is_pending());
        assert_eq!(after_ticks(&watchdog, 10 * HANG_TICKS), Ok(()));
    }
    let hour = Duration::from_secs(3600);
    check(async || idle(pending()).await).await;
    check(async || sleep(hour).await).await;
    check(async || sleep_until(None).await).await;
    check(async || sleep_until(Some(std::time::SystemTime::now() + hour)).await).await;
    check(async || Backoff::new(hour, hour).wait().await).await;
}

#[tokio::test(start_paused = true)]
async fn restarting_task_survives_a_panic_and_a_stall_without_failing_liveness() {
    let (watchdog, attempts) = (Watchdog::new(), AtomicU32::new(0));
    let task = watchdog.run_restarting("a", || async {
        match attempts.fetch_add(1, Relaxed) {
            0 => panic!("a bad object"),
            1 => {
                super::expect_progress();
                pending().await
            }
            _ => {}
        }
    });
    // This gives it a waker of its own: a poll for each tick would count as progress.
    let mut task = FuturesUnordered::from_iter([task]);
    let ticks = async {
        for _ in 0..2 * RESTART_TICKS {
            tokio::time::sleep(Duration::from_secs(1)).await;
            assert_eq!(after_ticks(&watchdog, 1), Ok(()));
        }
    };
    tokio::select! {
        _ = task.next() => assert_eq!(attempts.load(Relaxed), 3),
        () = ticks => panic!("the task was not restarted"),
    }
}
