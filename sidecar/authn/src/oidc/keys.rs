//! An issuer's JWKS, reduced to its usable signing keys, and the verification of a token's signature with them.

use std::collections::{BTreeMap, BTreeSet};

use aws_lc_rs::signature::{
    ECDSA_P256_SHA256_FIXED, ECDSA_P384_SHA384_FIXED, ECDSA_P521_SHA512_FIXED, EcdsaVerificationAlgorithm,
    ParsedPublicKey, RSA_PKCS1_2048_8192_SHA256, RSA_PKCS1_2048_8192_SHA384, RSA_PKCS1_2048_8192_SHA512,
    RSA_PSS_2048_8192_SHA256, RSA_PSS_2048_8192_SHA384, RSA_PSS_2048_8192_SHA512, RsaParameters,
    RsaPublicKeyComponents, UnparsedPublicKey,
};
use base64::{Engine, engine::general_purpose::URL_SAFE_NO_PAD};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

/// Every key is tried on a token with no `kid`. Large providers publish about ten.
const MAX_KEYS: usize = 100;
const MAX_KEY_ID_BYTES: usize = 1024;
/// Shorter keys are not safe, and aws-lc takes no longer ones.
const RSA_BITS: std::ops::RangeInclusive<usize> = 2048..=8192;
static RSA_ALGORITHMS: [(&str, &RsaParameters); 6] = [
    ("RS256", &RSA_PKCS1_2048_8192_SHA256),
    ("RS384", &RSA_PKCS1_2048_8192_SHA384),
    ("RS512", &RSA_PKCS1_2048_8192_SHA512),
    ("PS256", &RSA_PSS_2048_8192_SHA256),
    ("PS384", &RSA_PSS_2048_8192_SHA384),
    ("PS512", &RSA_PSS_2048_8192_SHA512),
];

#[derive(Debug, Default, PartialEq)]
pub struct KeySet {
    pub(super) keys: BTreeSet<Jwk>,
    /// The reason for each signing key that was skipped.
    pub skipped: Vec<String>,
}

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum KeySetError {
    #[error("it is not a JSON key set with a list \"keys\"")]
    Malformed,
    #[error("it has more than {MAX_KEYS} signing keys")]
    TooMany,
}

#[derive(Deserialize)]
struct JwsHeader {
    alg: String,
    /// Legacy Secret-based tokens of old clusters have none.
    kid: Option<String>,
    /// Extensions that a verifier must understand. None is implemented.
    crit: Option<Vec<String>>,
}

/// The public fields. Any other is dropped.
#[derive(Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Jwk {
    #[serde(skip_serializing_if = "Option::is_none")]
    kid: Option<String>,
    kty: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    alg: Option<String>,
    #[serde(flatten)]
    parameters: KeyParameters,
}

#[derive(Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(default)]
struct KeyParameters {
    #[serde(skip_serializing_if = "String::is_empty")]
    n: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    e: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    crv: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    x: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    y: String,
}

impl KeySet {
    pub fn read(body: &[u8]) -> Result<Self, KeySetError> {
        let document: Value = serde_json::from_slice(body).map_err(|_| KeySetError::Malformed)?;
        let entries = document["keys"].as_array().ok_or(KeySetError::Malformed)?;
        let mut set = Self::default();
        for (index, entry) in entries.iter().enumerate().filter(|(_, entry)| entry["use"] != "enc") {
            if set.keys.len() + set.skipped.len() == MAX_KEYS {
                return Err(KeySetError::TooMany);
            }
            match Jwk::deserialize(entry).map_err(|_| "is malformed").and_then(Jwk::validate) {
                Ok(key) => drop(set.keys.insert(key)),
                Err(problem) => set.skipped.push(format!("key {} {problem}", index + 1)),
            }
        }
        Ok(set)
    }

    /// Whether a key with the token's `kid` has signed this compact JWS. A token with no `kid` may be of any key.
    pub fn has_signed(&self, token: &str) -> bool {
        let verify = || {
            // A JWS has no base64 padding, and the API server refuses one that has.
            let (signed, signature) = token.rsplit_once('.').filter(|_| !token.contains('='))?;
            let header = URL_SAFE_NO_PAD.decode(signed.split_once('.')?.0).ok()?;
            let JwsHeader { alg, kid, crit } = serde_json::from_slice(&header).ok()?;
            let signature = URL_SAFE_NO_PAD.decode(signature).ok().filter(|_| crit.is_none_or(|it| it.is_empty()))?;
            let kid = kid.filter(|kid| !kid.is_empty());
            let mut keys = self.keys.iter().filter(|key| kid.is_none() || key.kid == kid);
            keys.find_map(|key| key.parameters.verify(&alg, signed.as_bytes(), &signature))
        };
        verify().is_some()
    }

    pub fn key_count(&self) -> usize {
        self.keys.len()
    }

    /// A digest for each `kid`, since an issuer may replace a key and keep its `kid`.
    pub fn digests(&self) -> BTreeMap<String, String> {
        let mut digests: BTreeMap<_, Sha256> = BTreeMap::new();
        for key in &self.keys {
            digests.entry(key.kid.clone().unwrap_or_default()).or_default().update(json!(key).to_string());
        }
        digests.into_iter().map(|(id, digest)| (id, hex::encode(&digest.finalize()[..16]))).collect()
    }
}

