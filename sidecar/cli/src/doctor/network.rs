//! DNS, TCP and TLS checks of the gateway.

use std::{error::Error, io, net::SocketAddr};

use k8s_openapi::jiff::Timestamp;
use rustls::{CertificateError, pki_types::UnixTime};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;

use super::{
    finding::{Cause, Finding},
    report::Report,
};
use crate::{
    client::{REQUEST_TIMEOUT, TlsSettings, certificate_problem, root_cause, tls_error},
    client_config::Server,
    terminal::progress,
};

pub(super) async fn check(server: &Server, tls: &TlsSettings, report: &mut Report) -> Result<(), Finding> {
    let (host, authority) = (server.bare_host(), server.authority());
    let found = with_timeout("Looking up the gateway", tokio::net::lookup_host((host, server.port))).await;
    let sockets: Vec<SocketAddr> = found.map(Iterator::collect).map_err(|error| {
        let action = "add a DNS record for it, or set the Helm value userServer.url to a name that resolves here";
        Cause::Dns.for_hub_admin(format!("DNS has no address for {host}: {error}"), action)
    })?;
    let addresses: Vec<_> = sockets.iter().map(|socket| socket.ip().to_string()).collect();
    report.pass("dns", format!("{host} is {}", addresses.join(", ")));

    let stream = with_timeout("Connecting to the gateway", TcpStream::connect(&*sockets)).await.map_err(|error| {
        let action = "check that the hub's pods are ready, and that its user Service and firewalls let you through";
        Cause::GatewayUnreachable.for_hub_admin(format!("cannot connect to {authority}: {error}"), action)
    })?;
    report.pass("tcp", format!("{authority} accepts connections"));

    let name = tls.server_name.as_ref().map_or(host.into(), |name| name.to_str());
    let handshake = async {
        let connector = TlsConnector::from(tls.client_config(None).map_err(io::Error::other)?);
        connector.connect(name.to_string().try_into().map_err(io::Error::other)?, stream).await
    };
    with_timeout("Verifying the gateway", handshake).await.map_err(|error| tls_finding(&name, &error))?;
    match tls.is_insecure() {
        true => report.pass("tls", "its certificate is not checked, as your context has insecure-skip-tls-verify"),
        false => report.pass("tls", format!("its certificate is valid for {name}")),
    }
    Ok(())
}

async fn with_timeout<T>(label: &str, work: impl Future<Output = io::Result<T>>) -> io::Result<T> {
    progress(label, tokio::time::timeout(REQUEST_TIMEOUT, work)).await?
}

fn tls_finding(host: &str, error: &io::Error) -> Finding {
    certificate_finding(host, error).unwrap_or_else(|| {
        let action = "check that the hub's pods are ready, that this is the gateway's port, and that any load balancer \
                      in front of it passes TLS through";
        Cause::Tls.for_hub_admin(format!("the TLS handshake with {host} failed: {}", root_cause(error)), action)
    })
}

/// What is wrong with the gateway's certificate, if `error` is about that.
pub(super) fn certificate_finding(host: &str, error: &(dyn Error + 'static)) -> Option<Finding> {
    let rustls::Error::InvalidCertificate(invalid) = tls_error(error)? else { return None };
    let date = |time: &UnixTime| Timestamp::from_second(time.as_secs() as i64).unwrap_or_default();
    Some(match invalid {
        CertificateError::NotValidForName | CertificateError::NotValidForNameContext { .. } => Cause::MissingSan
            .for_hub_admin(
                format!("the gateway's certificate has no SAN for {host}"),
                format!("add {host} to the Helm value userServer.additionalSANs"),
            ),
        CertificateError::ExpiredContext { time, not_after } => Cause::CertificateExpired.for_hub_admin(
            format!("the gateway's certificate expired at {}, and it is {} here", date(not_after), date(time)),
            "renew userServer.existingSecret if that is set, or else read in the hub's log why it has not renewed",
        ),
        CertificateError::NotValidYetContext { time, not_before } => Cause::ClockSkew.finding(
            format!("the gateway's certificate begins at {}, and it is only {} here", date(not_before), date(time)),
            "set the clock of this machine; if that is right, ask an admin of the hub to set the hub's",
        ),
        _ => Cause::Tls.finding(
            format!("the certificate of {host} {}", certificate_problem(invalid)),
            "use the hub's current CA, as `spokegate kubeconfig` does with the hub's context; if you do, ask an admin \
             of the hub to check that any load balancer passes TLS through",
        ),
    })
}
