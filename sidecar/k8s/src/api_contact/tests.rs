use futures::FutureExt;
use serde_json::json;

use super::*;
use crate::{
    mock_api::MockApi,
    resync::{Health, Registration},
};

struct Fixture {
    api: MockApi,
    contact: ApiContact,
    reflector: Registration,
}

impl Fixture {
    async fn synced() -> Self {
        let ((api, client), resync) = (MockApi::start(), &*Box::leak(Box::<Resync>::default()));
        let reflector = resync.register();
        reflector.set_listed(0);
        reflector.set_health(Health::Current);
        let contact = ApiContact::with(Probe { api: Api::namespaced(client, "hub"), lease: "lease", resync });
        let mut fixture = Self { api, contact, reflector };
        fixture.answer().await;
        fixture
    }

    async fn answer(&mut self) {
        self.api.next().await.reply(200, json!({}));
        sleep(Duration::from_millis(1)).await;
    }

    fn is_current(&mut self) -> bool {
        self.contact.synced().now_or_never().is_some() && self.contact.current_at().elapsed() < PROBE_INTERVAL
    }

    fn relists(&self) -> u64 {
        *self.reflector.rounds().borrow()
    }
}

#[tokio::test(start_paused = true)]
async fn one_failed_request_causes_no_relist_and_only_a_broken_connection_a_reconnect() {
    let mut fixture = Fixture::synced().await;
    let mut reconnects = fixture.reflector.reconnects();
    fixture.api.next().await.fail(500);
    fixture.answer().await;
    assert!(fixture.is_current() && !reconnects.has_changed().unwrap());

    drop(fixture.api.next().await);
    fixture.answer().await;
    assert!(fixture.is_current() && reconnects.borrow_and_update().has_changed());

    let (_unanswered, start) = (fixture.api.next().await, Instant::now());
    let second = fixture.api.next().await;
    assert_eq!((second.connection, start.elapsed()), (Some(Connection::New), HEDGE_DELAY));
    second.reply(200, json!({}));
    fixture.answer().await;
    assert!(fixture.is_current() && reconnects.has_changed().unwrap());
    assert_eq!(fixture.relists(), 0);
}

#[tokio::test(start_paused = true)]
async fn after_a_loss_of_contact_the_caches_are_current_only_once_listed() {
    let mut fixture = Fixture::synced().await;
    for _ in 0..PROBE_ATTEMPTS {
        fixture.api.next().await.fail(500);
    }
    for _ in 0..3 {
        fixture.answer().await;
        assert!(!fixture.is_current());
    }
    fixture.reflector.set_listed(fixture.relists());
    fixture.answer().await;
    fixture.answer().await;
    assert!(fixture.is_current() && fixture.relists() == 1);
}

#[tokio::test(start_paused = true)]
async fn a_failing_watch_makes_the_caches_stale_though_every_probe_succeeds() {
    let mut fixture = Fixture::synced().await;
    fixture.reflector.interrupt();
    let start = Instant::now();
    while start.elapsed() < ApiContact::MAX_STALENESS {
        assert!(fixture.contact.stale().now_or_never().is_none());
        fixture.answer().await;
    }
    assert_eq!(fixture.contact.current_at(), start);
    assert!(fixture.contact.stale().now_or_never().is_some() && fixture.contact.synced().now_or_never().is_none());
    fixture.reflector.set_health(Health::Current);
    assert!(fixture.is_current());
}
