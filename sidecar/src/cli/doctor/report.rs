//! What the doctor found, shown as it is found.

use std::process::ExitCode;

use serde::Serialize;

use crate::cli::terminal::{self, Colour, printable};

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
    passed: Vec<Passed>,
    /// Who the caller is on the managed cluster.
    pub identity: Option<super::access::Identity>,
    warnings: Vec<Fault>,
    problem: Option<Fault>,
    #[serde(skip)]
    json: bool,
}

impl Report {
    pub fn new(json: bool) -> Self {
        Self { json, ..Self::default() }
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
        match &self.problem {
            _ if self.json => terminal::narrate(&format!("{}\n", serde_json::to_string_pretty(&self)?))?,
            Some(fault) => terminal::narrate(&describe(&Colour::Red.paint("FAIL"), fault))?,
            None => terminal::narrate("The path works.\n")?,
        }
        Ok(if self.problem.is_some() { ExitCode::FAILURE } else { ExitCode::SUCCESS })
    }

    fn show(&self, text: &str) {
        if !self.json {
            // `finish` reports an output that cannot be written.
            let _ = terminal::narrate(text);
        }
    }
}

fn describe(mark: &str, fault: &Fault) -> String {
    let manifest = fault.manifest.as_ref().map(|manifest| format!("\n{manifest}\n")).unwrap_or_default();
    format!("{mark}  {}\n      Fix: {}\n{manifest}", fault.message, fault.fix)
}
