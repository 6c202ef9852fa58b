//! `limit` and `continue`.

use std::{collections::BTreeSet, sync::Arc};

use proptest::prelude::*;

use super::{
    fake::status,
    harness::{Answer, Fleet, PODS, TABLE, paused, seeded},
};
use crate::query::Queries;

fn expected(cluster: &str, pods: usize) -> impl Iterator<Item = String> {
    (0..pods).map(move |number| format!("p{number:03}@{cluster}"))
}

proptest! {
    #![proptest_config(seeded(150))]

    #[test]
    fn paging_gives_each_object_once_while_clusters_come_and_go(
        clusters in prop::collection::vec((0..25usize, any::<bool>()), 1..6),
        changes in prop::collection::vec(prop::option::of(0..12usize), 0..12),
        limits in prop::collection::vec(1..30usize, 1..4),
        page_bytes in prop::sample::select(vec![1, 3_000, 1 << 20]),
        prefetch_bytes in prop::sample::select(vec![0, 5_000, 1 << 20]),
        accept in prop::sample::select(vec![TABLE, "application/json"]),
    ) {
        let fleet = Fleet::of(&[]).accepting(accept).limited(|limits| {
            (limits.page_bytes, limits.caller.prefetch_bytes) = (page_bytes, prefetch_bytes);
        });
        // Those with an even letter stay, and the others come and go between them.
        let letter = |index: usize| char::from(b'a' + index as u8).to_string();
        let mut wanted = BTreeSet::new();
        for (index, (pods, ignores_limit)) in clusters.into_iter().enumerate() {
            fleet.add(&letter(2 * index), pods);
            fleet.edit(&letter(2 * index), |cluster| cluster.ignores_limit = ignores_limit);
            wanted.extend(expected(&letter(2 * index), pods));
        }
        fleet.add("b", 9);
        let (mut seen, mut versions) = (BTreeSet::new(), BTreeSet::new());
        paused(async {
            let mut token = Some(String::new());
            for (page, limit) in limits.iter().cycle().enumerate() {
                let Some(sent) = token else { break };
                let answer = fleet.get(&format!("{PODS}?limit={limit}&continue={sent}")).await;
                assert!(answer.names().len() <= *limit && page < 1000);
                answer.names().into_iter().for_each(|name| assert!(seen.insert(name), "{answer:?}"));
                versions.insert(answer.version().to_owned());
                token = answer.token();
                match changes.get(page).copied().flatten() {
                    Some(change) if change < 6 => fleet.add(&letter(2 * change + 1), 9),
                    Some(change) => fleet.remove(&letter(2 * (change - 6) + 1)),
                    None => {}
                }
            }
        });
        prop_assert!(seen.is_superset(&wanted), "{:?}", wanted.difference(&seen));
        prop_assert!(versions.len() == 1 || (accept != TABLE && versions.len() == 2));
    }

    #[test]
    fn a_token_that_was_changed_is_refused(place in any::<prop::sample::Index>(), letter in "[A-Za-z0-9]") {
        paused(async {
            let fleet = Fleet::of(&[("a", 3)]);
            let token = fleet.get("/api/v1/pods?limit=1").await.token().unwrap();
            let (mut changed, place) = (token.clone(), place.index(token.len()));
            changed.replace_range(place..=place, &letter);
            for sent in [&token, &changed] {
                let answer = fleet.get(&format!("{PODS}?limit=1&continue={sent}")).await;
                assert_eq!(answer.code, if *sent == token { 200 } else { 400 });
            }
        });
    }
}

#[tokio::test(start_paused = true)]
async fn a_token_is_good_on_every_replica_and_only_for_its_query_and_its_caller() {
    let fleet = Fleet::of(&[("a", 2), ("b", 2)]);
    let token = fleet.get("/api/v1/pods?limit=1&labelSelector=x").await.token().unwrap();
    let url = format!("/api/v1/pods?limit=2&labelSelector=x&continue={token}");
    let replica = Fleet { queries: Arc::new(Queries::new()), ..fleet.clone() };
    assert_eq!(replica.get(&url).await.names(), ["p001@a"]);
    assert_eq!(replica.get(&url.replace("limit=2", "")).await.names(), ["p001@a", "p000@b", "p001@b"]);
    fleet.take_urls();
    for (fleet, url) in [
        (Fleet { caller: 2, ..fleet.clone() }, url.clone()),
        (Fleet { selection: "only/a,b", ..fleet.clone() }, url.clone()),
        (fleet.partial(), url.clone()),
        (fleet.accepting(TABLE), url.clone()),
        (fleet.clone(), url.replace("/pods", "/secrets")),
        (fleet.clone(), url.replace("/pods", "/namespaces/shop/pods")),
        (fleet.clone(), url.replace("Selector=x", "Selector=y")),
        (fleet.clone(), url.replace("labelSelector", "fieldSelector")),
    ] {
        fleet.get(&url).await.assert_error(400, "not made for this query and this caller");
    }
    assert_eq!(fleet.take_urls(), [""; 0]);
}

