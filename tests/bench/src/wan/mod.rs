//! The rows over a slow link, with the caller beside the hub and a direct connection over the same link as the baseline.

mod keystrokes;
mod pods;
mod rounds;

pub use rounds::measure;
