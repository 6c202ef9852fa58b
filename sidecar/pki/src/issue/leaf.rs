//! The specification of a leaf certificate.

use std::time::Duration;

use rcgen::{CertificateParams, DistinguishedName, DnType, ExtendedKeyUsagePurpose, IsCa, KeyUsagePurpose, SanType};
use rustls::pki_types::DnsName;
use spokegate_types::names::Role;

use super::error::IssueError;

/// A leaf's extended key usage.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Usage {
    Server,
    Client,
    Both,
}

/// Every field of a leaf except its key.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct LeafSpec {
    pub common_name: String,
    pub role: Option<Role>,
    /// DNS names (which may start `*.`) and IP addresses.
    pub names: Vec<String>,
    pub usage: Usage,
    /// Capped at the CA's expiry.
    pub lifetime: Duration,
}

impl LeafSpec {
    pub fn server(names: Vec<String>, lifetime: Duration) -> Self {
        Self { common_name: "spokegate".into(), role: None, names, usage: Usage::Server, lifetime }
    }

    /// A leaf of the fleet. Only an agent's has the DNS SAN that hub Envoy requires for user traffic.
    pub fn fleet(role: Role, lifetime: Duration) -> Self {
        let (common_name, names, usage) = match &role {
            Role::HubData => ("spokegate hub data", vec![], Usage::Client),
            Role::HubControl => ("spokegate hub control", vec![], Usage::Both),
            Role::HubPeer => ("spokegate hub peer", vec![], Usage::Both),
            Role::Agent(cluster, id) => ("spokegate agent", vec![cluster.data_server_name(id)], Usage::Both),
            Role::Join(..) => ("spokegate join", vec![], Usage::Both),
        };
        Self { common_name: common_name.into(), role: Some(role), names, usage, lifetime }
    }

    pub(super) fn params(&self) -> Result<CertificateParams, IssueError> {
        let mut params = params_with_common_name(&self.common_name);
        params.is_ca = IsCa::ExplicitNoCa;
        params.key_usages = vec![KeyUsagePurpose::DigitalSignature];
        if self.usage != Usage::Client {
            params.insert_extended_key_usage(ExtendedKeyUsagePurpose::ServerAuth);
        }
        if self.usage != Usage::Server {
            params.insert_extended_key_usage(ExtendedKeyUsagePurpose::ClientAuth);
        }
        for name in &self.names {
            params.subject_alt_names.push(match name.parse() {
                Ok(address) => SanType::IpAddress(address),
                Err(_) => {
                    DnsName::try_from(name.strip_prefix("*.").unwrap_or(name))
                        .map_err(|_| IssueError::Name(name.clone()))?;
                    SanType::DnsName(name.as_str().try_into()?)
                }
            });
        }
        if let Some(role) = &self.role {
            params.subject_alt_names.push(SanType::URI(role.uri().try_into()?));
        }
        Ok(params)
    }
}

pub(super) fn params_with_common_name(common_name: &str) -> CertificateParams {
    let mut params = CertificateParams::default();
    params.distinguished_name = DistinguishedName::new();
    params.distinguished_name.push(DnType::CommonName, common_name);
    params.use_authority_key_identifier_extension = true;
    params
}
