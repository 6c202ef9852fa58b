//! The parsed fields of a certificate, and when to renew it.

use std::{
    fmt,
    net::IpAddr,
    time::{Duration, SystemTime},
};

use rustls::pki_types::{CertificateDer, pem::SectionKind};
use sha2::{Digest, Sha256};
use spokegate_types::names::Role;
use x509_parser::{asn1_rs::Oid, extensions::GeneralName, parse_x509_certificate, time::ASN1Time};

use super::{error::IssueError, public_key::PublicKey};
use crate::bundle::{sections, to_pem};

/// A certificate is valid from this long before it is issued, for peers whose clocks are behind.
pub(super) const BACKDATE: Duration = Duration::from_secs(60 * 60);
/// The OID of that attribute of a subject.
pub(super) const DESCRIPTION: [u64; 4] = [2, 5, 4, 13];

/// One parsed certificate. Parsing does not verify it.
#[derive(Clone, PartialEq, Eq)]
pub struct IssuedCertificate {
    der: CertificateDer<'static>,
    pub not_before: SystemTime,
    pub not_after: SystemTime,
    pub public_key: PublicKey,
    /// Whether it may sign certificates.
    pub is_ca: bool,
    /// Its one URI SAN, if that is a role of the fleet.
    pub role: Option<Role>,
    /// Its DNS names and IP addresses, in order.
    pub names: Vec<String>,
}

impl IssuedCertificate {
    pub fn from_der(der: &[u8]) -> Result<Self, IssueError> {
        let (_, parsed) = parse_x509_certificate(der).map_err(|_| IssueError::Certificate)?;
        let sans = parsed.subject_alternative_name().map_err(|_| IssueError::Certificate)?;
        let (mut uris, mut names) = (Vec::new(), Vec::new());
        for name in sans.iter().flat_map(|extension| &extension.value.general_names) {
            match name {
                GeneralName::URI(uri) => uris.push(*uri),
                GeneralName::DNSName(name) => names.push((*name).to_owned()),
                GeneralName::IPAddress(bytes) => names.extend(ip_address(bytes).map(|ip| ip.to_string())),
                _ => {}
            }
        }
        let may_sign = parsed.key_usage().is_ok_and(|usage| usage.is_none_or(|usage| usage.value.key_cert_sign()));
        let time = |time: ASN1Time| SystemTime::from(time.to_datetime());
        Ok(Self {
            der: der.to_vec().into(),
            not_before: time(parsed.validity().not_before),
            not_after: time(parsed.validity().not_after),
            public_key: PublicKey(parsed.public_key().raw.to_vec()),
            is_ca: parsed.is_ca() && may_sign,
            role: if let [uri] = uris[..] { Role::from_uri(uri) } else { None },
            names,
        })
    }

    /// Every certificate of a PEM text, in order. There is at least one.
    pub fn chain_from_pem(text: impl AsRef<[u8]>) -> Result<Vec<Self>, IssueError> {
        let blocks = sections(text.as_ref()).ok_or(IssueError::Certificate)?;
        let certificates = blocks.iter().filter(|(kind, _)| *kind == SectionKind::Certificate);
        let chain: Vec<Self> = certificates.map(|(_, der)| Self::from_der(der)).collect::<Result<_, _>>()?;
        if chain.is_empty() { Err(IssueError::Certificate) } else { Ok(chain) }
    }

    /// The first certificate of a PEM text.
    pub fn from_pem(text: impl AsRef<[u8]>) -> Result<Self, IssueError> {
        Ok(Self::chain_from_pem(text)?.swap_remove(0))
    }

    pub fn der(&self) -> &CertificateDer<'static> {
        &self.der
    }

    pub fn pem(&self) -> String {
        to_pem("CERTIFICATE", &self.der)
    }

    pub fn description(&self) -> Option<String> {
        let ((_, parsed), oid) = (parse_x509_certificate(&self.der).ok()?, Oid::from(&DESCRIPTION).ok()?);
        parsed.subject().iter_by_oid(&oid).next()?.as_str().ok().map(Into::into)
    }

    /// Whether the key of `issuer` signed it. Dates and constraints are not checked.
    pub fn is_signed_by(&self, issuer: &Self) -> bool {
        let (Ok((_, own)), Ok((_, issuer))) = (parse_x509_certificate(&self.der), parse_x509_certificate(&issuer.der))
        else {
            return false;
        };
        own.issuer().as_raw() == issuer.subject().as_raw() && own.verify_signature(Some(issuer.public_key())).is_ok()
    }

    /// The time of issue, for a certificate that this crate backdated.
    pub fn issued_at(&self) -> SystemTime {
        (self.not_before + BACKDATE).min(self.not_after)
    }

    /// Between a half and two thirds of its lifetime. The jitter is derived from the certificate,
    /// so every replica computes the same time, and a fleet that joined at once does not renew at once.
    pub fn renew_at(&self) -> SystemTime {
        let digest = Sha256::digest(&self.der);
        let jitter = f64::from(u16::from_be_bytes([digest[0], digest[1]])) / f64::from(u16::MAX);
        let lifetime = self.not_after.duration_since(self.issued_at()).unwrap_or_default();
        self.issued_at() + lifetime.mul_f64(0.5 + jitter / 6.0)
    }
}

fn ip_address(bytes: &[u8]) -> Option<IpAddr> {
    <[u8; 4]>::try_from(bytes).map(IpAddr::from).or_else(|_| <[u8; 16]>::try_from(bytes).map(IpAddr::from)).ok()
}

impl fmt::Debug for IssuedCertificate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "IssuedCertificate({:?}, {:?}, {:?})", self.public_key, self.role, self.names)
    }
}
