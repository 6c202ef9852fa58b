//! Reads a certificate chain.

use super::{
    certificate::Certificate,
    error::BundleError,
    pem::{PemBlock, blocks},
};

/// Every certificate of a text in its order, CA or not and in date or not: for a chain. There is at
/// least one. Blocks of other kinds are passed over.
pub fn read_chain(input: impl AsRef<[u8]>) -> Result<Vec<Certificate>, BundleError> {
    let (wanted, foreign): (Vec<_>, Vec<_>) = blocks(input.as_ref())?.into_iter().partition(PemBlock::is_certificate);
    if wanted.is_empty() {
        return Err(BundleError::NothingUsable(foreign.iter().map(PemBlock::unexpected).collect()));
    }
    Ok(wanted.iter().map(PemBlock::certificate).collect::<Result<_, _>>()?)
}
