//! A map that tells each reader which keys have changed, so that a reader's work follows the change and not the size.
//!
//! It lives in a `watch` channel, and is modified in place. Readers keep only a [`Cursor`], so nothing queues for them.

use std::{
    borrow::Borrow,
    collections::{BTreeMap, BTreeSet, btree_map},
    ops::{Bound, Deref},
};

use tokio::sync::watch;

/// A reader that has missed more removals than this starts again from the whole map.
const MAX_TOMBSTONES: usize = 4096;

#[derive(Clone, Debug)]
pub struct DeltaMap<K, V> {
    items: BTreeMap<K, V>,
    /// The version of each key's last change, and its inverse. Both include the tombstones.
    changed_at: BTreeMap<K, u64>,
    by_version: BTreeMap<u64, K>,
    tombstones: BTreeSet<u64>,
    version: u64,
    /// The version of the newest tombstone that was dropped.
    compacted: u64,
}

/// A reader's position. The default has read nothing.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Cursor {
    pub seen: u64,
    /// The map's version when the reader began. It needs no removal from before then.
    pub started_at: u64,
}

impl<K: Ord + Clone, V: PartialEq> DeltaMap<K, V> {
    /// `None` removes the key. Returns whether anything changed.
    pub fn set(&mut self, key: K, value: Option<V>) -> bool {
        if self.items.get(&key) == value.as_ref() {
            return false;
        }
        match value {
            Some(value) => self.items.insert(key.clone(), value),
            None => self.items.remove(&key),
        };
        self.touch(key);
        true
    }

    /// Records only the differences. Returns whether there were any.
    pub fn replace_all(&mut self, items: BTreeMap<K, V>) -> bool {
        let before = self.version;
        let removed: Vec<K> = self.items.keys().filter(|key| !items.contains_key(key)).cloned().collect();
        removed.into_iter().for_each(|key| _ = self.set(key, None));
        items.into_iter().for_each(|(key, value)| _ = self.set(key, Some(value)));
        self.version != before
    }

    /// Reports `key` as changed.
    pub fn touch(&mut self, key: K) {
        self.version += 1;
        if let Some(previous) = self.changed_at.insert(key.clone(), self.version) {
            self.by_version.remove(&previous);
            self.tombstones.remove(&previous);
        }
        if !self.items.contains_key(&key) {
            self.tombstones.insert(self.version);
        }
        self.by_version.insert(self.version, key);
        if self.tombstones.len() > MAX_TOMBSTONES
            && let Some(oldest) = self.tombstones.pop_first()
        {
            self.compacted = oldest;
            self.by_version.remove(&oldest).map(|key| self.changed_at.remove(&key));
        }
    }

    pub fn version(&self) -> u64 {
        self.version
    }

    /// For a reader that knows no key.
    pub fn start(&self) -> Cursor {
        Cursor { seen: 0, started_at: self.version }
    }

    pub fn can_resume(&self, cursor: Cursor) -> bool {
        (self.compacted..=self.version).contains(&cursor.seen.max(cursor.started_at))
    }

    /// Each key that changed after `cursor`, once, with the cursor that follows it. Complete if [`Self::can_resume`].
    pub fn changes(&self, cursor: Cursor) -> impl Iterator<Item = (&K, Cursor)> {
        let later = self.by_version.range((Bound::Excluded(cursor.seen), Bound::Unbounded));
        later.map(move |(&seen, key)| (key, Cursor { seen, ..cursor }))
    }

    /// The keys to read again, and advances `cursor`. `known` are the reader's keys, used only if it cannot resume.
    pub fn changed_keys(&self, cursor: &mut Cursor, known: impl IntoIterator<Item: Borrow<K>>) -> BTreeSet<K> {
        let keys = match self.can_resume(*cursor) {
            true => self.changes(*cursor).map(|(key, _)| key.clone()).collect(),
            false => known.into_iter().map(|key| key.borrow().clone()).chain(self.items.keys().cloned()).collect(),
        };
        cursor.seen = self.version;
        keys
    }
}

/// Applies `changes` to a published map, which is `None` before the first. Wakes its readers if anything changed.
pub fn publish_changes<K: Ord + Clone, V: PartialEq>(
    sender: &watch::Sender<Option<DeltaMap<K, V>>>,
    changes: impl IntoIterator<Item = (K, Option<V>)>,
) {
    sender.send_if_modified(|published| {
        let before = published.as_ref().map(DeltaMap::version);
        let map = published.get_or_insert_default();
        changes.into_iter().for_each(|(key, value)| _ = map.set(key, value));
        before != Some(map.version)
    });
}

impl<K, V> Default for DeltaMap<K, V> {
    fn default() -> Self {
        let (items, changed_at, by_version, tombstones) = Default::default();
        Self { items, changed_at, by_version, tombstones, version: 0, compacted: 0 }
    }
}

impl<K, V> Deref for DeltaMap<K, V> {
    type Target = BTreeMap<K, V>;
    fn deref(&self) -> &Self::Target {
        &self.items
    }
}

impl<K: PartialEq, V: PartialEq> PartialEq for DeltaMap<K, V> {
    fn eq(&self, other: &Self) -> bool {
        self.items == other.items
    }
}

impl<K: Ord + Clone, V: PartialEq> FromIterator<(K, V)> for DeltaMap<K, V> {
    fn from_iter<I: IntoIterator<Item = (K, V)>>(items: I) -> Self {
        let mut map = Self::default();
        items.into_iter().for_each(|(key, value)| _ = map.set(key, Some(value)));
        map
    }
}

impl<'a, K, V> IntoIterator for &'a DeltaMap<K, V> {
    type Item = (&'a K, &'a V);
    type IntoIter = btree_map::Iter<'a, K, V>;
    fn into_iter(self) -> Self::IntoIter {
        self.items.iter()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_reader_gets_each_changed_key_once_and_no_other() {
        let (mut map, mut cursor) = ((0..1000).map(|key| (key, 0)).collect::<DeltaMap<_, _>>(), Cursor::default());
        assert_eq!(map.changed_keys(&mut cursor, [0; 0]).len(), 1000);
        for (key, value) in [(1, Some(1)), (1, Some(2)), (2, None), (3, Some(0)), (5000, None)] {
            map.set(key, value);
        }
        assert_eq!(map.changed_keys(&mut cursor, 0..1000), [1, 2].into());
        assert!(map.changed_keys(&mut cursor, 0..1000).is_empty());
    }

    #[test]
    fn tombstones_are_bounded_and_a_reader_that_missed_one_reads_its_own_keys_again() {
        let (mut map, mut cursor) = (DeltaMap::from_iter([(0, ()), (1, ())]), Cursor::default());
        map.changed_keys(&mut cursor, [0; 0]);
        map.set(0, None);
        for key in 2..3 * MAX_TOMBSTONES {
            map.set(key, Some(()));
            map.set(key, None);
        }
        assert_eq!((map.by_version.len(), map.changed_at.len()), (MAX_TOMBSTONES + 1, MAX_TOMBSTONES + 1));
        assert!(!map.can_resume(cursor));
        assert_eq!(map.changed_keys(&mut cursor, [0, 1]), [0, 1].into());

        let (key, after_first_page) = map.changes(map.start()).next().unwrap();
        assert!(*key == 1 && map.can_resume(after_first_page));
    }
}
