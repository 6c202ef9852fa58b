//! A certificate and key, validated so that Envoy accepts them. A rejected pair would block later updates.

use std::{sync::Arc, time::SystemTime};

use spokegate_api::key_value::{DataMap, data_of};
use spokegate_pki::{
    bundle::{self, read_chain},
    credentials::TlsKeyPair,
    issue::{IssuedCertificate, PrivateKey},
};
use x509_parser::public_key::PublicKey;

#[derive(Clone, Debug, PartialEq)]
pub struct ValidatedKeyPair {
    pub pem: Arc<TlsKeyPair>,
    pub leaf: IssuedCertificate,
}

impl ValidatedKeyPair {
    /// Reads the keys of a TLS Secret.
    pub fn from_data(data: &DataMap, now: SystemTime) -> Result<Self, String> {
        let value = |key: &str| data.get(key).ok_or_else(|| format!("it has no key {key}"));
        let chain = read_chain(value("tls.crt")?).map_err(|error| format!("tls.crt: {error}"))?;
        if let Some(index) = chain.iter().position(|certificate| !certificate.is_well_formed()) {
            return Err(format!("certificate {} in tls.crt is damaged; paste it again", index + 1));
        }
        let key = PrivateKey::from_pem(value("tls.key")?).map_err(|e| format!("tls.key: {e}"))?;
        let leaf = IssuedCertificate::from_der(chain[0].der()).map_err(|error| format!("tls.crt: {error}"))?;
        if leaf.public_key != key.public() {
            return Err("tls.key is not the key of the first certificate in tls.crt".into());
        }
        if !matches!(chain[0].x509().public_key().parsed(), Ok(PublicKey::RSA(_) | PublicKey::EC(_))) {
            return Err("Envoy serves RSA and ECDSA keys only; issue it again with one of those".into());
        }
        if leaf.not_after < now {
            return Err(format!("its certificate expired on {}; renew it", chain[0].not_after().date()));
        }
        let chain_pem = chain.iter().map(bundle::Certificate::to_pem).collect();
        Ok(Self { pem: Arc::new(TlsKeyPair { chain_pem, key_pem: key.pem() }), leaf })
    }
}

pub fn tls_data(pem: &TlsKeyPair) -> DataMap {
    data_of([("tls.crt", pem.chain_pem.clone()), ("tls.key", pem.key_pem.clone())])
}
