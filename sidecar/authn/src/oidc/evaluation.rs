//! Verifies a token of an issuer that has expressions, and then applies them. No unsigned claim reaches CEL.

use base64::{Engine, engine::general_purpose::URL_SAFE_NO_PAD};
use serde::Deserialize;

use super::{
    expressions::{TokenError, User},
    reconciler::Issuers,
};

#[derive(Deserialize)]
pub struct EvaluationRequest {
    token: String,
    /// What the issuer's plain claims give.
    user: User,
}

/// The claims of a token whose signature is valid.
pub struct VerifiedToken {
    issuer: usize,
    claims: serde_json::Value,
    user: User,
}

pub enum Unverified {
    NoKeys,
    BadSignature,
}

impl Issuers {
    pub fn verify(&self, issuer: usize, request: EvaluationRequest) -> Result<VerifiedToken, Unverified> {
        let EvaluationRequest { token, user } = request;
        let is_signed = self.has_signed(issuer, &token).ok_or(Unverified::NoKeys)?;
        let payload = token.split('.').nth(1).filter(|_| is_signed).and_then(|it| URL_SAFE_NO_PAD.decode(it).ok());
        let claims = payload.and_then(|it| serde_json::from_slice(&it).ok()).ok_or(Unverified::BadSignature)?;
        Ok(VerifiedToken { issuer, claims, user })
    }

    /// It blocks, for as long as the cost limit allows.
    pub fn evaluate(&self, token: VerifiedToken) -> Result<User, TokenError> {
        self.expressions[token.issuer].apply(&token.claims, token.user)
    }
}
