//! The figures of one run, which are printed as they are measured.

use std::collections::BTreeMap;

pub type Results = BTreeMap<String, f64>;

pub fn record(results: &mut Results, what: impl Into<String>, value: f64) {
    let what = what.into();
    println!("{what:<44}{value:>10.2}");
    results.insert(what, value);
}
