//! The fleet CA's stored state: the signer, the trusted CAs and the rotation stage.

use std::time::SystemTime;

use serde::{Deserialize, Serialize};
use spokegate_api::format::{self, FormatError};
use spokegate_pki::issue::{CertificateAuthority, IssuedCertificate};

/// The Secret that holds the state, and the ConfigMap that publishes what agents need of it.
pub const NAME: &str = "spokegate-fleet-ca";
/// The Secret's one key. The whole state changes in one write, so each transition is atomic.
pub const STATE_KEY: &str = "state.json";
/// A [`RotationRequest`] on the Secret. The write that applies it removes it.
pub const ROTATE_ANNOTATION: &str = "spokegate.io/rotate";

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct FleetCa {
    /// The id of the first CA of this fleet. Enrolments store it, to detect a restore that omitted the CA.
    pub origin: String,
    pub signer: CertificateAuthority,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub rotation: Option<Rotation>,
    /// Former signers, the latest first. Their leaves may still be renewed.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub retired: Vec<RetiredCa>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Rotation {
    /// The CA that agents are told to trust, until it becomes the signer.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub incoming: Option<CertificateAuthority>,
    /// CAs that no longer sign, and are trusted until the rotation ends.
    pub outgoing: Vec<IssuedCertificate>,
    pub forced: bool,
    /// When this stage stops waiting for agents.
    #[serde(with = "humantime_serde")]
    pub deadline: SystemTime,
    /// When this stage ends, once no agent is pending.
    #[serde(rename = "settled", default, with = "humantime_serde", skip_serializing_if = "Option::is_none")]
    pub ends_at: Option<SystemTime>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct RetiredCa {
    pub certificate: IssuedCertificate,
    /// Its successor, as signed by it.
    #[serde(rename = "link")]
    pub cross_certificate: IssuedCertificate,
}

/// A CA's id is that of its key, so it is unchanged when the certificate is renewed or cross-signed.
pub fn id(certificate: &IssuedCertificate) -> String {
    certificate.public_key.id()
}

impl FleetCa {
    pub fn new(signer: CertificateAuthority) -> Self {
        Self { origin: id(signer.certificate()), signer, rotation: None, retired: Vec::new() }
    }

    pub fn read(bytes: &[u8]) -> Result<Self, FormatError> {
        format::read(bytes)
    }

    pub fn signer_id(&self) -> String {
        id(self.signer.certificate())
    }

    pub fn incoming(&self) -> Option<&IssuedCertificate> {
        Some(self.rotation.as_ref()?.incoming.as_ref()?.certificate())
    }

    /// The CAs whose leaves carry user traffic, in an order that no stage changes.
    pub fn trust(&self) -> Vec<IssuedCertificate> {
        let outgoing = self.rotation.iter().flat_map(|rotation| &rotation.outgoing);
        outgoing.chain([self.signer.certificate()]).chain(self.incoming()).cloned().collect()
    }

    /// The CAs whose leaves may at least be renewed.
    pub fn known_cas(&self) -> Vec<IssuedCertificate> {
        let mut known = self.trust();
        for retired in &self.retired {
            if !known.contains(&retired.certificate) {
                known.push(retired.certificate.clone());
            }
        }
        known
    }

    pub fn is_known_ca(&self, issuer: &str) -> bool {
        self.known_cas().iter().any(|certificate| id(certificate) == issuer)
    }

    /// The id of the known CA that signed `leaf`.
    pub fn issuer_of(&self, leaf: &IssuedCertificate) -> Option<String> {
        self.known_cas().iter().find(|ca| leaf.is_signed_by(ca)).map(id)
    }

    /// The intermediates that chain the signer's leaves to each retired CA.
    pub fn cross_certificates(&self) -> impl Iterator<Item = &IssuedCertificate> {
        self.retired.iter().map(|retired| &retired.cross_certificate)
    }
}
