//! Issuing certificates: keys, authorities and leaves. The caller supplies the time.

mod authority;
mod certificate;
mod error;
mod key;
mod leaf;
mod public_key;
mod stored;

pub use authority::CertificateAuthority;
pub use certificate::IssuedCertificate;
pub use error::IssueError;
pub use key::PrivateKey;
pub use leaf::{LeafSpec, Usage};
pub use public_key::PublicKey;

#[cfg(test)]
mod tests;
