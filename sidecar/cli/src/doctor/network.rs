//! DNS, TCP and TLS checks of the gateway.

use std::{error::Error, io, net::SocketAddr, sync::Arc};

use k8s_openapi::jiff::Timestamp;
use rustls::{CertificateError, ClientConfig, RootCertStore, crypto::aws_lc_rs::default_provider, pki_types::UnixTime};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;

use super::report::{Cause, Finding, Report};
use crate::{gateway::Gateway, hub::REQUEST_TIMEOUT, terminal::progress};

pub(super) async fn check(gateway: &Gateway, report: &mut Report) -> Result<(), Finding> {
    let (host, authority) = (gateway.host.trim_matches(['[', ']']), gateway.authority());
    let found = with_timeout("Looking up the gateway", tokio::net::lookup_host((host, gateway.port))).await;
    let sockets: Vec<SocketAddr> = found.map(Iterator::collect).map_err(|error| {
        let fix = "add a DNS record for it, or set the Helm value userServer.url to a name that resolves here";
        Cause::Dns.finding(format!("DNS has no address for {host}: {error}"), fix)
    })?;
    let addresses: Vec<_> = sockets.iter().map(|socket| socket.ip().to_string()).collect();
    report.pass("dns", format!("{host} is {}", addresses.join(", ")));

    let stream = with_timeout("Connecting to the gateway", TcpStream::connect(&*sockets)).await.map_err(|error| {
        let fix = "check that the hub's pods are ready, and that its user Service and firewalls let you through";
        Cause::GatewayUnreachable.finding(format!("cannot connect to {authority}: {error}"), fix)
    })?;
    report.pass("tcp", format!("{authority} accepts connections"));

    let handshake =
        async { connector(gateway)?.connect(host.to_owned().try_into().map_err(io::Error::other)?, stream).await };
    with_timeout("Verifying the gateway", handshake).await.map_err(|error| tls_finding(host, &error))?;
    report.pass("tls", format!("its certificate is valid for {host}"));
    Ok(())
}

async fn with_timeout<T>(label: &str, work: impl Future<Output = io::Result<T>>) -> io::Result<T> {
    progress(label, tokio::time::timeout(REQUEST_TIMEOUT, work)).await?
}

fn connector(gateway: &Gateway) -> io::Result<TlsConnector> {
    let mut roots = RootCertStore::empty();
    match gateway.roots.is_empty() {
        true => roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs),
        false => roots.add_parsable_certificates(gateway.roots.iter().map(|root| root.der().into())),
    };
    let builder = ClientConfig::builder_with_provider(default_provider().into()).with_safe_default_protocol_versions();
    Ok(Arc::new(builder.map_err(io::Error::other)?.with_root_certificates(roots).with_no_client_auth()).into())
}

fn tls_finding(host: &str, error: &io::Error) -> Finding {
    certificate_finding(host, error).unwrap_or_else(|| {
        let fix = "check that this is the gateway's port, and that any load balancer in front of it passes TLS through";
        Cause::Tls.finding(format!("the TLS handshake with {host} failed: {error}"), fix)
    })
}

/// What is wrong with the gateway's certificate, if `error` is about that.
pub(super) fn certificate_finding(host: &str, error: &(dyn Error + 'static)) -> Option<Finding> {
    // `io::Error::source` skips the wrapped error.
    if let Some(wrapper) = error.downcast_ref::<io::Error>() {
        return certificate_finding(host, wrapper.get_ref()?);
    }
    let rustls::Error::InvalidCertificate(invalid) = error.downcast_ref()? else { return None };
    let date = |time: &UnixTime| Timestamp::from_second(time.as_secs() as i64).unwrap_or_default();
    Some(match invalid {
        CertificateError::NotValidForName | CertificateError::NotValidForNameContext { .. } => Cause::MissingSan
            .finding(
                format!("the gateway's certificate has no SAN for {host}"),
                format!("add {host} to the Helm value userServer.additionalSANs"),
            ),
        CertificateError::ExpiredContext { time, not_after } => Cause::CertificateExpired.finding(
            format!("the gateway's certificate expired at {}, and it is {} here", date(not_after), date(time)),
            "renew userServer.existingSecret if you set it; else the hub sidecar's log says why it has not renewed",
        ),
        CertificateError::NotValidYetContext { time, not_before } => Cause::ClockSkew.finding(
            format!("the gateway's certificate begins at {}, and it is only {} here", date(not_before), date(time)),
            "set the clock of this machine, or of the hub",
        ),
        _ => Cause::Tls.finding(
            format!("the CA does not verify the certificate of {host}: {invalid}"),
            "use ca.crt of the hub's ConfigMap spokegate-ca; a load balancer before the gateway must pass TLS through",
        ),
    })
}
