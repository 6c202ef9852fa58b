//! The flags that select records, recordings and streams. The gateway checks their values.

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use spokegate_types::names::ClusterName;

/// The audit record of a search has its terms as they were sent, so common characters stay readable.
const RESERVED: &AsciiSet =
    &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b':').remove(b'@').remove(b'/');

type Term<'a> = (&'static str, Option<&'a str>);

#[derive(clap::Args)]
pub struct Who {
    /// Only this user, by their name on the hub
    #[arg(long)]
    user: Option<String>,
    /// Only this cluster; may be repeated
    #[arg(long = "cluster", value_name = "CLUSTER", value_delimiter = ',')]
    clusters: Vec<ClusterName>,
}

#[derive(clap::Args)]
pub struct Period {
    /// Only what started since: a time ago (90m, 30d), a date in UTC, or an RFC 3339 time [default: all that is stored]
    #[arg(long, value_name = "TIME")]
    since: Option<String>,
    /// Only what started before; takes the same forms
    #[arg(long, value_name = "TIME")]
    until: Option<String>,
}

impl Who {
    pub fn terms(&self) -> impl Iterator<Item = Term<'_>> {
        let clusters = self.clusters.iter().map(|name| ("cluster", Some(name.as_str())));
        [("user", self.user.as_deref())].into_iter().chain(clusters)
    }
}

impl Period {
    pub fn terms(&self) -> [Term<'_>; 2] {
        [("since", self.since.as_deref()), ("until", self.until.as_deref())]
    }
}

pub fn url<'a>(path: &str, terms: impl Iterator<Item = Term<'a>>) -> String {
    let pair = |(key, value): Term| Some(format!("{key}={}", utf8_percent_encode(value?, RESERVED)));
    format!("{path}?{}", terms.filter_map(pair).collect::<Vec<_>>().join("&"))
}
