//! Lists the recordings, and joins the parts of one into asciicast.

use std::collections::BTreeMap;

use futures::{TryStreamExt, stream};
use object_store::path::Path;
use serde::de::DeserializeOwned;
use spokegate_api::{
    recording::{RecordingEnd, RecordingId, RecordingStart},
    search::ListedRecording,
};

use super::{
    found::{Found, Output, ReadError, unreadable},
    objects::{Content, Decompressor, Prefetch, compute, fetch, list, partitions},
    terms::{Fields, Terms},
};
use crate::{
    Store,
    layout::{RECORDINGS, timestamp},
    recording::paths,
};

/// The sizes of those of a recording's two objects that the store has.
#[derive(Default)]
struct Indexed {
    start: Option<u64>,
    end: Option<u64>,
}

/// From the oldest to the newest. A pod is the `name` of the terms.
pub async fn list_recordings(store: Store, terms: Terms, output: Output) -> Result<(), ReadError> {
    for (date, day) in partitions(&store, &Path::from(RECORDINGS), "date").await? {
        if terms.time.overlaps(&date) {
            list_day(&store, day, &terms, &output).await?;
        }
    }
    Ok(())
}

async fn list_day(store: &Store, day: Path, terms: &Terms, output: &Output) -> Result<(), ReadError> {
    let (mut index, mut objects) = (BTreeMap::<RecordingId, Indexed>::new(), list(store, day.join("index")));
    while let Some((path, size)) = objects.try_next().await? {
        let id = |suffix| path.filename()?.strip_suffix(suffix)?.parse::<RecordingId>().ok();
        let in_range = |id: &RecordingId| terms.time.contains(&started(*id));
        if let Some(id) = id(paths::START_SUFFIX).filter(in_range) {
            index.entry(id).or_default().start = Some(size);
        } else if let Some(id) = id(paths::END_SUFFIX).filter(in_range) {
            index.entry(id).or_default().end = Some(size);
        }
    }
    // Objects reach the store in any order, and only the start says who may see a recording.
    index.retain(|_, indexed| indexed.start.is_some());
    let objects = index.into_iter().flat_map(|(id, Indexed { start, end })| {
        [end.map(|size| (paths::end(id).into(), size)), start.map(|size| (paths::start(id).into(), size))]
    });
    let (mut objects, mut end) = (Prefetch::start(store, stream::iter(objects.flatten().map(Ok))), None);
    while let Some(object) = objects.next().await? {
        let found = match object.path.as_ref().ends_with(paths::END_SUFFIX) {
            true => parse(&object.content).map(|parsed| end = Some(parsed)).map(|()| None),
            false => {
                let end = end.take();
                parse(&object.content).map(|start| line(ListedRecording { start, end }, terms))
            }
        };
        if let Some(found) = found.unwrap_or_else(|cause| Some(unreadable(&object.path, cause))) {
            output.send(found).await?;
        }
    }
    Ok(())
}

fn started(id: RecordingId) -> String {
    timestamp(id.started().into())
}

fn line(recording: ListedRecording, terms: &Terms) -> Option<Found> {
    let start = &recording.start;
    let fields = Fields {
        time: started(start.id).into(),
        id: Some(start.record_id.clone()),
        recording: Some(start.id.to_string()),
        cluster: Some(start.cluster.clone()),
        user: start.user.clone(),
        namespace: Some(start.namespace.clone()),
        name: Some(start.pod.clone()),
        ..Fields::default()
    };
    let json = terms.matches(&fields).then(|| serde_json::to_string(&recording).ok())??;
    Some(Found::Lines((json + "\n").into()))
}

/// serde's message would quote the content, to a caller who may have no right to it.
fn parse<T: DeserializeOwned>(content: &Content) -> Result<T, &'static str> {
    serde_json::from_slice(content.as_ref().map_err(|cause| *cause)?).map_err(|_| "it is malformed")
}

async fn read_json<T: DeserializeOwned>(store: &Store, path: Path) -> Result<Option<T>, ReadError> {
    let content = fetch(store, &path).await?;
    content.as_ref().map(parse).transpose().map_err(|cause| ReadError::Unreadable(path, cause.into()))
}

/// `None` if the store has no such recording.
pub async fn recording_start(store: &Store, id: RecordingId) -> Result<Option<RecordingStart>, ReadError> {
    read_json(store, paths::start(id).into()).await
}

/// Sends all the asciicast that the store has, also of a session that is still open.
pub async fn read_recording(store: Store, id: RecordingId, output: Output) -> Result<(), ReadError> {
    let end = match read_json::<RecordingEnd>(&store, paths::end(id).into()).await {
        Err(error @ ReadError::Unreadable(..)) => output.send(Found::Gap(error.to_string())).await.map(|()| None)?,
        end => end?,
    };
    let (mut sizes, mut objects) = (BTreeMap::<u32, u64>::new(), list(&store, paths::parts(id).into()));
    while let Some((path, size)) = objects.try_next().await? {
        let number = path.filename().and_then(|name| name.split('.').next()?.parse().ok());
        sizes.extend(number.filter(|number| path.as_ref() == paths::part(id, *number)).map(|number| (number, size)));
    }
    let expected = sizes.keys().last().map_or(0, |last| u64::from(*last) + 1);
    let expected = expected.max(end.as_ref().map_or(0, |end| end.parts.into()));
    let missing = expected - sizes.len() as u64;
    if missing > 0 {
        let causes = "a replica has yet to upload them, or they were deleted";
        output.send(Found::Gap(format!("the store lacks {missing} of its {expected} parts: {causes}"))).await?;
    }

    let parts = sizes.into_iter().map(move |(number, size)| Ok((paths::part(id, number).into(), size)));
    let (mut parts, mut decompressor) = (Prefetch::start(&store, stream::iter(parts)), Decompressor::new());
    while let Some(part) = parts.next().await? {
        let found;
        let decompress = move || {
            let lines = decompressor.decompress(&part.content).map(|lines| Found::Lines(lines.into()));
            (lines.unwrap_or_else(|cause| unreadable(&part.path, cause)), decompressor)
        };
        (found, decompressor) = compute(decompress).await?;
        output.send(found).await?;
    }
    for warning in warnings(end) {
        output.send(Found::Warning(warning)).await?;
    }
    Ok(())
}

fn warnings(end: Option<RecordingEnd>) -> Vec<String> {
    let Some(end) = end else {
        return vec!["the recording has no end: its session is still open, or its replica has crashed".into()];
    };
    let archive = end.archive.map(|it| format!("{} bytes with the SHA-256 {}", it.bytes, it.sha256));
    let warnings = [
        end.missed.map(|cause| format!("a part of the session was not recorded: {cause}")),
        end.ended.map(|cause| format!("the gateway ended the session: {cause}")),
        archive.map(|archive| format!("the content of this copy was not kept: {archive}")),
    ];
    warnings.into_iter().flatten().collect()
}
