//! Which CA verifies the gateway.

use std::{path::PathBuf, str::FromStr};

use anyhow::{Context, Result, ensure};
use spokegate_pki::bundle::{Certificate, read_chain};

use crate::{
    client::FetchError,
    client_config::Server,
    fleet_api::{FleetApi, LoginInfo},
    gateway::{Gateway, normalize_ca, read_ca},
};

#[derive(clap::Args)]
pub struct TrustArgs {
    /// The CA that verifies the gateway [default: that of your last login there, or the system's]
    #[arg(long, value_name = "FILE", conflicts_with = "ca_pin")]
    certificate_authority: Option<PathBuf>,
    /// Take that CA from the gateway, if its certificate or public key has this hash
    #[arg(long, value_name = "sha256:HEX")]
    ca_pin: Option<CaPin>,
}

/// In lower-case hex.
#[derive(Clone, Debug, PartialEq)]
struct CaPin(String);

impl FromStr for CaPin {
    type Err = &'static str;
    /// openssl prints a fingerprint in upper case, with colons.
    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let digits = text.trim().to_ascii_lowercase().strip_prefix("sha256:").map(|hex| hex.replace(':', ""));
        let digits = digits.filter(|hex| hex.len() == 64 && hex.bytes().all(|byte| byte.is_ascii_hexdigit()));
        digits.map(Self).ok_or("write sha256: and 64 hexadecimal digits")
    }
}

impl TrustArgs {
    /// The CA to keep, and what the gateway says over a connection that this CA verifies.
    pub async fn connect(&self, server: &Server, last_ca: Option<String>) -> Result<(Option<String>, LoginInfo)> {
        let ca = match (&self.certificate_authority, &self.ca_pin) {
            (Some(file), _) => Some(read_ca(file)?),
            (None, Some(pin)) => Some(pinned_ca(server, pin).await?),
            (None, None) => last_ca,
        };
        let answer = FleetApi::with_token(&Gateway::at(server, ca.as_deref()), None)?.login_info().await;
        let info = answer.map_err(|error| match error.downcast_ref() {
            Some(FetchError::Certificate(_)) => anyhow::anyhow!(
                "{error:#}. Check the URL; for a private CA, ask its admin for the value of --ca-pin or \
                 --certificate-authority"
            ),
            _ => error,
        })?;
        // The pinned CA has vouched for the rest of the bundle, which holds the next CA during a rotation.
        let bundle = info.certificate_authority.as_ref().filter(|_| self.ca_pin.is_some());
        Ok((bundle.map(normalize_ca).transpose().context("cannot use the gateway's CA")?.or(ca), info))
    }
}

/// Nothing else of this unverified answer is used, and the request has no credential.
async fn pinned_ca(server: &Server, pin: &CaPin) -> Result<String> {
    let mut unverified = Gateway::at(server, None);
    unverified.settings.insecure_skip_tls_verify = Some(true);
    let bundle = FleetApi::with_token(&unverified, None)?.login_info().await?.certificate_authority;
    let bundle = bundle.context("the gateway publishes no CA; leave out --ca-pin, or pass --certificate-authority")?;
    let offered = read_chain(bundle).context("cannot use the gateway's CA")?;
    let pinned = offered.iter().filter(|ca| ca.fingerprint() == pin.0 || ca.key_id() == pin.0);
    let pem: String = pinned.map(Certificate::to_pem).collect();
    ensure!(!pem.is_empty(), "no CA of {server} has the hash of --ca-pin; check both, as this may be another server");
    Ok(pem)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pin_is_a_whole_sha256_in_either_spelling() {
        let expected = Ok(CaPin("ab".repeat(32)));
        assert_eq!(format!("sha256:{}\r\n", "ab".repeat(32)).parse(), expected);
        assert_eq!(format!("SHA256:{}", ["AB"; 32].join(":")).parse(), expected);
        for pin in [
            "sha256:".into(),
            "ab".repeat(32),
            format!("sha256:{}", "ab".repeat(31)),
            format!("sha256:{}", "xy".repeat(32)),
        ] {
            assert!(pin.parse::<CaPin>().is_err(), "{pin}");
        }
    }
}
