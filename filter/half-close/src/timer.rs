//! One thread that ticks for all half-closed and stalled connections, as Envoy gives a network filter no timer.

use std::{
    sync::{
        Arc, LazyLock, Weak,
        mpsc::{Receiver, Sender, channel},
    },
    thread,
    time::Duration,
};

/// Called on the timer's thread.
pub type Tick = dyn Fn() + Send + Sync;

static SUBSCRIBE: LazyLock<Option<Sender<Weak<Tick>>>> = LazyLock::new(|| {
    let (sender, receiver) = channel();
    thread::Builder::new().name("half-close".into()).spawn(move || run(&receiver)).ok().map(|_| sender)
});

/// Starts the thread if need be, and says whether it runs.
pub fn start() -> bool {
    SUBSCRIBE.is_some()
}

/// Calls `tick` each second until it is dropped.
pub fn subscribe(tick: &Arc<Tick>) {
    if let Some(sender) = &*SUBSCRIBE {
        // The thread never drops its receiver.
        let _ = sender.send(Arc::downgrade(tick));
    }
}

/// With no subscriber it does not wake.
fn run(new: &Receiver<Weak<Tick>>) {
    for first in new {
        let mut ticks = vec![first];
        while !ticks.is_empty() {
            thread::sleep(Duration::from_secs(1));
            ticks.extend(new.try_iter());
            ticks.retain(|tick| tick.upgrade().map(|tick| tick()).is_some());
        }
    }
}
