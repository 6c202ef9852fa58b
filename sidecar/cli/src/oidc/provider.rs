//! An issuer after discovery: verifies, refreshes and revokes its tokens.

use anyhow::{Context, Result, anyhow, ensure};
use k8s_openapi::jiff::Timestamp;
use openidconnect::{
    AdditionalProviderMetadata, AuthType, ClientId, ClientSecret, DeviceAuthorizationUrl, EndpointMaybeSet,
    EndpointNotSet, EndpointSet, ErrorResponse, IssuerUrl, Nonce, NonceVerifier, OAuth2TokenResponse, ProviderMetadata,
    RefreshToken, RequestTokenError, RevocationUrl, Scope, TokenResponse, core::*,
};
use serde::{Deserialize, Serialize};

use super::{
    issuer::{Issuer, is_https, is_same_endpoint},
    tokens::{Tokens, deadlines},
    transport::{HttpError, IssuerTransport},
};

pub(super) const OFFLINE_ACCESS: &str = "offline_access";
/// For a gateway that names none: those of these that the issuer supports.
const DEFAULT_SCOPES: [&str; 4] = ["email", "profile", "groups", OFFLINE_ACCESS];
/// Of an issuer's own words in an error.
const MAX_MESSAGE_CHARS: usize = 500;

/// Of RFC 8628, RFC 7009 and RFC 9207.
#[derive(Clone, Debug, Deserialize, Serialize)]
pub(super) struct Extensions {
    pub device_authorization_endpoint: Option<DeviceAuthorizationUrl>,
    revocation_endpoint: Option<RevocationUrl>,
    #[serde(default)]
    authorization_response_iss_parameter_supported: bool,
}

impl AdditionalProviderMetadata for Extensions {}

type Metadata = ProviderMetadata<
    Extensions,
    CoreAuthDisplay,
    CoreClientAuthMethod,
    CoreClaimName,
    CoreClaimType,
    CoreGrantType,
    CoreJweContentEncryptionAlgorithm,
    CoreJweKeyManagementAlgorithm,
    CoreJsonWebKey,
    CoreResponseMode,
    CoreResponseType,
    CoreSubjectIdentifierType,
>;
type Client =
    CoreClient<EndpointSet, EndpointNotSet, EndpointNotSet, EndpointNotSet, EndpointMaybeSet, EndpointMaybeSet>;

pub struct Provider {
    pub(super) url: String,
    pub(super) client: Client,
    pub(super) http: IssuerTransport,
    pub(super) extensions: Extensions,
    /// Without `openid`, which every request has.
    pub(super) scopes: Vec<Scope>,
}

pub enum Refresh {
    Renewed,
    /// Only a new sign-in helps, for this reason.
    Ended(String),
}

impl Provider {
    pub async fn discover(issuer: &Issuer) -> Result<Self> {
        Self::load(issuer).await.map_err(|error| anyhow!("cannot use the issuer {}: {}", issuer.url, shorten(&error)))
    }

    async fn load(issuer: &Issuer) -> Result<Self> {
        let http = IssuerTransport::new(issuer.certificate_authority.as_deref())?;
        let metadata = Metadata::discover_async(IssuerUrl::new(issuer.url.clone())?, &http).await?;
        ensure!(is_https(metadata.authorization_endpoint().url()), HttpError::NotHttps);
        let supported = metadata.scopes_supported().into_iter().flatten().map(|scope| scope.as_str());
        let scopes: Vec<_> = match issuer.scopes.is_empty() {
            true => supported.filter(|scope| DEFAULT_SCOPES.contains(scope)).collect(),
            false => issuer.scopes.iter().map(String::as_str).filter(|scope| *scope != "openid").collect(),
        };
        let scopes = scopes.into_iter().map(|scope| Scope::new(scope.into())).collect();
        let methods = metadata.token_endpoint_auth_methods_supported();
        let takes_basic = methods.is_none_or(|methods| methods.contains(&CoreClientAuthMethod::ClientSecretBasic));
        let secret = issuer.public_client_secret.clone().filter(|secret| !secret.is_empty()).map(ClientSecret::new);
        let extensions = metadata.additional_metadata().clone();
        let client = CoreClient::from_provider_metadata(metadata, ClientId::new(issuer.client_id.clone()), secret)
            .set_auth_type(if takes_basic { AuthType::BasicAuth } else { AuthType::RequestBody });
        Ok(Self { url: issuer.url.clone(), client, http, extensions, scopes })
    }

