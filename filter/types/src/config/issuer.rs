//! OIDC issuers, in the shape of Kubernetes' structured authentication.
//! A field that we do not implement is refused by name, since ignoring it could let someone in.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct JwtAuthenticator {
    pub issuer: Issuer,
    pub claim_mappings: ClaimMappings,
    #[serde(default)]
    pub claim_validation_rules: Vec<ClaimRule>,
    #[serde(default)]
    pub user_validation_rules: Vec<UserRule>,
}

impl JwtAuthenticator {
    /// The sidecar evaluates those, and the filter the rest.
    pub fn has_expressions(&self) -> bool {
        let ClaimMappings { username, groups, uid, extra } = &self.claim_mappings;
        let mappings = [&username.expression, &groups.expression, &uid.expression];
        let mut expressions = mappings.into_iter().chain(self.claim_validation_rules.iter().map(|it| &it.expression));
        expressions.any(|it| !it.is_empty()) || !extra.is_empty() || !self.user_validation_rules.is_empty()
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Issuer {
    pub url: String,
    #[serde(rename = "discoveryURL")]
    pub discovery_url: Option<String>,
    /// PEM. The system's roots are used if it is absent.
    pub certificate_authority: Option<String>,
    pub audiences: Vec<String>,
    pub audience_match_policy: Option<AudienceMatchPolicy>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum AudienceMatchPolicy {
    MatchAny,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct ClaimMappings {
    pub username: PrefixedClaim,
    #[serde(default)]
    pub groups: PrefixedClaim,
    #[serde(default)]
    pub uid: Claim,
    #[serde(default)]
    pub extra: Vec<ExtraMapping>,
}

/// Here and below, as for the API server, an empty `claim` or `expression` is unset.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct PrefixedClaim {
    pub claim: String,
    /// Required with `claim`, as by the API server: an empty prefix must be a choice.
    pub prefix: Option<String>,
    pub expression: String,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Claim {
    pub claim: String,
    pub expression: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct ExtraMapping {
    pub key: String,
    pub value_expression: String,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
pub struct ClaimRule {
    pub claim: String,
    pub required_value: String,
    pub expression: String,
    pub message: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct UserRule {
    pub expression: String,
    #[serde(default)]
    pub message: String,
}

/// An issuer and the state of its keys. Its index in the list identifies it to the sidecar.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct TrustedIssuer {
    pub rules: JwtAuthenticator,
    /// A digest of the keys under each `kid`, which is empty for a key with none.
    pub keys: BTreeMap<String, String>,
}

impl TrustedIssuer {
    /// The digests of the keys that the sidecar tries on a token with this `kid`: all, if it has none.
    pub fn keys_for(&self, key_id: &str) -> impl Iterator<Item = &str> {
        let is_tried = move |id: &str| id == key_id || key_id.is_empty();
        self.keys.iter().filter(move |(id, _)| is_tried(id)).map(|(_, digest)| digest.as_str())
    }
}
