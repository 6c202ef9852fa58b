//! Finds the records of a batch that match, and parses few others.
//!
//! A line is parsed if it has each term byte for byte, or if it has a backslash. JSON has no other way to write a
//! string than with an escape, so no match is missed.

use std::ops::Range;

use memchr::{memchr, memchr_iter, memmem::Finder, memrchr};

use super::terms::{Fields, Terms};
use crate::layout::{DAMAGED, DROPPED};

pub(super) struct Matcher {
    terms: Terms,
    needles: Vec<Finder<'static>>,
    loss_markers: [Finder<'static>; 2],
}

/// Lines, to be sorted.
#[derive(Default)]
pub(super) struct Matches {
    text: Vec<u8>,
    lines: Vec<(SortKey, Range<usize>)>,
    /// The records in the range of time that mark a loss.
    pub losses: u64,
}

/// If the start and the end of a request have the same time, the end comes right after the start.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct SortKey {
    time: String,
    id: Option<String>,
    is_end: bool,
}

impl Matches {
    pub fn bytes(&self) -> usize {
        self.text.len() + self.lines.len() * size_of::<(SortKey, Range<usize>)>()
    }

    pub fn take_sorted(&mut self) -> Vec<u8> {
        let (text, mut lines) = (std::mem::take(&mut self.text), std::mem::take(&mut self.lines));
        lines.sort_by(|(a, _), (b, _)| a.cmp(b));
        let mut sorted = Vec::with_capacity(text.len() + lines.len());
        for (_, line) in lines {
            sorted.extend_from_slice(&text[line]);
            sorted.push(b'\n');
        }
        sorted
    }
}

impl Matcher {
    pub fn new(terms: Terms) -> Self {
        let finder = |needle: &str| Finder::new(needle).into_owned();
        let needles = terms.needles().iter().map(|needle| finder(needle)).collect();
        Self { terms, needles, loss_markers: [DAMAGED, DROPPED].map(finder) }
    }

    /// Returns how many lines might have matched, and are no records.
    pub fn scan(&self, batch: &[u8], matches: &mut Matches) -> usize {
        let mut malformed = 0;
        for line in self.candidates(batch).into_iter().map(|line| &batch[line]).filter(|line| !line.is_empty()) {
            let Some(record) = str::from_utf8(line).ok().and_then(|line| serde_json::from_str::<Fields>(line).ok())
            else {
                malformed += 1;
                continue;
            };
            let marks_loss = record.stage == DAMAGED || record.event.as_deref() == Some(DROPPED);
            matches.losses += u64::from(marks_loss && self.terms.time.contains(&record.time));
            if self.terms.matches(&record) {
                let key = SortKey { is_end: record.stage == "end", time: record.time.into(), id: record.id };
                matches.lines.push((key, matches.text.len()..matches.text.len() + line.len()));
                matches.text.extend_from_slice(line);
            }
        }
        malformed
    }

    fn candidates(&self, batch: &[u8]) -> Vec<Range<usize>> {
        let Some((first, others)) = self.needles.split_first() else {
            let mut start = 0;
            let ends = memchr_iter(b'\n', batch).chain([batch.len()]);
            return ends.map(|end| std::mem::replace(&mut start, end + 1)..end).collect();
        };
        let has_others = |line: &Range<usize>| others.iter().all(|needle| needle.find(&batch[line.clone()]).is_some());
        let mut lines: Vec<_> = lines_with(batch, |rest| first.find(rest)).filter(has_others).collect();
        lines.extend(lines_with(batch, |rest| memchr(b'\\', rest)));
        for marker in &self.loss_markers {
            lines.extend(lines_with(batch, |rest| marker.find(rest)));
        }
        lines.sort_by_key(|line| line.start);
        lines.dedup();
        lines
    }
}

/// Each line in which `find` finds something, without its newline. The others are not even split.
fn lines_with(batch: &[u8], find: impl Fn(&[u8]) -> Option<usize>) -> impl Iterator<Item = Range<usize>> {
    let mut from = 0;
    std::iter::from_fn(move || {
        let at = from + find(batch.get(from..)?)?;
        let start = memrchr(b'\n', &batch[..at]).map_or(0, |newline| newline + 1);
        let end = memchr(b'\n', &batch[at..]).map_or(batch.len(), |length| at + length);
        from = end + 1;
        Some(start..end)
    })
}
