//! The error that denies a request, rendered as the Kubernetes `Status` that kubectl prints.

use spokegate_types::status_reason::FailureStatus;

/// The message gives the cause and the fix. The code is never 404 or 410, which clients read as "the object is gone".
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Denial {
    pub code: u16,
    pub message: String,
    /// Where to ask instead.
    pub location: Option<String>,
}

impl Denial {
    pub fn new(code: u16, message: impl Into<String>) -> Self {
        Self { code, message: message.into(), location: None }
    }

    pub fn moved(location: String, message: &str) -> Self {
        Self { location: Some(location), ..Self::new(301, message) }
    }

    pub fn body(&self) -> String {
        serde_json::to_string(&FailureStatus::new(self.code, &self.message)).unwrap_or_default()
    }

    /// kubectl hides the body of an error during discovery, but it prints a warning.
    pub fn warning(&self) -> String {
        let text: String = self.message.chars().filter(|c| (' '..='~').contains(c)).take(512).collect();
        format!("299 - \"spokegate: {}\"", text.replace('\\', "\\\\").replace('"', "\\\""))
    }
}

/// Untrusted text, quoted and truncated for a message.
pub(crate) fn quote(text: &str) -> String {
    match text.char_indices().nth(256) {
        Some((end, _)) => format!("{:?}...", &text[..end]),
        None => format!("{text:?}"),
    }
}
