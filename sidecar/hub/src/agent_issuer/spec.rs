//! A Spoke's `agentIssuer`, validated.

use std::sync::Arc;

use sha2::{Digest, Sha256};
use spokegate_api::spoke;
use spokegate_authn::oidc::{KeySet, is_issuer_url};
use spokegate_pki::bundle::read_chain;
use spokegate_types::names::EnrolmentId;

#[derive(Clone, Debug, PartialEq)]
pub struct AgentIssuer {
    /// If set, a token's `iss` must equal it.
    pub url: Option<String>,
    pub keys: KeySource,
    /// The `sub` of its tokens.
    pub subject: String,
    /// Stands for these settings in the Spoke's route, so that a change of them closes the join tunnels.
    pub join_id: EnrolmentId,
}

#[derive(Clone, Debug, PartialEq)]
pub enum KeySource {
    Given(Arc<KeySet>),
    Discovered(Discovery),
}

#[derive(Clone, Debug, PartialEq)]
pub struct Discovery {
    pub url: String,
    pub certificate_authority: Option<String>,
}

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum SpecError {
    #[error("spec.agentIssuer and spec.agentPublicKey exclude each other; remove one")]
    HasKeyToo,
    #[error("spec.agentIssuer needs url or jwks")]
    NoKeySource,
    #[error("spec.agentIssuer.url must be an https:// URL with no user, password, query or fragment")]
    Url,
    #[error("cannot use spec.agentIssuer.certificateAuthority: {0}")]
    CertificateAuthority(String),
    #[error("cannot use spec.agentIssuer.jwks: {0}; `kubectl get --raw /openid/v1/jwks` prints a cluster's")]
    Jwks(String),
    #[error("spec.agentIssuer.serviceAccount must be namespace/name")]
    ServiceAccount,
}

fn non_blank(text: &Option<String>) -> Option<&str> {
    text.as_deref().map(|text| text.trim_start_matches('\u{feff}').trim()).filter(|text| !text.is_empty())
}

impl AgentIssuer {
    pub fn read(spoke: &spoke::SpokeSpec) -> Result<Option<Self>, SpecError> {
        let Some(spec) = &spoke.agent_issuer else { return Ok(None) };
        if non_blank(&spoke.agent_public_key).is_some() {
            return Err(SpecError::HasKeyToo);
        }
        let (url, certificate_authority) = (non_blank(&spec.url), non_blank(&spec.certificate_authority));
        if url.is_some_and(|url| !is_issuer_url(url)) {
            return Err(SpecError::Url);
        }
        if let Some(Err(error)) = certificate_authority.map(read_chain) {
            return Err(SpecError::CertificateAuthority(error.to_string()));
        }
        let keys = match (non_blank(&spec.jwks), url) {
            (Some(jwks), _) => KeySource::Given(Arc::new(read_jwks(jwks)?)),
            (None, Some(url)) => KeySource::Discovered(Discovery {
                url: url.into(),
                certificate_authority: certificate_authority.map(Into::into),
            }),
            (None, None) => return Err(SpecError::NoKeySource),
        };
        let is_name = |text: &str| !text.is_empty() && !text.contains([':', '/']);
        let account = spec.service_account.split_once('/');
        let (namespace, name) =
            account.filter(|(namespace, name)| is_name(namespace) && is_name(name)).ok_or(SpecError::ServiceAccount)?;
        let digest = Sha256::digest(serde_json::json!(spec).to_string());
        Ok(Some(Self {
            url: url.map(Into::into),
            keys,
            subject: format!("system:serviceaccount:{namespace}:{name}"),
            join_id: digest.first_chunk::<16>().copied().unwrap_or_default().into(),
        }))
    }
}

fn read_jwks(text: &str) -> Result<KeySet, SpecError> {
    let keys = KeySet::read(text.as_bytes()).map_err(|error| SpecError::Jwks(error.to_string()))?;
    if keys.key_count() == 0 {
        return Err(SpecError::Jwks(keys.skipped.first().map_or("it has no key", String::as_str).into()));
    }
    Ok(keys)
}
