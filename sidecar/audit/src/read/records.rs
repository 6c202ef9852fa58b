//! Searches the records, hour by hour, from the oldest to the newest.

use std::future::ready;

use futures::TryStreamExt;
use object_store::path::Path;

use super::{
    found::{Found, Output, ReadError, unreadable},
    matcher::{Matcher, Matches},
    objects::{Decompressor, Object, Prefetch, compute, list, partitions},
    terms::Terms,
};
use crate::{
    Store,
    layout::{BATCH_SUFFIX, DAMAGED, DROPPED, RECORDS},
};

/// An hour with more matches than this is sorted and sent in several runs.
const MAX_UNSORTED_BYTES: usize = 4 << 20;

struct Search {
    decompressor: Decompressor,
    matcher: Matcher,
    matches: Matches,
}

impl Search {
    fn scan(&mut self, batch: &Object) -> Result<(), String> {
        match self.matcher.scan(self.decompressor.decompress(&batch.content)?, &mut self.matches) {
            0 => Ok(()),
            malformed => Err(format!("{malformed} of its lines are no records")),
        }
    }

    async fn send_matches(&mut self, output: &Output) -> Result<(), ReadError> {
        if self.matches.bytes() > 0 {
            output.send(Found::Lines(self.matches.take_sorted())).await?;
        }
        Ok(())
    }
}

pub async fn search_records(store: Store, terms: Terms, output: Output) -> Result<(), ReadError> {
    let time = terms.time.clone();
    let matcher = Matcher::new(terms);
    let mut search = Box::new(Search { decompressor: Decompressor::new(), matcher, matches: Matches::default() });
    for (date, day) in partitions(&store, &Path::from(RECORDS), "date").await? {
        if !time.overlaps(&date) {
            continue;
        }
        for (hour, folder) in partitions(&store, &day, "hour").await? {
            if time.overlaps(&format!("{date}T{hour}")) {
                search = search_hour(&store, folder, search, &output).await?;
            }
        }
    }
    if search.matches.losses > 0 {
        let causes = format!("with the stage \"{DAMAGED}\" or the event \"{DROPPED}\"");
        let count = search.matches.losses;
        output.send(Found::Warning(format!("records of this time were lost: the store has {count} {causes}"))).await?;
    }
    Ok(())
}

async fn search_hour(
    store: &Store,
    folder: Path,
    mut search: Box<Search>,
    output: &Output,
) -> Result<Box<Search>, ReadError> {
    let batches = list(store, folder).try_filter(|(path, _)| ready(path.as_ref().ends_with(BATCH_SUFFIX)));
    let mut batches = Prefetch::start(store, batches);
    while let Some(batch) = batches.next().await? {
        let gap;
        (gap, search) =
            compute(move || (search.scan(&batch).err().map(|cause| unreadable(&batch.path, cause)), search)).await?;
        if let Some(gap) = gap {
            output.send(gap).await?;
        }
        if search.matches.bytes() > MAX_UNSORTED_BYTES {
            search.send_matches(output).await?;
        }
    }
    search.send_matches(output).await?;
    Ok(search)
}
