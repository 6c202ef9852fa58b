//! Why a client certificate is refused. The caller sees the text in a 401, and `spokegate doctor` reads it.

#[derive(Clone, Copy, Debug, PartialEq, thiserror::Error)]
pub enum ClientCertError {
    #[error("the client certificate leads to no CA of the merged client CA")]
    Untrusted,
    #[error("the client certificate, or a CA above it, has expired or is not yet valid")]
    OutsideValidity,
    #[error("the client certificate, or a CA above it, is revoked")]
    Revoked,
    #[error("no client certificate is accepted while the hub cannot read its record of revocations")]
    RevocationsUnreadable,
    #[error("a certificate of the fleet or of the gateway cannot sign in as a user")]
    Reserved,
    #[error("the client certificate, or a CA above it, is not meant for client authentication")]
    WrongUsage,
    #[error("the client certificate's subject has no readable common name, or an unreadable group or uid")]
    InvalidSubject,
    #[error("the client certificate's chain is too long, or has too many possible paths")]
    ChainTooLong,
    #[error("an issuer in the client certificate's chain is not a CA that may sign certificates")]
    IssuerIsNoCa,
    #[error("the client certificate's chain is longer than the path length constraint of a CA allows")]
    PathLength,
    #[error("a name in the client certificate's chain is outside the name constraints of a CA")]
    NameConstraints,
    #[error("a CA requires an explicit policy, and the chain has policy mappings or no policy in common")]
    ExplicitPolicy,
    #[error("the client certificate, or a CA above it, has an unsupported critical extension")]
    CriticalExtension,
    #[error("the client certificate's chain is signed with SHA-1 or another unsupported algorithm")]
    SignatureAlgorithm,
    #[error("a CA above the client certificate has a weak key: RSA needs 2,048 bits, and ECDSA needs P-256 or more")]
    WeakCaKey,
    #[error("the client certificate, or a CA above it, is malformed or has a negative serial number")]
    Malformed,
}

impl From<webpki::Error> for ClientCertError {
    fn from(error: webpki::Error) -> Self {
        use webpki::Error::*;
        match error {
            // The last two come from another CA with the issuer's name.
            UnknownIssuer | InvalidSignatureForPublicKey | UnsupportedSignatureAlgorithmForPublicKeyContext(_) => {
                Self::Untrusted
            }
            CertExpired { .. } | CertNotValidYet { .. } | InvalidCertValidity => Self::OutsideValidity,
            EndEntityUsedAsCa => Self::IssuerIsNoCa,
            PathLenConstraintViolated => Self::PathLength,
            NameConstraintViolation | MalformedDnsIdentifier | MalformedNameConstraint => Self::NameConstraints,
            UnsupportedCriticalExtension => Self::CriticalExtension,
            UnsupportedSignatureAlgorithmContext(_) => Self::SignatureAlgorithm,
            MaximumPathDepthExceeded | MaximumPathBuildCallsExceeded | MaximumSignatureChecksExceeded => {
                Self::ChainTooLong
            }
            _ => Self::Malformed,
        }
    }
}

impl From<x509_cert::der::Error> for ClientCertError {
    fn from(_: x509_cert::der::Error) -> Self {
        Self::Malformed
    }
}

impl From<x509_parser::error::X509Error> for ClientCertError {
    fn from(_: x509_parser::error::X509Error) -> Self {
        Self::Malformed
    }
}
