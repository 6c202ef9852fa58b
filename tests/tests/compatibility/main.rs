//! The last release's public interfaces, checked against this commit with no build of that release.

mod charts;
mod cli;
mod crds;
mod fixture;
mod monitoring;
mod released;
mod samples;
mod stored;
