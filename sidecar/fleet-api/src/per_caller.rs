//! State that a caller's requests share, for as long as one of them holds it.

use std::{
    collections::HashMap,
    hash::Hash,
    sync::{Arc, Mutex, PoisonError, Weak},
};

pub struct PerCaller<K, T>(Mutex<HashMap<K, Weak<T>>>);

impl<K: Eq + Hash, T> PerCaller<K, T> {
    pub fn new() -> Self {
        Self(Mutex::default())
    }

    pub fn get_or_create(&self, caller: K, create: impl FnOnce() -> Arc<T>) -> Arc<T> {
        let mut callers = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        callers.get(&caller).and_then(Weak::upgrade).unwrap_or_else(|| {
            callers.retain(|_, state| state.strong_count() > 0);
            let state = create();
            callers.insert(caller, Arc::downgrade(&state));
            state
        })
    }

    #[cfg(test)]
    pub fn count(&self) -> usize {
        self.0.lock().unwrap().len()
    }
}
