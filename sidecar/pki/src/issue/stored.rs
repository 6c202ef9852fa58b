//! Certificates and keys as fields of stored formats, where each is a PEM string.

use serde::{Deserialize, Deserializer, Serialize, Serializer, de::Error};

use super::{authority::CertificateAuthority, certificate::IssuedCertificate, key::PrivateKey, public_key::PublicKey};

macro_rules! as_pem {
    ($($name:ident),*) => {$(
        impl Serialize for $name {
            fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                serializer.serialize_str(&self.pem())
            }
        }
        impl<'de> Deserialize<'de> for $name {
            fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                Self::from_pem(&String::deserialize(deserializer)?).map_err(D::Error::custom)
            }
        }
    )*};
}

as_pem!(IssuedCertificate, PrivateKey, PublicKey);

#[derive(Deserialize)]
struct StoredCa {
    certificate: String,
    key: String,
}

impl<'de> Deserialize<'de> for CertificateAuthority {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let stored = StoredCa::deserialize(deserializer)?;
        Self::from_pem(&stored.certificate, &stored.key).map_err(D::Error::custom)
    }
}
