//! Bundles by the name of their source, and their union.

use std::collections::BTreeMap;

use super::set::Bundle;

/// The last valid certificates of each source, by its name.
pub type BundlesBySource = BTreeMap<String, Bundle>;

pub fn union(bundles: &BundlesBySource) -> Bundle {
    bundles.values().flat_map(Bundle::iter).cloned().collect()
}
