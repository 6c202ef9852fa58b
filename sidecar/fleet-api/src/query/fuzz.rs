//! The entry points of `tests/fuzz`. Each panics if an invariant is violated, and returns whether it took the input.

use std::sync::Arc;

use bytes::Bytes;
use futures::{FutureExt, stream};
use http::{HeaderMap, Request, header};
use http_body_util::{BodyExt, StreamBody};
use hyper::body::Frame;
use serde_json::Value;
use spokegate_types::names::ClusterName;

use super::{
    answer::{CLUSTER_ANNOTATION, Event, EventReader, Item, Labeller, ListReader},
    discovery::{self, Catalog},
    limits::Limits,
    list::{Token, TokenKey},
    quota::Quotas,
    request::{Document, Options, Read, Route},
    resource_version::Members,
    review::{AccessSpec, RulesSpec, decode},
    table::Columns,
};
use crate::clusters::Body;

fn cluster() -> ClusterName {
    "one".parse().expect("it is a cluster name")
}

fn read_of(url: &str, accept: &[u8]) -> Option<Read> {
    let request = Request::get(url).body(Bytes::new()).ok()?;
    let headers = HeaderMap::from_iter([(header::ACCEPT, accept.try_into().ok()?)]);
    let Route::Resource(path) = Route::of(&request).ok()? else { return None };
    Read::new(path, &Options::parse(request.uri().query().unwrap_or_default()).ok()?, &headers).ok()
}

/// A URL, a line break and an `Accept` header. A cluster is asked for the same resource, and never for a subresource.
pub fn request(input: &[u8]) -> bool {
    let text = String::from_utf8_lossy(input);
    let (url, accept) = text.split_once('\n').unwrap_or((&text, ""));
    let Some(read) = read_of(url, accept.as_bytes()) else { return false };
    let Ok(sent) = read.request(&cluster(), read.verb, &[]) else { return false };
    let again = read_of(&sent.uri().to_string(), b"");
    // `a@b@c` is `a@b` in the cluster, which this parser would split again.
    if read.path.name.iter().all(|name| !name.plain.contains('@')) {
        let again = again.expect("what a cluster is sent is a read");
        assert_eq!((again.verb, again.path.on_cluster()), (read.verb, read.path.on_cluster()));
    }
    true
}

/// A continue token, a merged resourceVersion, or the body of a review.
pub fn tokens(input: &[u8]) -> bool {
    let text = String::from_utf8_lossy(input);
    let members = Members::of([cluster()].iter());
    if let Some(positions) = members.decode(&text) {
        assert_eq!(members.decode(&members.encode(positions.iter())), Some(positions));
    }
    let key = TokenKey::new(&[0; 32], ["query"].into_iter());
    _ = key.open(&text);
    let token = Token { cluster: text.into(), ..Token::default() };
    assert_eq!(key.open(&key.seal(&token)), Ok(token));
    let review = Request::new(Bytes::copy_from_slice(input));
    decode::<AccessSpec>(&review).is_ok() | decode::<RulesSpec>(&review).is_ok()
}

fn in_pieces(input: &[u8], size: usize) -> Body {
    let frames: Vec<_> = input.chunks(size).map(|piece| Ok(Frame::data(Bytes::copy_from_slice(piece)))).collect();
    StreamBody::new(stream::iter(frames)).boxed()
}

fn written(read: &Read, item: &Item) -> Vec<u8> {
    let mut out = Vec::new();
    item.object.write_for_event(&mut out, "v1", "merged");
    // `Value` refuses some of what is valid JSON, such as a lone surrogate.
    serde_json::from_slice::<serde::de::IgnoredAny>(&out).expect("an object is JSON");
    if let Ok(object) = serde_json::from_slice::<Value>(&out) {
        let metadata = &object["metadata"];
        assert!(metadata["name"].as_str().is_some_and(|name| name.ends_with("@one")));
        assert!(metadata["annotations"][CLUSTER_ANNOTATION] == "one" && metadata["resourceVersion"] == "merged");
    }
    if let Some(cells) = &item.cells {
        let (mut columns, object) = (Columns::default(), std::mem::take(&mut out));
        columns.add(&cells.columns);
        columns.write_row(&mut out, read, &cluster(), item, &object);
        serde_json::from_slice::<serde::de::IgnoredAny>(&out).expect("a row is JSON");
    }
    assert!(!out.contains(&b'\n'));
    out
}

/// A cluster's list or watch. Its objects are labelled as that cluster's, however the body is split.
pub fn answer(input: &[u8]) -> bool {
    let quota = Quotas::new(&Limits::default()).admit([0; 32]).expect("the first query is admitted");
    let items = |accept: &[u8], size| {
        let read = Arc::new(read_of("/api/v1/pods", accept)?);
        let labeller = Labeller { read: read.clone(), cluster: cluster() };
        let mut list =
            ListReader::new(in_pieces(input, size), labeller.clone(), quota.buffer_for(&cluster()), u64::MAX);
        let mut events = EventReader::new(in_pieces(input, size), labeller, quota.buffer_for(&cluster()));
        let mut all = Vec::new();
        while let Ok(Some(item)) = list.next().now_or_never()? {
            all.push(written(&read, &item));
        }
        while let Ok(Some(event)) = events.next().now_or_never()? {
            all.extend(if let Event::Change(_, item) = event { Some(written(&read, &item)) } else { None });
        }
        Some(all)
    };
    let mut is_accepted = false;
    for accept in [&b"application/json"[..], b"application/json;as=Table;g=meta.k8s.io;v=v1"] {
        let whole = items(accept, input.len().max(1)).expect("a body in memory is always ready");
        assert_eq!(items(accept, 3).as_ref(), Some(&whole));
        is_accepted |= !whole.is_empty();
    }
    is_accepted
}

/// A cluster's discovery document. It cannot change what a Deployment is.
pub fn discovery(input: &[u8]) -> bool {
    let apps = Document::Resources { group: "apps".into(), version: "v1".into() };
    let mut is_accepted = false;
    for document in [Document::Groups, Document::CoreVersions, Document::Group("apps".into()), apps] {
        let Ok(parsed) = discovery::parse(&document, input) else { continue };
        let mut catalog = Catalog::default();
        is_accepted |= catalog.add(parsed.served).is_ok();
        for group in catalog.groups() {
            for resource in group.versions.iter().flat_map(|(_, resources)| resources) {
                let is_deployments = group.name == "apps" && resource.plural == "deployments";
                assert_eq!(resource.short_names.iter().any(|name| name == "deploy"), is_deployments);
                assert!(!is_deployments || (resource.kind == "Deployment" && resource.is_namespaced));
            }
        }
    }
    is_accepted
}
