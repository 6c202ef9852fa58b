//! Issuing certificates: keys, authorities and leaves. The caller supplies the time.

mod authority;
mod certificate;
mod key;
mod stored;

pub use authority::{Authority, Leaf, Usage};
pub use certificate::Certificate;
pub use key::{Key, PublicKey};
use rustls::pki_types::pem::{PemObject, SectionKind};

use crate::pem::to_pem;

#[derive(Debug, thiserror::Error)]
pub enum IssueError {
    #[error("it holds no readable PEM certificate")]
    Certificate,
    #[error("it holds no unencrypted PEM private key of a known kind (ECDSA, Ed25519, or RSA of 2048 bits or more)")]
    Key,
    #[error("it is not one PEM public key (ECDSA P-256 or P-384, or RSA), as `openssl pkey -pubout` prints it")]
    PublicKey,
    #[error("it is a private key, which must stay where it was made; `openssl pkey -pubout` prints its public half")]
    PrivateKey,
    #[error("the signing request is malformed, or not signed by its own key")]
    Request,
    #[error("the private key does not belong to the first certificate")]
    Mismatch,
    #[error("the first certificate is not a CA that may sign certificates")]
    NotCa,
    #[error(
        "the CA's subject repeats an attribute or joins two, as in DC=a,DC=b; use an intermediate with a plain subject"
    )]
    Subject,
    #[error("the CA has expired")]
    Expired,
    #[error("\"{0}\" is neither a DNS name nor an IP address")]
    Name(String),
    #[error("cannot make the certificate: {0}")]
    Signing(#[from] rcgen::Error),
}

/// The PEM blocks of a text, which may have been pasted: with a BOM, indentation or CRLF.
fn blocks(text: &str) -> Option<Vec<(SectionKind, Vec<u8>)>> {
    let lines = text.split(['\r', '\n']).map(|line| line.trim_matches(|c: char| c.is_whitespace() || c == '\u{feff}'));
    let clean: String = lines.flat_map(|line| [line, "\n"]).collect();
    <(SectionKind, Vec<u8>)>::pem_slice_iter(clean.as_bytes()).collect::<Result<_, _>>().ok()
}

#[cfg(test)]
mod tests;
