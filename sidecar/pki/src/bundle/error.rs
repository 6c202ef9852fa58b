//! PEM errors, with messages that tell the user how to fix the input.

use time::OffsetDateTime;

/// Why an input cannot be used at all.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum BundleError {
    #[error("it is empty; put PEM certificates in it")]
    Empty,
    #[error("it is larger than 1 MiB; split it")]
    TooLarge,
    #[error("it is DER, not PEM; convert it with `openssl x509 -inform der`")]
    Der,
    #[error("it is PEM that was base64-encoded twice; decode it once, or put the PEM under `stringData`")]
    EncodedTwice,
    #[error("it is base64 of DER, with no markers; put the BEGIN and END CERTIFICATE lines around it")]
    BareBase64,
    #[error("it has no PEM block; a certificate opens with the line -----BEGIN CERTIFICATE-----")]
    NotPem,
    #[error(transparent)]
    Block(#[from] BlockError),
    #[error("it has no usable certificate: {}", BlockError::list(.0))]
    NothingUsable(Vec<BlockError>),
}

impl BundleError {
    /// Whether the input may hold a CA that cannot be read. Otherwise it is known to hold none.
    pub fn may_contain_ca(&self) -> bool {
        match self {
            Self::Empty | Self::NotPem | Self::NothingUsable(_) => false,
            Self::TooLarge | Self::Der | Self::EncodedTwice | Self::BareBase64 | Self::Block(_) => true,
        }
    }
}

/// An error in one PEM block, with its position.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("block {block} (line {line}) {kind}")]
pub struct BlockError {
    pub block: usize,
    pub line: usize,
    pub kind: BlockErrorKind,
}

impl BlockError {
    /// The first few in one sentence, short enough for an Event.
    pub fn list(errors: &[Self]) -> String {
        const MAX_LISTED: usize = 3;
        let mut parts: Vec<String> = errors.iter().take(MAX_LISTED).map(Self::to_string).collect();
        if errors.len() > MAX_LISTED {
            parts.push(format!("and {} more", errors.len() - MAX_LISTED));
        }
        parts.join("; ")
    }
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum BlockErrorKind {
    #[error("is cut off: paste it again, from its BEGIN line to its END line")]
    Truncated,
    #[error("is not valid base64: paste it again")]
    NotBase64,
    #[error("is cut off or damaged, and cannot be parsed: paste it again")]
    Malformed,
    #[error("is a private key: take it out, and replace it if others could read it")]
    PrivateKey,
    #[error("is a \"{0}\", not a CERTIFICATE: take it out")]
    UnexpectedLabel(String),
    #[error("is a leaf ({subject:?}), not a CA: give the certificate that signed it")]
    Leaf { subject: String },
    #[error("is a CA ({subject:?}) that expired on {}: replace it", at.date())]
    Expired { subject: String, at: OffsetDateTime },
}
