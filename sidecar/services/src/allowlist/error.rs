//! Why an entry of the allowlist is invalid.

const FIELDS: &str = "namespace, service, port, protocol, access, forwardToken, trustedUI, methods, pathPrefixes, \
                      ca, serverName, serviceAccount";

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, thiserror::Error)]
pub(super) enum InvalidEntry {
    #[error("so is the rest of this key, as the allowlist is limited to {0} entries; remove some")]
    TooMany(usize),
    #[error("so is the rest of this key, as the allowlist is limited to {0} KiB; remove entries, or their ca")]
    TooLarge(usize),
    #[error("a key must hold a YAML list, each entry beginning with \"- \": {0}")]
    NotAList(String),
    #[error("it is not valid YAML: {0}")]
    Syntax(String),
    #[error("an entry is a map with namespace and service")]
    NotAMap,
    #[error("{0:?} {1}")]
    Field(String, FieldError),
    #[error("namespace and service are both required")]
    MissingName,
    #[error("default/kubernetes is the API server, which is served at /<cluster>/ and needs no entry")]
    ApiServer,
    #[error("serviceAccount with access: open would lend its token to anyone; use rbac or authenticated")]
    TokenWithOpenAccess,
    #[error("serviceAccount and forwardToken both set Authorization; remove one")]
    ConflictingTokens,
    #[error("ca and serverName need TLS; remove them, or protocol: http")]
    TlsOptionsWithHttp,
}

/// Each message follows the field's name.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, thiserror::Error)]
pub(super) enum FieldError {
    #[error("is given twice")]
    Duplicate,
    #[error("is not a field; the fields are {FIELDS}")]
    Unknown,
    #[error("has no value")]
    Null,
    #[error("takes one value, not a list or a map")]
    NotScalar,
    #[error("does not read as text; put it in quotes")]
    NotString,
    #[error("is empty; list what is allowed, or remove it to allow all")]
    Empty,
    #[error("must be one name in lower-case letters, digits and hyphens, not {0:?}")]
    Name(String),
    #[error("must be a number from 1 to 65535 or the name of a port, not {0:?}")]
    Port(String),
    #[error("must be one of {choices}, not {value:?}")]
    Choice { choices: String, value: String },
    #[error("must be a list of HTTP methods such as [GET, POST]; {0:?} is none")]
    Method(String),
    #[error("must be paths such as /api/v1, with no wildcard, query or escape; {0:?} is none")]
    PathPrefix(String),
    #[error("must hold CA certificates as PEM: {0}")]
    Ca(String),
}
