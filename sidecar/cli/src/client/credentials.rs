//! The credential of a kubeconfig's user, in client-go's order of precedence, and its renewal.

use std::sync::{Arc, Mutex, PoisonError};

use base64::prelude::*;
use http::HeaderValue;
use k8s_openapi::jiff::{SignedDuration, Timestamp};
use kube::config::{AuthInfo, AuthProviderConfig, Cluster};
use rustls::sign::CertifiedKey;
use secrecy::ExposeSecret;
use serde_json::Value;
use spokegate_api::token_file;

use super::{
    exec::{self, ExecError},
    tls::{KeyPairError, key_pair},
};
use crate::client_config::{ContextError, read_data_or_file};

/// Files are read again after this long, and so is a plugin run again whose credential has been rejected.
const RELOAD_INTERVAL: SignedDuration = SignedDuration::from_mins(1);

#[derive(Debug, thiserror::Error)]
pub enum CredentialError {
    #[error("its user has no token, client certificate or exec plugin")]
    Missing,
    #[error(transparent)]
    File(#[from] ContextError),
    #[error("its tokenFile {0} is empty")]
    EmptyTokenFile(String),
    #[error("its token has a line break or a control character; in YAML, write it on the line of its key")]
    MalformedToken,
    #[error(transparent)]
    KeyPair(#[from] KeyPairError),
    #[error("its exec plugin {0} {1}")]
    Exec(String, ExecError),
    #[error("kubectl no longer has the auth-provider {0:?}; use an exec plugin")]
    UnknownProvider(String),
    #[error("its auth-provider oidc needs idp-issuer-url and client-id")]
    IncompleteOidc,
    #[error(
        "its auth-provider oidc has no current id-token, and only kubectl refreshes one; run `kubectl version`, and \
         then this command again"
    )]
    StaleIdToken,
}

#[derive(Default)]
pub(super) struct Credential {
    pub authorization: Option<HeaderValue>,
    pub certificate: Option<Arc<CertifiedKey>>,
}

struct Cached {
    credential: Arc<Credential>,
    loaded_at: Timestamp,
    expires_at: Option<Timestamp>,
}

/// Shared between clients, so that an exec plugin runs once.
pub struct Credentials {
    pub(super) user: AuthInfo,
    /// For a plugin with `provideClusterInfo`.
    cluster: Cluster,
    cached: Mutex<Option<Cached>>,
}

impl Credentials {
    pub fn new(user: &AuthInfo, cluster: &Cluster) -> Arc<Self> {
        Arc::new(Self { user: user.clone(), cluster: cluster.clone(), cached: Mutex::default() })
    }

    /// The same user's for another cluster entry.
    pub fn for_cluster(self: &Arc<Self>, cluster: &Cluster) -> Arc<Self> {
        let depends_on_cluster = self.user.exec.as_ref().is_some_and(|exec| exec.provide_cluster_info);
        if depends_on_cluster { Self::new(&self.user, cluster) } else { self.clone() }
    }

    /// Blocks while a plugin runs.
    pub(super) fn current(&self) -> Result<Arc<Credential>, CredentialError> {
        let mut cached = self.cached.lock().unwrap_or_else(PoisonError::into_inner);
        match cached.as_ref().filter(|it| it.expires_at.is_none_or(|expiry| Timestamp::now() < expiry)) {
            Some(current) => Ok(current.credential.clone()),
            None => {
                let (credential, expires_at) = self.load()?;
                let loaded = Cached { credential: Arc::new(credential), loaded_at: Timestamp::now(), expires_at };
                Ok(cached.insert(loaded).credential.clone())
            }
        }
    }

    pub(super) fn on_rejected(&self) {
        let mut cached = self.cached.lock().unwrap_or_else(PoisonError::into_inner);
        cached.take_if(|it| Timestamp::now().duration_since(it.loaded_at) >= RELOAD_INTERVAL);
    }

