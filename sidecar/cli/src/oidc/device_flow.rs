//! The device authorization flow (RFC 8628), for a machine with no browser.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use openidconnect::{core::CoreDeviceAuthorizationResponse, url::Url};

use super::{
    issuer::is_https,
    provider::{Provider, any_nonce, describe},
    tokens::Tokens,
    transport::HttpError,
};
use crate::terminal::sanitize;

/// Whatever interval the issuer names.
const POLL_INTERVALS: (Duration, Duration) = (Duration::from_secs(1), Duration::from_secs(60));
/// Whatever lifetime the issuer gives its code.
const MAX_WAIT: Duration = Duration::from_secs(30 * 60);

impl Provider {
    pub async fn sign_in_with_device(&self) -> Result<Tokens> {
        let endpoint = self.extensions.device_authorization_endpoint.clone();
        let endpoint = endpoint.context("the issuer has no device flow; sign in without --device")?;
        let client = self.client.clone().set_device_authorization_url(endpoint);
        let request = client.exchange_device_code().add_scopes(self.scopes.clone());
        let details: CoreDeviceAuthorizationResponse = request.request_async(&self.http).await.map_err(describe)?;

        let complete = details.verification_uri_complete().and_then(|url| Url::parse(url.secret()).ok());
        let url = complete.as_ref().unwrap_or(details.verification_uri().url());
        ensure!(is_https(url), HttpError::NotHttps);
        eprintln!("On any device, go to:\n{url}\nThe code is {}.", sanitize(details.user_code().secret()));

        let sleep = |interval: Duration| tokio::time::sleep(interval.clamp(POLL_INTERVALS.0, POLL_INTERVALS.1));
        let poll = client.exchange_device_access_token(&details)?;
        let response = poll.request_async(&self.http, sleep, Some(details.expires_in().min(MAX_WAIT))).await;
        self.verify(&response.map_err(describe)?, any_nonce)
    }
}
