//! The requests whose audit record depends on their body, which may ask for a dry run.

use std::collections::BTreeMap;

use crate::{audit::DRY_RUN, dry_run::OptionsReader};

/// Each stream's reader, and its audit fields so far.
#[derive(Default)]
pub(super) struct DryRuns(BTreeMap<u32, (OptionsReader, String)>);

impl DryRuns {
    pub fn add(&mut self, stream: u32, reader: OptionsReader, fields: String) {
        self.0.insert(stream, (reader, fields));
    }

    pub fn remove(&mut self, stream: u32) {
        self.0.remove(&stream);
    }

    /// At the end of a dry run's body, its new audit fields.
    pub fn on_body(&mut self, stream: u32, size: usize, end: bool, read: impl FnOnce() -> Vec<u8>) -> Option<String> {
        let (mut reader, fields) = self.0.remove(&stream).filter(|(reader, _)| reader.has_room_for(size))?;
        if size > 0 {
            // A body that is missing a part could pass for a dry run.
            reader.push(&Some(read()).filter(|data| data.len() == size)?);
        }
        if !end {
            self.add(stream, reader, fields);
            return None;
        }
        reader.is_dry_run().then(|| fields + DRY_RUN)
    }
}
