//! Reads a certificate chain.

use super::{
    certificate::Certificate,
    error::BundleError,
    pem::{PemBlock, blocks},
};

/// Every certificate in input order, including leaves and expired ones. Never empty. Other blocks are skipped.
pub fn read_chain(input: impl AsRef<[u8]>) -> Result<Vec<Certificate>, BundleError> {
    let (certificates, others): (Vec<_>, Vec<_>) =
        blocks(input.as_ref())?.into_iter().partition(PemBlock::is_certificate);
    if certificates.is_empty() {
        return Err(BundleError::NothingUsable(others.iter().map(PemBlock::unexpected).collect()));
    }
    Ok(certificates.iter().map(PemBlock::certificate).collect::<Result<_, _>>()?)
}
