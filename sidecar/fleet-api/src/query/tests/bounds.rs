//! What one caller may use at once.

use std::time::Duration;

use futures::future::join_all;
use http_body_util::BodyExt;
use tokio::time::{Instant, sleep};

use super::harness::{FOR_EVER, Fleet, PODS};

const WATCH: &str = "/api/v1/pods?watch=1";

#[tokio::test(start_paused = true)]
async fn rule_13_the_queries_of_one_caller_share_a_bound_on_requests_that_no_other_caller_feels() {
    let fleet = Fleet::distant(20, 1).limited(|limits| limits.caller.requests = 10);
    let other = Fleet { caller: 2, ..fleet.clone() };
    let start = Instant::now();
    let timed = async |fleet: &Fleet| (fleet.get(PODS).await.names().len(), start.elapsed().as_millis());
    let results = join_all([timed(&fleet), timed(&fleet), timed(&fleet), timed(&other)]).await;
    assert_eq!((results[..3].iter().max(), results[3]), (Some(&(20, 600)), (20, 200)));
}

#[tokio::test(start_paused = true)]
async fn a_cluster_that_waited_behind_frozen_ones_is_not_blamed() {
    let fleet = Fleet::of(&[("a", 1), ("b", 1), ("c", 1)]).partial().limited(|limits| limits.caller.requests = 1);
    fleet.edit("b", |cluster| cluster.delay = FOR_EVER);
    assert_eq!(fleet.get(PODS).await.warning(), "left out: b (timed out), c (not asked in time)");
}

#[tokio::test(start_paused = true)]
async fn open_queries_and_watches_are_bounded_and_a_dropped_response_frees_everything() {
    for (queries, watches) in [(2, 100), (100, 5)] {
        let fleet =
            Fleet::of(&[("a", 1), ("b", 1)]).limited(|it| (it.caller.queries, it.caller.watches) = (queries, watches));
        let open = [fleet.open(WATCH).await, fleet.open(WATCH).await];
        let refused = fleet.get(WATCH).await;
        refused.assert_error(429, "too many fleet queries");
        assert_eq!(refused.headers["retry-after"], "1");
        assert_eq!(Fleet { caller: 2, ..fleet.clone() }.open(WATCH).await.status(), 200);
        drop(open);
        sleep(Duration::from_millis(1)).await;
        assert_eq!(fleet.edit("a", |cluster| cluster.open_watches()), 0);
        assert_eq!(fleet.open(WATCH).await.status(), 200);
    }
}

#[tokio::test(start_paused = true)]
async fn a_page_counts_against_its_caller_until_it_is_read() {
    let fleet = Fleet::of(&[("a", 10)]).limited(|limits| limits.caller.buffer_bytes = 15_000);
    fleet.edit("a", |cluster| cluster.padding = 1000);
    let unread = fleet.open("/api/v1/pods?limit=10").await;
    fleet.get("/api/v1/pods?limit=10").await.assert_error(429, "too many");
    drop(unread);
    assert_eq!(fleet.get("/api/v1/pods?limit=10").await.names().len(), 10);
}

#[tokio::test(start_paused = true)]
async fn an_unpaged_list_reads_no_faster_than_its_caller_and_gives_up_on_one_that_stalls() {
    let fleet = Fleet::distant(40, 30).limited(|limits| limits.caller.prefetch_bytes = 0);
    (0..40).for_each(|number| fleet.edit(&format!("c{number:04}"), |cluster| cluster.padding = 10_000));
    let body = fleet.open(PODS).await.into_body();
    fleet.take_urls();
    sleep(Duration::from_secs(301)).await;
    assert!(fleet.take_urls().len() <= 16);
    assert_eq!(body.collect().await.unwrap_err().to_string(), "the caller has stopped reading");
}
