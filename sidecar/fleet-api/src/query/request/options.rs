//! The parameters of a request. Those that are not read here reach no cluster.

use std::{collections::BTreeMap, time::Duration};

use super::accept::RowObject;
use crate::query::response::Status;

/// With a continue token of the cluster's, the URL to it must stay below the 64 KiB that `http` takes.
const SELECTOR_BYTES: usize = 16 * 1024;

#[derive(Debug, Default)]
pub struct Options {
    pub label_selector: String,
    pub field_selector: String,
    pub limit: Option<usize>,
    pub continue_token: String,
    pub resource_version: String,
    pub resource_version_match: String,
    pub watch: bool,
    pub allow_bookmarks: bool,
    pub send_initial_events: Option<bool>,
    pub row_object: RowObject,
    pub timeout_seconds: Option<Duration>,
    /// When the client gives up, as `kubectl --request-timeout` says.
    timeout: Option<Duration>,
}

impl Options {
    pub fn parse(query: &str) -> Result<Self, Status> {
        let mut values = BTreeMap::new();
        for (key, value) in form_urlencoded::parse(query.as_bytes()) {
            // The API server too takes the first.
            values.entry(key).or_insert(value);
        }
        let text = |key: &str| values.get(key).map_or("", AsRef::as_ref);
        let flag = |key: &str| values.get(key).map(|value| value != "0" && !value.eq_ignore_ascii_case("false"));
        let positive = |key: &str| match text(key) {
            "" => Ok(None),
            number => match number.parse::<i64>() {
                Ok(number) => Ok((number > 0).then(|| u32::try_from(number).unwrap_or(u32::MAX))),
                Err(_) => Err(Status::bad_request(format!("{key} must be a whole number"))),
            },
        };
        if text("labelSelector").len() + text("fieldSelector").len() > SELECTOR_BYTES {
            return Err(Status::bad_request("the selectors of a fleet query may have at most 16 KiB"));
        }
        Ok(Self {
            label_selector: text("labelSelector").into(),
            field_selector: text("fieldSelector").into(),
            limit: positive("limit")?.map(|limit| limit as usize),
            continue_token: text("continue").into(),
            resource_version: text("resourceVersion").into(),
            resource_version_match: text("resourceVersionMatch").into(),
            watch: flag("watch").unwrap_or(false),
            allow_bookmarks: flag("allowWatchBookmarks").unwrap_or(false),
            send_initial_events: flag("sendInitialEvents"),
            row_object: match text("includeObject") {
                "" | "Metadata" => RowObject::Metadata,
                "Object" => RowObject::Object,
                "None" => RowObject::None,
                _ => return Err(Status::bad_request("includeObject must be None, Metadata or Object")),
            },
            timeout_seconds: positive("timeoutSeconds")?.map(|seconds| Duration::from_secs(seconds.into())),
            timeout: humantime::parse_duration(text("timeout")).ok().filter(|timeout| !timeout.is_zero()),
        })
    }

    /// Leaves time to tell a client that would give up sooner which cluster is slow.
    pub fn shorten(&self, deadline: Duration) -> Duration {
        let timeouts = self.timeout.into_iter().chain(self.timeout_seconds);
        timeouts.map(|timeout| timeout / 5 * 4).fold(deadline, Duration::min)
    }
}
