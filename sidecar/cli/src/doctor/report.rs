//! What the doctor found, shown as it is found.

use std::process::ExitCode;

use serde::Serialize;

use crate::terminal::{self, Colour, printable};

/// What is wrong. Scripts may match on these names.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub(super) enum Cause {
    Kubeconfig,
    HubUnreachable,
    GatewayUnknown,
    Dns,
    GatewayUnreachable,
    Tls,
    MissingSan,
    CertificateExpired,
    ClockSkew,
    CredentialRejected,
    ClusterUnknown,
    NeverJoined,
    Suspended,
    Offline,
    AgentRbac,
    CallerRbac,
    UnprefixedAdmin,
    AdminsUnchecked,
    ResourceUnknown,
    ServiceNotExposed,
    ServiceRefused,
    ServiceUnreachable,
    Refused,
    Unavailable,
}

#[derive(Debug, Serialize)]
pub(super) struct Fault {
    pub cause: Cause,
    pub message: String,
    pub fix: String,
    /// YAML to apply on the managed cluster.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub manifest: Option<String>,
}

impl Cause {
    pub fn fault(self, message: impl AsRef<str>, fix: impl AsRef<str>) -> Fault {
        Fault { cause: self, message: printable(message.as_ref()), fix: printable(fix.as_ref()), manifest: None }
    }
}

#[derive(Serialize)]
struct Passed {
    hop: &'static str,
    detail: String,
}

#[derive(Default, Serialize)]
pub(super) struct Report {
    /// The cluster's, in a report that is one of `clusters`.
    #[serde(skip_serializing_if = "Option::is_none")]
    name: Option<String>,
    passed: Vec<Passed>,
    /// Who the caller is on the managed cluster.
    pub identity: Option<super::identity::Identity>,
    warnings: Vec<Fault>,
    pub problem: Option<Fault>,
    /// With `--all`.
    #[serde(skip_serializing_if = "Option::is_none")]
    clusters: Option<Vec<Report>>,
    #[serde(skip)]
    json: bool,
}

impl Report {
    pub fn new(json: bool) -> Self {
        Self { json, ..Self::default() }
    }

    /// Silent until it is added to the fleet's, so that the lines of two clusters do not mix.
    pub fn of_cluster(name: &str) -> Self {
        Self { name: Some(name.into()), ..Self::default() }
    }

    pub fn begin_clusters(&mut self) {
        self.clusters = Some(Vec::new());
    }

    pub fn add_cluster(&mut self, cluster: Self) {
        let name = cluster.name.as_deref().unwrap_or_default();
        let about = |mark: String, fault| describe(&format!("{mark}  {name}:"), fault);
        self.show(&match &cluster.problem {
            Some(fault) => about(Colour::Red.paint("FAIL"), fault),
            None => {
                let user = cluster.identity.as_ref().map_or("", |identity| &identity.username);
                format!("{}  {name}:  there you are {user:?}\n", Colour::Green.paint("ok  "))
            }
        });
        cluster.warnings.iter().for_each(|fault| self.show(&about(Colour::Yellow.paint("warn"), fault)));
        self.clusters.get_or_insert_default().push(cluster);
    }

    pub fn pass(&mut self, hop: &'static str, detail: impl AsRef<str>) {
        let detail = printable(detail.as_ref());
        self.show(&format!("{}  {hop:8}  {detail}\n", Colour::Green.paint("ok  ")));
        self.passed.push(Passed { hop, detail });
    }

    /// For what stops no request now, or may be meant so.
    pub fn warn(&mut self, fault: Fault) {
        self.show(&describe(&Colour::Yellow.paint("warn"), &fault));
        self.warnings.push(fault);
    }

    pub fn finish(mut self, outcome: Result<(), Fault>) -> anyhow::Result<ExitCode> {
        self.problem = outcome.err();
        let failed = self.clusters.iter().flatten().filter(|cluster| cluster.problem.is_some()).count();
        match &self.problem {
            _ if self.json => terminal::narrate(&format!("{}\n", serde_json::to_string_pretty(&self)?))?,
            Some(fault) => terminal::narrate(&describe(&Colour::Red.paint("FAIL"), fault))?,
            None if let Some(all) = &self.clusters => {
                terminal::narrate(&format!("The path works to {} of {} clusters.\n", all.len() - failed, all.len()))?
            }
            None => terminal::narrate("The path works.\n")?,
        }
        Ok(if self.problem.is_some() || failed > 0 { ExitCode::FAILURE } else { ExitCode::SUCCESS })
    }

    fn show(&self, text: &str) {
        if !self.json && self.name.is_none() {
            // `finish` reports an output that cannot be written.
            let _ = terminal::narrate(text);
        }
    }
}

fn describe(mark: &str, fault: &Fault) -> String {
    let manifest = fault.manifest.as_ref().map(|manifest| format!("\n{manifest}\n")).unwrap_or_default();
    format!("{mark}  {}\n      Fix: {}\n{manifest}", fault.message, fault.fix)
}