    /// The credential, and when to load it again.
    fn load(&self) -> Result<(Credential, Option<Timestamp>), CredentialError> {
        let user = &self.user;
        user.auth_provider.as_ref().map(check_provider).transpose()?;
        let authorization = match (static_token(user)?, &user.username, &user.auth_provider) {
            (Some(token), ..) => Some(bearer(&token)?),
            (None, Some(name), _) => {
                Some(basic(&format!("{name}:{}", user.password.as_ref().map_or("", |it| it.expose_secret())))?)
            }
            (None, None, Some(provider)) => Some(bearer(id_token(provider).ok_or(CredentialError::StaleIdToken)?)?),
            (None, None, None) => None,
        };
        let certificate = static_certificate(user)?;
        if authorization.is_some() || certificate.is_some() {
            return Ok((Credential { authorization, certificate }, Some(Timestamp::now() + RELOAD_INTERVAL)));
        }
        let plugin = user.exec.as_ref().ok_or(CredentialError::Missing)?;
        let status = exec::run(plugin, &self.cluster)
            .map_err(|error| CredentialError::Exec(plugin.command.clone().unwrap_or_default(), error))?;
        let pair = status.client_certificate_data.zip(status.client_key_data);
        let credential = Credential {
            authorization: status.token.as_deref().map(bearer).transpose()?,
            certificate: pair.map(|(chain, key)| key_pair(chain.as_bytes(), key.as_bytes())).transpose()?,
        };
        Ok((credential, status.expiration_timestamp))
    }
}

/// `tokenFile`, or else `token`, which also stands in for a file that cannot be used.
pub fn static_token(user: &AuthInfo) -> Result<Option<String>, CredentialError> {
    let inline = user.token.as_ref().map(|token| token.expose_secret().to_owned());
    let Some(path) = &user.token_file else { return Ok(inline) };
    let read = read_data_or_file("tokenFile", None, Some(path));
    match read.map(|bytes| token_file::parse(&bytes.unwrap_or_default())) {
        Ok(token) if !token.is_empty() => Ok(Some(token)),
        _ if inline.is_some() => Ok(inline),
        Ok(_) => Err(CredentialError::EmptyTokenFile(path.clone())),
        Err(error) => Err(error.into()),
    }
}

/// A key without a certificate is ignored.
fn static_certificate(user: &AuthInfo) -> Result<Option<Arc<CertifiedKey>>, CredentialError> {
    let (data, file) = (user.client_certificate_data.as_deref(), user.client_certificate.as_deref());
    let Some(chain) = read_data_or_file("client-certificate", data, file)? else { return Ok(None) };
    let data = user.client_key_data.as_ref().map(|key| key.expose_secret());
    let key = read_data_or_file("client-key", data, user.client_key.as_deref())?;
    Ok(Some(key_pair(&chain, &key.unwrap_or_default())?))
}

fn check_provider(provider: &AuthProviderConfig) -> Result<(), CredentialError> {
    let has = |key: &str| provider.config.get(key).is_some_and(|value| !value.is_empty());
    match provider.name.as_str() {
        "oidc" if has("idp-issuer-url") && has("client-id") => Ok(()),
        "oidc" => Err(CredentialError::IncompleteOidc),
        other => Err(CredentialError::UnknownProvider(other.into())),
    }
}

/// It is not refreshed here: an issuer may replace the refresh token, and the one in the kubeconfig would stop working.
fn id_token(provider: &AuthProviderConfig) -> Option<&str> {
    let token = provider.config.get("id-token")?;
    (jwt_claims(token)?["exp"].as_f64()? > Timestamp::now().as_second() as f64).then_some(token)
}

/// The signature is not verified.
pub fn jwt_claims(token: &str) -> Option<Value> {
    let payload = token.split('.').nth(1)?.trim_end_matches('=');
    serde_json::from_slice(&BASE64_URL_SAFE_NO_PAD.decode(payload).ok()?).ok()
}

fn bearer(token: &str) -> Result<HeaderValue, CredentialError> {
    sensitive(format!("Bearer {token}"))
}

/// `userinfo` is `user:password`, or a user alone.
pub(super) fn basic(userinfo: &str) -> Result<HeaderValue, CredentialError> {
    let separator = if userinfo.contains(':') { "" } else { ":" };
    sensitive(format!("Basic {}", BASE64_STANDARD.encode([userinfo, separator].concat())))
}

fn sensitive(text: String) -> Result<HeaderValue, CredentialError> {
    let mut value = HeaderValue::from_bytes(text.as_bytes()).map_err(|_| CredentialError::MalformedToken)?;
    value.set_sensitive(true);
    Ok(value)
}
