//! What the last release promised its users, checked against this commit with no build of that release.

mod charts;
mod cli;
mod crds;
mod monitoring;
mod released;
mod samples;
mod scene;
mod stored;
