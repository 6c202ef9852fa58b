//! Deletes what is older than `audit.retention`. Every replica does so, and none depends on another.

use std::time::{Duration, SystemTime};

use futures::{StreamExt, TryStreamExt, future::ready};
use object_store::{Error, path::Path};

use crate::{
    layout::{EVENTS, Hour, RECORDINGS, RECORDS},
    store::Store,
};

const DAY: Duration = Duration::from_hours(24);

/// Deletes each of our objects that was written before `cutoff`, if its folder's day had ended by then too. Returns
/// their number.
pub async fn delete_before(store: &Store, cutoff: SystemTime) -> object_store::Result<u64> {
    let has_ended =
        |day: &Path| day.filename().and_then(Hour::of_day_folder).is_some_and(|it| it.start() + DAY <= cutoff);
    let mut folders = Vec::new();
    for root in [RECORDS, RECORDINGS] {
        let days = store.objects().list_with_delimiter(Some(&root.into())).await?.common_prefixes;
        folders.extend(days.into_iter().filter(has_ended));
    }
    folders.push(EVENTS.into());
    let (mut deleted, mut failure) = (0, None);
    for folder in folders {
        let objects = store.objects().list(Some(&folder));
        let old = objects.try_filter(move |object| ready(SystemTime::from(object.last_modified) < cutoff));
        let mut results = store.objects().delete_stream(old.map_ok(|object| object.location).boxed());
        // An object under a legal hold must not keep all others.
        while let Some(result) = results.next().await {
            match result {
                Ok(_) => deleted += 1,
                Err(Error::NotFound { .. }) => {}
                Err(error) => failure = Some(error),
            }
        }
    }
    failure.map_or(Ok(deleted), Err)
}

#[cfg(test)]
mod tests {
    use std::fs::File;

    use super::*;

    #[tokio::test]
    async fn only_what_is_ours_and_old_by_both_its_folder_and_its_age_is_deleted() {
        let dir = tempfile::tempdir().unwrap();
        let store = Store::folder(dir.path()).unwrap();
        let cutoff = Hour::of_timestamp(b"2020-03-10T12").unwrap().start();
        let (old, new) = (cutoff - Duration::from_secs(2), cutoff + Duration::from_secs(2));
        let cases = [
            ("records/v1/date=2020-03-09/hour=23/a.jsonl.zst", old, false),
            ("recordings/v1/date=2020-03-09/a/0", old, false),
            ("events/v1/a.json", old, false),
            ("events/v1/b.json", new, true),
            ("records/v1/date=2020-03-09/hour=23/late.jsonl.zst", new, true),
            ("records/v1/date=2020-03-10/hour=00/a.jsonl.zst", old, true),
            ("records/v1/date=2020-03-01-copy/a", old, true),
            ("records/v2/date=2020-03-01/a", old, true),
            ("other/date=2020-03-01/a", old, true),
        ];
        for (path, written, _) in cases {
            store.create(&path.into(), "x".into()).await.unwrap();
            File::open(dir.path().join(path)).unwrap().set_modified(written).unwrap();
        }
        assert_eq!(delete_before(&store, cutoff).await.unwrap(), 3);
        for (path, _, is_kept) in cases {
            assert_eq!(dir.path().join(path).exists(), is_kept, "{path}");
        }
    }
}