impl Jwk {
    fn validate(self) -> Result<Self, &'static str> {
        let (kid, alg) = (self.kid.filter(|kid| !kid.is_empty()), self.alg.filter(|alg| !alg.is_empty()));
        if kid.as_ref().is_some_and(|kid| kid.len() > MAX_KEY_ID_BYTES || kid.contains(char::is_control)) {
            return Err("has a kid that is too long, or has control characters");
        }
        let (parameters, algorithms) = match self.kty.as_str() {
            "RSA" => (validate_rsa(&self.parameters)?, RSA_ALGORITHMS.map(|(name, _)| name).to_vec()),
            "EC" => validate_ec(&self.parameters).map(|(parameters, algorithm)| (parameters, vec![algorithm]))?,
            // A symmetric key in a public set would let anyone sign; the API server has no EdDSA.
            _ => return Err("is neither an RSA nor an EC key"),
        };
        if alg.as_deref().is_some_and(|alg| !algorithms.contains(&alg)) {
            return Err("names an algorithm that does not go with it");
        }
        Ok(Self { kid, kty: self.kty, alg, parameters })
    }
}

impl KeyParameters {
    fn verify(&self, algorithm: &str, message: &[u8], signature: &[u8]) -> Option<()> {
        let bytes = |text: &str| URL_SAFE_NO_PAD.decode(text).ok();
        if self.crv.is_empty() {
            let key = RsaPublicKeyComponents { n: bytes(&self.n)?, e: bytes(&self.e)? };
            let (_, parameters) = RSA_ALGORITHMS.iter().find(|(name, _)| *name == algorithm)?;
            return key.verify(parameters, message, signature).ok();
        }
        let (verifier, ..) = curve(&self.crv).ok().filter(|(.., curve_algorithm)| *curve_algorithm == algorithm)?;
        let point = [vec![4], bytes(&self.x)?, bytes(&self.y)?].concat();
        UnparsedPublicKey::new(verifier, point).verify(message, signature).ok()
    }
}

/// The curve's verifier, coordinate size in bytes, and JWS algorithm.
fn curve(name: &str) -> Result<(&'static EcdsaVerificationAlgorithm, usize, &'static str), &'static str> {
    match name {
        "P-256" => Ok((&ECDSA_P256_SHA256_FIXED, 32, "ES256")),
        "P-384" => Ok((&ECDSA_P384_SHA384_FIXED, 48, "ES384")),
        "P-521" => Ok((&ECDSA_P521_SHA512_FIXED, 66, "ES512")),
        _ => Err("is on none of the curves P-256, P-384 and P-521"),
    }
}

fn validate_rsa(parameters: &KeyParameters) -> Result<KeyParameters, &'static str> {
    let (modulus, exponent) = (decode_uint(&parameters.n)?, decode_uint(&parameters.e)?);
    let bits = modulus.len() * 8 - modulus.first().map_or(0, |byte| byte.leading_zeros() as usize);
    if !RSA_BITS.contains(&bits) || modulus.last().is_some_and(|byte| byte % 2 == 0) {
        return Err("is not an RSA key of 2048 to 8192 bits");
    }
    if exponent.len() > 4 || exponent == [1] || exponent.last().is_none_or(|byte| byte % 2 == 0) {
        return Err("has an exponent that is even, 1, or longer than 32 bits");
    }
    let (n, e) = (URL_SAFE_NO_PAD.encode(modulus), URL_SAFE_NO_PAD.encode(exponent));
    Ok(KeyParameters { n, e, ..KeyParameters::default() })
}

fn validate_ec(parameters: &KeyParameters) -> Result<(KeyParameters, &'static str), &'static str> {
    const OFF_CURVE: &str = "is not a point on its curve";
    let (verifier, width, algorithm) = curve(&parameters.crv)?;
    let coordinate = |text: &str| -> Result<Vec<u8>, &'static str> {
        let bytes = decode_uint(text)?;
        Ok([vec![0; usize::checked_sub(width, bytes.len()).ok_or(OFF_CURVE)?], bytes].concat())
    };
    let (x, y) = (coordinate(&parameters.x)?, coordinate(&parameters.y)?);
    ParsedPublicKey::new(verifier, [&[4], &x[..], &y[..]].concat()).map_err(|_| OFF_CURVE)?;
    let (x, y) = (URL_SAFE_NO_PAD.encode(x), URL_SAFE_NO_PAD.encode(y));
    Ok((KeyParameters { crv: parameters.crv.clone(), x, y, ..KeyParameters::default() }, algorithm))
}

/// Big-endian, with no leading zero. Some providers pad, or use the standard alphabet.
fn decode_uint(text: &str) -> Result<Vec<u8>, &'static str> {
    let text = text.trim_end_matches('=').replace('+', "-").replace('/', "_");
    let bytes = URL_SAFE_NO_PAD.decode(text).map_err(|_| "has a number that is not base64url")?;
    Ok(bytes.into_iter().skip_while(|&byte| byte == 0).collect())
}
