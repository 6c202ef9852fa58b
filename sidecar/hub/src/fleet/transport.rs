//! The transport that a Spoke's spec names, with its address and credentials checked.

use spokegate_api::{
    AddressError,
    spoke::{self, SpokeSpec},
};
use spokegate_k8s::ObjectMap;
use spokegate_storage::hub_secret::HubSecret;
use spokegate_tunnel::{KonnectivityMode, KonnectivityProxy, Transport};

use crate::konnectivity::{self, TlsConfigError};

#[derive(Debug, thiserror::Error)]
pub(super) enum TransportError {
    #[error("the {0} transport needs spec.{0}")]
    MissingField(&'static str),
    #[error("cannot use spec.{0}.address: {1}")]
    InvalidAddress(&'static str, AddressError),
    #[error("{0}")]
    UnreadableSpec(String),
    #[error(transparent)]
    Tls(#[from] TlsConfigError),
}

pub(super) fn read(spec: &SpokeSpec, secrets: &ObjectMap<HubSecret>) -> Result<Transport, TransportError> {
    let address = |field, text: &str| text.trim().parse().map_err(|error| TransportError::InvalidAddress(field, error));
    match spec.transport {
        spoke::Transport::Builtin => Ok(Transport::Builtin),
        spoke::Transport::Direct => {
            let direct = spec.direct.as_ref().ok_or(TransportError::MissingField("direct"))?;
            Ok(Transport::Direct(address("direct", &direct.address)?))
        }
        spoke::Transport::Konnectivity => {
            let proxy = spec.konnectivity.as_ref().ok_or(TransportError::MissingField("konnectivity"))?;
            Ok(Transport::Konnectivity(KonnectivityProxy {
                address: address("konnectivity", &proxy.address)?,
                mode: match proxy.mode {
                    spoke::KonnectivityMode::Grpc => KonnectivityMode::Grpc,
                    spoke::KonnectivityMode::HttpConnect => KonnectivityMode::HttpConnect,
                },
                server_name: proxy.server_name.clone(),
                tls: konnectivity::client(secrets, &proxy.secret_name)?,
            }))
        }
    }
}
