//! Envoy's shared data, which all workers see.

use std::{cell::RefCell, collections::BTreeMap, rc::Rc};

/// A key is never freed, so a user must draw its keys from a bounded set.
pub trait SharedData {
    /// The value, which is empty if there is none, and its version.
    fn get(&self, key: &str) -> (Vec<u8>, u32);

    /// With a `version`, it writes only if `get` would still return that one. Returns whether it wrote.
    fn set(&self, key: &str, value: &[u8], version: Option<u32>) -> bool;
}

/// For engines that run on one thread, outside Envoy.
#[derive(Clone, Default)]
pub struct LocalData(Rc<RefCell<BTreeMap<String, Entry>>>);

type Entry = (Vec<u8>, u32);

impl LocalData {
    #[cfg(test)]
    pub(crate) fn keys(&self) -> usize {
        self.0.borrow().len()
    }
}

impl SharedData for LocalData {
    fn get(&self, key: &str) -> (Vec<u8>, u32) {
        self.0.borrow().get(key).cloned().unwrap_or_default()
    }

    fn set(&self, key: &str, value: &[u8], version: Option<u32>) -> bool {
        let mut entries = self.0.borrow_mut();
        let entry = entries.entry(key.into()).or_default();
        let is_current = version.is_none_or(|version| version == entry.1);
        if is_current {
            *entry = (value.into(), entry.1 + 1);
        }
        is_current
    }
}
