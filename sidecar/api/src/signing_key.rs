//! The public keys that verify a managed cluster's ServiceAccount tokens.

use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

/// One JWK. Any other member, a private one too, is dropped.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(default)]
pub struct SigningKey {
    kty: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    kid: String,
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

#[derive(Serialize, Deserialize)]
pub struct Jwks {
    pub keys: Vec<SigningKey>,
}

impl SigningKey {
    /// The same for every encoding of a key, under any `kid`. `None` if it is no usable RSA or EC key.
    pub fn fingerprint(&self) -> Option<String> {
        let number = match self.kty.as_str() {
            "RSA" => &self.n,
            "EC" => &self.x,
            _ => return None,
        };
        let bytes = BASE64_URL_SAFE_NO_PAD.decode(number).ok()?;
        let start = bytes.iter().position(|byte| *byte != 0)?;
        Some(hex::encode(&Sha256::digest(&bytes[start..])[..16]))
    }
}

#[cfg(test)]
mod tests {
    use proptest::{collection::vec, prelude::*};
    use serde_json::json;

    use super::*;
    use crate::fixtures::seeded;

    proptest! {
        #![proptest_config(seeded(200))]

        #[test]
        fn fingerprint_ignores_kid_and_leading_zeros(
            number in vec(1..=255u8, 32..64), zeros in 0..3usize, kid in "\\PC{0,8}", is_rsa: bool, suffix in "[= \n]",
        ) {
            let (kty, member, unused) = if is_rsa { ("RSA", "n", "x") } else { ("EC", "x", "n") };
            let fingerprint = |text: &str, kid: &str| {
                let key = json!({"kty": kty, "kid": kid, member: text, unused: BASE64_URL_SAFE_NO_PAD.encode(kid)});
                serde_json::from_value::<SigningKey>(key).unwrap().fingerprint()
            };
            let plain = BASE64_URL_SAFE_NO_PAD.encode(&number);
            let original = fingerprint(&plain, "original");
            prop_assert!(original.is_some());
            let padded = BASE64_URL_SAFE_NO_PAD.encode([vec![0; zeros], number.clone()].concat());
            prop_assert_eq!(&fingerprint(&padded, &kid), &original);
            prop_assert_eq!(fingerprint(&(plain + &suffix), &kid), None);
            prop_assert_ne!(fingerprint(&BASE64_URL_SAFE_NO_PAD.encode(&number[1..]), &kid), original);
        }
    }
}
