//! One managed cluster of a fleet.

use std::sync::Arc;

use crate::{ApiServer, Recorder, Release};

pub struct Cluster {
    pub name: String,
    pub agent: Arc<Release>,
    /// Between agent and API server, if [`crate::Builder::record_api`] asked for it.
    pub recorder: Option<Recorder>,
    pub api: Arc<ApiServer>,
}
