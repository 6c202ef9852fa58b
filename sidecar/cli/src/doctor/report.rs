//! The results of `doctor`, printed incrementally.

use std::process::ExitCode;

use serde::{Deserialize, Serialize};

use super::finding::{Finding, Reader};
use crate::terminal::{self, Colour, sanitize};

/// The caller, as the managed cluster sees them.
#[derive(Clone, Default, Deserialize, Serialize)]
#[serde(default)]
pub(super) struct UserInfo {
    pub username: String,
    pub groups: Vec<String>,
}

#[derive(Serialize)]
struct Passed {
    hop: &'static str,
    detail: String,
}

#[derive(Default, Serialize)]
pub(super) struct Report {
    /// The cluster name, in an element of `clusters`.
    #[serde(skip_serializing_if = "Option::is_none")]
    name: Option<String>,
    passed: Vec<Passed>,
    pub identity: Option<UserInfo>,
    warnings: Vec<Finding>,
    problem: Option<Finding>,
    /// With `--all`.
    #[serde(skip_serializing_if = "Option::is_none")]
    clusters: Option<Vec<Report>>,
    #[serde(skip)]
    json: bool,
    #[serde(skip)]
    pub reader: Reader,
}

impl Report {
    pub fn new(json: bool) -> Self {
        Self { json, ..Self::default() }
    }

    /// Prints nothing until passed to `add_cluster`, so that the output of two clusters does not interleave.
    pub fn for_cluster(name: &str, reader: Reader) -> Self {
        Self { name: Some(name.into()), reader, ..Self::default() }
    }

    pub fn begin_clusters(&mut self) {
        self.clusters = Some(Vec::new());
    }

    pub fn add_cluster(&mut self, cluster: Self) {
        let name = cluster.name.as_deref().unwrap_or_default();
        let describe_cluster = |label: String, finding| describe(&format!("{label}  {name}:"), finding);
        self.show(&match &cluster.problem {
            Some(finding) => describe_cluster(Colour::Red.paint("FAIL"), finding),
            None => {
                let user = cluster.identity.as_ref().map_or("", |identity| &identity.username);
                format!("{}  {name}:  there you are {user:?}\n", Colour::Green.paint("ok  "))
            }
        });
        cluster.warnings.iter().for_each(|finding| self.show(&describe_cluster(Colour::Yellow.paint("warn"), finding)));
        self.clusters.get_or_insert_default().push(cluster);
    }

    pub fn pass(&mut self, hop: &'static str, detail: impl AsRef<str>) {
        let detail = sanitize(detail.as_ref());
        self.show(&format!("{}  {hop:8}  {detail}\n", Colour::Green.paint("ok  ")));
        self.passed.push(Passed { hop, detail });
    }

    /// For a finding that blocks no request now, or may be intentional.
    pub fn warn(&mut self, finding: Finding) {
        let finding = finding.addressed_to(self.reader);
        self.show(&describe(&Colour::Yellow.paint("warn"), &finding));
        self.warnings.push(finding);
    }

    pub fn fail(&mut self, finding: Finding) {
        self.problem = Some(finding.addressed_to(self.reader));
    }

    pub fn finish(mut self, outcome: Result<(), Finding>) -> anyhow::Result<ExitCode> {
        outcome.unwrap_or_else(|finding| self.fail(finding));
        let failed = self.clusters.iter().flatten().filter(|cluster| cluster.problem.is_some()).count();
        terminal::print_ignoring_epipe(&match (&self.problem, &self.clusters) {
            _ if self.json => format!("{}\n", serde_json::to_string_pretty(&self)?),
            (Some(finding), _) => describe(&Colour::Red.paint("FAIL"), finding),
            (None, Some(all)) => format!("The path works to {} of {} clusters.\n", all.len() - failed, all.len()),
            (None, None) => "The path works.\n".into(),
        })?;
        Ok(if self.problem.is_some() || failed > 0 { ExitCode::FAILURE } else { ExitCode::SUCCESS })
    }

    fn show(&self, text: &str) {
        if !self.json && self.name.is_none() {
            // `finish` reports an output that cannot be written.
            let _ = terminal::print_ignoring_epipe(text);
        }
    }
}

fn describe(label: &str, finding: &Finding) -> String {
    let manifest = finding.manifest.as_ref().map(|manifest| format!("\n{manifest}\n")).unwrap_or_default();
    format!("{label}  {}\n      Fix: {}\n{manifest}", finding.message, finding.fix)
}
