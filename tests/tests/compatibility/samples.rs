//! The keys and certificates in the samples of stored formats.

use std::cmp::Reverse;

use anyhow::Result;
use base64::{Engine, prelude::BASE64_STANDARD};
use rcgen::KeyPair;
use rustls::pki_types::{CertificateDer, pem::PemObject};
use serde_json::json;
use sha2::{Digest, Sha256};
use spokegate_tests::*;

pub struct Samples {
    /// The Service `demo/echo`.
    pub service: Recorder,
    /// The previous, the signing and the next CA.
    pub serving_cas: [Authority; 3],
    pub client_ca: Authority,
    pub revoked: [Credential; 2],
    placeholders: Vec<(&'static str, String)>,
}

/// How version 1 of the merged Secret names a revoked key.
fn mark(credential: &Credential) -> Result<String> {
    let key_id = hex::encode(Sha256::digest(KeyPair::from_pem(&credential.key_pem)?.public_key_raw()));
    Ok(hex::encode(&Sha256::digest(format!("key{key_id}"))[..16]))
}

pub fn certificates(pem: &str) -> Result<Vec<CertificateDer<'static>>> {
    Ok(CertificateDer::pem_slice_iter(pem.as_bytes()).collect::<Result<_, _>>()?)
}

impl Samples {
    pub fn new(fleet: &Fleet) -> Result<Self> {
        let [previous, signer, next] =
            [Authority::new("previous")?, Authority::new("signer")?, Authority::new("next")?];
        let client_ca = Authority::new("staff")?;
        let [carol, dave] = [client_ca.client("carol", &[])?, client_ca.client("dave", &[])?];
        let mut placeholders = vec![
            ("$PREVIOUS_CA", previous.pem.clone()),
            ("$SERVING_CA", signer.pem.clone()),
            ("$SERVING_CA_KEY", signer.issuer.key().serialize_pem()),
            ("$SERVING_CA_BASE64", BASE64_STANDARD.encode(&signer.pem)),
            ("$NEXT_CA", next.pem.clone()),
            ("$NEXT_CA_KEY", next.issuer.key().serialize_pem()),
            ("$CLIENT_CA", client_ca.pem.clone()),
            ("$CLIENT_CA_FINGERPRINT", hex::encode(Sha256::digest(&certificates(&client_ca.pem)?[0]))),
            ("$CAROL", carol.chain_pem.clone()),
            ("$CAROL_KEY", carol.key_pem.clone()),
            ("$CAROL_MARK", mark(&carol)?),
            ("$DAVE_MARK", mark(&dave)?),
            ("$PUBLIC_KEY", KeyPair::generate()?.public_key_pem()),
            ("$ADDRESS", fleet.free_address()?.to_string()),
            ("$SERVER", format!("{}/loopback", fleet.url())),
            ("$CLUSTER_ENTRY", format!("loopback@{}", fleet.users_address)),
            ("$USER_ENTRY", format!("hub@{}", fleet.users_address)),
            ("$TOKEN", fleet.hub_api.token("admin").into()),
        ];
        // One name may be a prefix of another.
        placeholders.sort_by_key(|(name, _)| Reverse(name.len()));
        let (service, serving_cas) = (Recorder::http()?, [previous, signer, next]);
        Ok(Self { service, serving_cas, client_ca, revoked: [carol, dave], placeholders })
    }

    pub fn fill(&self, sample: &str) -> String {
        self.placeholders
            .iter()
            .fold(sample.into(), |text, (name, value)| text.replace(name, &json!(value).to_string()))
    }
}
