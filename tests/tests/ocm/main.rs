//! The OCM add-on, with a stand-in for OCM. `make test-ocm` runs the same tests with OCM's own programs.

mod clusters;
mod fixture;
mod lifecycle;
mod manual;
mod rendering;
mod rollout;
mod trust;