    /// Where people sign in.
    pub fn authorization_endpoint(&self) -> &str {
        self.client.auth_uri().url().as_str()
    }

    /// Whether its redirects have the parameter `iss`.
    pub fn names_itself(&self) -> bool {
        self.extensions.authorization_response_iss_parameter_supported
    }

    pub fn signs_in_at(&self, endpoint: &str) -> bool {
        is_same_endpoint(self.authorization_endpoint(), endpoint)
    }

    pub(super) fn verify(&self, response: &CoreTokenResponse, nonce: impl NonceVerifier) -> Result<Tokens> {
        let token = response.id_token().context("the issuer gave no ID token")?;
        // The gateway decides which other audiences it accepts.
        let verifier = self.client.id_token_verifier().set_other_audience_verifier_fn(|_| true);
        let claims = token.claims(&verifier, nonce);
        let claims =
            claims.map_err(|error| anyhow!("the issuer's ID token is not valid: {}", shorten(&error.into())))?;
        let [issued_at, expiry] =
            [claims.issue_time(), claims.expiration()].map(|at| Timestamp::from_second(at.timestamp()));
        let (expires_at, renew_at) = deadlines(issued_at?, expiry?, Timestamp::now());
        let refresh_token = response.refresh_token().map(|token| token.secret().clone());
        Ok(Tokens {
            subject: claims.subject().to_string(),
            id_token: token.to_string(),
            refresh_token,
            expires_at,
            renew_at,
        })
    }

    /// `tokens` must be stored whatever the result, since the issuer may have replaced the refresh token.
    pub async fn refresh(&self, tokens: &mut Tokens) -> Result<Refresh> {
        let Some(old) = tokens.refresh_token.clone().map(RefreshToken::new) else {
            return Ok(Refresh::Ended("the issuer gave no refresh token".into()));
        };
        let response = match self.client.exchange_refresh_token(&old)?.request_async(&self.http).await {
            Err(RequestTokenError::ServerResponse(refusal)) if !is_transient(refusal.error()) => {
                tokens.refresh_token = None;
                return Ok(Refresh::Ended(describe(RequestTokenError::ServerResponse(refusal)).to_string()));
            }
            response => response.map_err(describe)?,
        };
        tokens.refresh_token = Some(response.refresh_token().unwrap_or(&old).secret().clone());
        if response.id_token().is_none() {
            return Ok(Refresh::Ended("the issuer renews no ID token".into()));
        }
        let renewed = self.verify(&response, any_nonce)?;
        ensure!(renewed.subject == tokens.subject, "the issuer's new ID token is another user's");
        *tokens = Tokens { refresh_token: tokens.refresh_token.take(), ..renewed };
        Ok(Refresh::Renewed)
    }

    /// Does nothing if the issuer has no endpoint for it.
    pub async fn revoke(&self, refresh_token: &str) -> Result<()> {
        let Some(endpoint) = self.extensions.revocation_endpoint.clone() else { return Ok(()) };
        let client = self.client.clone().set_revocation_url(endpoint);
        let request = client.revoke_token(RefreshToken::new(refresh_token.into()).into())?;
        request.request_async(&self.http).await.map_err(describe)
    }
}

/// Only a token that has passed through the browser has a nonce to compare.
pub(super) fn any_nonce(_: Option<&Nonce>) -> Result<(), String> {
    Ok(())
}

fn is_transient(error: &CoreErrorResponseType) -> bool {
    matches!(error.as_ref(), "server_error" | "temporarily_unavailable" | "slow_down" | "too_many_requests")
}

/// A parser's message is left out, since it may quote a token.
pub(super) fn describe<T: ErrorResponse + 'static>(error: RequestTokenError<HttpError, T>) -> anyhow::Error {
    let cause = match error {
        RequestTokenError::ServerResponse(refusal) => anyhow!("the issuer answers {refusal}"),
        RequestTokenError::Request(error) => error.into(),
        RequestTokenError::Parse(..) => anyhow!("the issuer's answer is malformed"),
        RequestTokenError::Other(cause) => anyhow!("the issuer's answer is not valid: {cause}"),
    };
    anyhow!(shorten(&cause))
}

pub(super) fn shorten(error: &anyhow::Error) -> String {
    format!("{error:#}").chars().take(MAX_MESSAGE_CHARS).collect()
}
