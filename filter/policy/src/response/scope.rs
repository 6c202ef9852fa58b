//! The part of the gateway's URL space that a request was authorized for.

#[derive(Debug, Default)]
pub(crate) struct Scope {
    /// The path prefix of the upstream, without a trailing slash.
    pub prefix: String,
    pub authority: String,
    pub request_path: String,
    /// The Service's in-cluster DNS name. `None` for an API server.
    pub service_host: Option<String>,
    pub is_authenticated: bool,
    pub trusted_ui: bool,
}
