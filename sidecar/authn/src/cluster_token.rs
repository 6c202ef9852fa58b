//! Verifies a managed cluster's own ServiceAccount token by the keys that its agent has reported.

use std::sync::Arc;

use crate::oidc::KeySet;

/// The JWKS of a cluster, by its name.
pub type ClusterKeys = Arc<dyn Fn(&str) -> Option<String> + Send + Sync>;

/// Only the signature is checked. The filter reads the claims.
pub fn is_signed_by(token: &str, jwks: &str) -> bool {
    KeySet::read(jwks.as_bytes()).is_ok_and(|keys| keys.has_signed(token))
}

#[cfg(test)]
mod tests {
    use std::sync::LazyLock;

    use aws_lc_rs::{
        rand::SystemRandom,
        rsa::{KeyPair as RsaKeyPair, KeySize},
        signature::{self, EcdsaKeyPair, KeyPair, RsaPublicKeyComponents},
    };
    use base64::{Engine, engine::general_purpose::URL_SAFE_NO_PAD};
    use proptest::prelude::*;
    use serde_json::{Value, json};
    use spokegate_api::fixtures::seeded_with;

    use super::*;

    fn encode(bytes: impl AsRef<[u8]>) -> String {
        URL_SAFE_NO_PAD.encode(bytes)
    }

    fn signed(header: Value, sign: impl Fn(&[u8]) -> Vec<u8>) -> String {
        let message = format!("{}.{}", encode(header.to_string()), encode(r#"{"sub":"a"}"#));
        format!("{message}.{}", encode(sign(message.as_bytes())))
    }

    /// A token and its key set, for each algorithm that kube-apiserver verifies.
    static SAMPLES: LazyLock<Vec<(String, String)>> = LazyLock::new(|| {
        let curves = [
            ("ES256", "P-256", &signature::ECDSA_P256_SHA256_FIXED_SIGNING),
            ("ES384", "P-384", &signature::ECDSA_P384_SHA384_FIXED_SIGNING),
            ("ES512", "P-521", &signature::ECDSA_P521_SHA512_FIXED_SIGNING),
        ];
        let mut samples = Vec::from(curves.map(|(alg, crv, algorithm)| {
            let key = EcdsaKeyPair::generate(algorithm).unwrap();
            let point = &key.public_key().as_ref()[1..];
            let (x, y) = point.split_at(point.len() / 2);
            let sign = |message: &[u8]| key.sign(&SystemRandom::new(), message).unwrap().as_ref().to_vec();
            let jwk = json!({"kty": "EC", "kid": "k", "crv": crv, "x": encode(x), "y": encode(y)});
            (signed(json!({"alg": alg, "kid": "k"}), sign), jwk)
        }));
        for (alg, padding) in [
            ("RS256", &signature::RSA_PKCS1_SHA256),
            ("RS384", &signature::RSA_PKCS1_SHA384),
            ("RS512", &signature::RSA_PKCS1_SHA512),
            ("PS256", &signature::RSA_PSS_SHA256),
            ("PS384", &signature::RSA_PSS_SHA384),
            ("PS512", &signature::RSA_PSS_SHA512),
        ] {
            let key = RsaKeyPair::generate(KeySize::Rsa2048).unwrap();
            let public = RsaPublicKeyComponents::<Vec<u8>>::from(key.public_key());
            let sign = |message: &[u8]| {
                let mut signature = vec![0; key.public_modulus_len()];
                key.sign(padding, &SystemRandom::new(), message, &mut signature).unwrap();
                signature
            };
            let jwk = json!({"kty": "RSA", "kid": "k", "alg": alg, "n": encode(public.n), "e": encode(public.e)});
            samples.push((signed(json!({"alg": alg}), sign), jwk));
        }
        samples.into_iter().map(|(token, jwk)| (token, json!({"keys": [jwk]}).to_string())).collect()
    });

    #[test]
    fn token_verifies_only_with_its_signing_key() {
        for (one, (token, _)) in SAMPLES.iter().enumerate() {
            for (other, (_, keys)) in SAMPLES.iter().enumerate() {
                assert_eq!(is_signed_by(token, keys), one == other);
                assert!(!is_signed_by(&signed(json!({"alg": "none"}), |_| Vec::new()), keys));
            }
        }
    }

    proptest! {
        #![proptest_config(seeded_with(3, 256))]

        #[test]
        fn modified_token_fails_verification(sample in 0..9usize, at: prop::sample::Index, letter in "[A-Za-z0-9._-]") {
            let (token, keys) = &SAMPLES[sample];
            prop_assert!(is_signed_by(token, keys));
            let (mut changed, at) = (token.clone(), at.index(token.len()));
            changed.replace_range(at..=at, &letter);
            prop_assert_eq!(is_signed_by(&changed, keys), changed == *token);
        }
    }
}
