//! The part of the gateway's URL space that a request was authorised for.

/// What a request was authorised for.
#[derive(Debug, Default)]
pub(crate) struct Scope {
    /// The path under which the destination lives, with no slash at its end.
    pub prefix: String,
    pub authority: String,
    pub request_path: String,
    /// The name of the Service within its cluster. `None` for an API server.
    pub service_host: Option<String>,
    pub is_authenticated: bool,
    pub trusted_ui: bool,
}