/// A caller may hold these across an upgrade. Add samples, and never change one.
#[tokio::test(start_paused = true)]
async fn the_first_format_of_tokens_and_versions_is_still_read() {
    let (token, version) = (
        "fleet1-qSaKw25CLmLO_fUfPo6dWAoaZmxlZXQxLUNnaHlUanowYjlhTzFCSUNhV2cSB1BvZExpc3QaAgQBIgFhKggxMDIvcDAwMDgB",
        "fleet1-CghyTjz0b9aO1BICaWg",
    );
    let fleet = Fleet::of(&[("a", 2), ("b", 1)]);
    let page = fleet.get(&format!("{PODS}?limit=9&continue={token}")).await;
    assert_eq!((page.names(), page.version()), (vec!["p001@a".into(), "p000@b".into()], version));
    fleet.edit("b", |cluster| cluster.change("ADDED", "new"));
    let events = fleet.get(&format!("{PODS}?watch=1&timeoutSeconds=1&resourceVersion={version}")).await;
    assert_eq!(events.json["object"]["metadata"]["name"], "new@b");
}

#[tokio::test(start_paused = true)]
async fn all_pages_show_the_fleet_as_of_the_first_unless_that_version_is_gone() {
    let fleet = Fleet::of(&[("a", 2), ("b", 1), ("c", 1)]);
    let token = fleet.get("/api/v1/pods?limit=1").await.token().unwrap();
    ["a", "b", "c"].iter().for_each(|name| fleet.edit(name, |cluster| cluster.change("ADDED", "q")));
    fleet.edit("c", |cluster| cluster.oldest = cluster.version());
    let url = format!("{PODS}?limit=9&continue={token}");
    assert_eq!(fleet.get(&url).await.names(), ["p001@a", "p000@b", "p000@c", "q@c"]);
}

#[tokio::test(start_paused = true)]
async fn a_half_listed_cluster_is_never_dropped_in_silence() {
    for fleet in [Fleet::of(&[("a", 2), ("b", 1)]), Fleet::of(&[("a", 2), ("b", 1)]).partial()] {
        let token = fleet.get("/api/v1/pods?limit=1").await.token().unwrap();
        let next = async || -> Answer { fleet.get(&format!("{PODS}?limit=9&continue={token}")).await };
        fleet.always("a", || status(410));
        next().await.assert_error(410, "too old for a");
        fleet.always("a", || status(500));
        if fleet.partial {
            assert_eq!(next().await.warning(), "left out: a (HTTP 500)");
        } else {
            next().await.assert_error(503, "without a (HTTP 500");
        }
        fleet.remove("a");
        let page = next().await;
        assert_eq!(
            (page.names(), page.warning()),
            (vec!["p000@b".into()], "left out: the rest of a (no longer selected)")
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_page_within_a_large_cluster_asks_only_that_cluster() {
    let fleet = Fleet::distant(30, 100);
    let token = fleet.get("/api/v1/pods?limit=20").await.token().unwrap();
    fleet.take_urls();
    assert_eq!(fleet.get(&format!("{PODS}?limit=20&continue={token}")).await.names().len(), 20);
    assert_eq!(fleet.take_urls(), ["c0000 /api/v1/pods?limit=20&continue=200%2Fp019"]);
}

#[tokio::test(start_paused = true)]
async fn a_watch_makes_up_for_a_cluster_that_a_later_page_has_left_out() {
    let fleet = Fleet::of(&[("a", 1), ("b", 1)]).partial();
    let first = fleet.get("/api/v1/pods?limit=1").await;
    fleet.always("b", || status(404));
    let last = fleet.get(&format!("{PODS}?limit=1&continue={}", first.token().unwrap())).await;
    assert_eq!(last.warning(), "left out: b (HTTP 404)");

    fleet.always("b", || status(500));
    let watch = |page: &Answer| format!("{PODS}?watch=1&timeoutSeconds=60&resourceVersion={}", page.version());
    let (from_first, from_last) = (fleet.open(&watch(&first)).await, fleet.open(&watch(&last)).await);
    fleet.edit("b", |cluster| cluster.script = None);
    assert_eq!(Answer::read(from_first).await.json["object"]["code"], 410);
    assert_eq!(Answer::read(from_last).await.json["object"]["metadata"]["name"], "p000@b");
}
