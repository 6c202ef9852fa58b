//! Opens a connection to a cluster: selects the transport, and the tunnel.

use std::{fmt::Display, io, time::Duration};

use backon::{ConstantBuilder, Retryable};
use bytes::Bytes;
use spokegate_api::Address;
use spokegate_supervisor::first_success;
use spokegate_types::names::{ClusterName, EnrolmentId};
use tokio::{
    io::AsyncWriteExt,
    net::TcpStream,
    time::{Instant, sleep, timeout, timeout_at},
};

use super::{
    cluster::TUNNEL_WAIT,
    dial_error::{DIAL_TIMEOUT, DialError},
    registry::TunnelPath,
    shared::Shared,
};
use crate::{
    konnectivity, net,
    protocol::{self, CLUSTER_HEADER, ConnectError, ENROLMENT_HEADER},
    route::{DialTarget, Transport},
    stream::ByteStream,
};

/// Delay before the next tunnel is tried in parallel. A tunnel may be dead before its idle timeout detects that.
const ATTEMPT_DELAY: Duration = Duration::from_millis(400);
/// Between rounds in which every path failed.
const RETRY_DELAY: Duration = Duration::from_millis(50);
/// The port of the agent's Envoy, as cluster-proxy's agents know it.
const AGENT_PORT: u16 = 7443;

/// The transports that a dial may use. The restricted scopes prevent forwarding loops.
#[derive(Clone, Copy)]
pub(crate) enum DialScope<'a> {
    AnyTransport,
    /// For our own konnectivity server, which may be the very one that the Spoke's transport names.
    NotKonnectivity,
    /// For a dial forwarded by a peer, with the enrolment id that the peer expects.
    LocalTunnels(&'a EnrolmentId),
}

impl Shared {
    pub(crate) async fn dial(
        &self,
        cluster: &ClusterName,
        target: &DialTarget,
        scope: DialScope<'_>,
    ) -> Result<ByteStream, DialError> {
        self.dial_sending(cluster, target, scope, Bytes::new()).await
    }

    /// Also sends `opening`, which may reach more than one agent replica.
    pub(crate) async fn dial_sending(
        &self,
        cluster: &ClusterName,
        target: &DialTarget,
        scope: DialScope<'_>,
        opening: Bytes,
    ) -> Result<ByteStream, DialError> {
        let start = Instant::now();
        let mut transport_label = "none";
        let connect = Box::pin(self.connect(cluster, target, scope, &opening, &mut transport_label));
        let result = timeout(DIAL_TIMEOUT, connect).await.unwrap_or(Err(DialError::Timeout));
        let label = match &result {
            Ok(_) => "connected",
            Err(
                DialError::Unknown
                | DialError::Suspended
                | DialError::NotEnrolled
                | DialError::NoTransport
                | DialError::NotServing(_),
            ) => "no_route",
            Err(DialError::Offline) => "offline",
            Err(DialError::Busy) => "busy",
            Err(DialError::Timeout) => "timeout",
            Err(
                DialError::Rejected(_) | DialError::Tunnel(_) | DialError::Direct(..) | DialError::Konnectivity { .. },
            ) => "failed",
        };
        self.metrics.dials.get_or_create(&[("transport", transport_label), ("outcome", label)]).inc();
        match &result {
            Ok(_) => {
                self.metrics.dial_seconds.observe(start.elapsed().as_secs_f64());
                self.relay.count_to_cluster(opening.len());
            }
            Err(error) => tracing::debug!(%cluster, ?target, %error, "a dial failed"),
        }
        result
    }

    async fn connect(
        &self,
        cluster: &ClusterName,
        target: &DialTarget,
        scope: DialScope<'_>,
        opening: &Bytes,
        transport_label: &mut &'static str,
    ) -> Result<ByteStream, DialError> {
        let is_forwarded = matches!(scope, DialScope::LocalTunnels(_));
        let (transport, id, permit) = self.registry.authorize_dial(cluster, target, is_forwarded)?;
        // On other transports, the control channel takes the same path as user traffic.
        let tests_data_path = *target == DialTarget::Data || (transport != Transport::Builtin && target.is_control());
        let stream_token = (!target.is_control()).then(|| self.streams.token());
        let stream = match (transport, scope, target) {
            (Transport::Unusable, ..) => return Err(DialError::NoTransport),
            (_, DialScope::LocalTunnels(expected), _) if *expected != id => return Err(DialError::NotEnrolled),
            (_, DialScope::LocalTunnels(_), _) => {
                *transport_label = "for_peer";
                self.try_tunnels(cluster, &id, target, opening, false).await?
            }
            (Transport::Direct(address), _, DialTarget::Data | DialTarget::Control | DialTarget::Join) => {
                *transport_label = "direct";
                let failed = |error| DialError::Direct(address.clone(), error);
                let mut tcp = connect_directly(&address).await.map_err(failed)?;
                tcp.write_all(opening).await.map_err(failed)?;
                ByteStream::over(tcp)
            }
            (Transport::Konnectivity(proxy), DialScope::AnyTransport, _) => {
                *transport_label = "konnectivity";
                let failed = |error: &dyn Display, cause| DialError::Konnectivity {
                    server: proxy.address.clone(),
                    error: error.to_string(),
                    cause,
                };
                let destination = match target {
                    DialTarget::Raw(address) => address.clone(),
                    _ => Address::new(cluster.service_proxy_host(), AGENT_PORT)
                        .map_err(|error| failed(&error, "it has no valid host name"))?,
                };
                let mut stream =
                    konnectivity::dial(&proxy, &destination).await.map_err(|error| failed(&error, error.cause()))?;
                let closed = |error: io::Error| failed(&error, "the konnectivity server closed the connection");
                stream.write_all(opening).await.map_err(closed)?;
                stream.flush().await.map_err(closed)?;
                stream
            }
            _ => {
                *transport_label = "builtin";
                self.await_tunnel(cluster, &id, target, opening).await?
            }
        };
        let established = tests_data_path.then(|| self.registry.record_connected(cluster));
        let established = established.filter(|_| !target.is_control());
        Ok(stream.revoked_by(permit.revoked).with_guard((permit.slot, stream_token, established)))
    }

    async fn await_tunnel(
        &self,
        cluster: &ClusterName,
        id: &EnrolmentId,
        target: &DialTarget,
        opening: &Bytes,
    ) -> Result<ByteStream, DialError> {
        let deadline = Instant::now() + TUNNEL_WAIT;
        let tunnels_changed = self.registry.tunnels_changed(cluster).ok_or(DialError::Unknown)?;
        loop {
            let change = tunnels_changed.notified();
            let (error, waited) = match self.try_tunnels(cluster, id, target, opening, true).await {
                Err(error @ DialError::Offline) => (error, timeout_at(deadline, change).await),
                Err(error @ DialError::Tunnel(_)) => (error, timeout_at(deadline, sleep(RETRY_DELAY)).await),
                result => return result,
            };
            if waited.is_err() || Instant::now() >= deadline {
                return Err(error);
            }
        }
    }

    async fn try_tunnels(
        &self,
        cluster: &ClusterName,
        id: &EnrolmentId,
        target: &DialTarget,
        opening: &Bytes,
        with_peers: bool,
    ) -> Result<ByteStream, DialError> {
        let attempt = |TunnelPath { sender, link, peer }| async move {
            let mut request = protocol::connect_request(target);
            if peer.is_some() {
                request = request.header(CLUSTER_HEADER, cluster.as_str()).header(ENROLMENT_HEADER, id.as_str());
            }
            let stream = protocol::connect(sender, link, request, opening).await?;
            Ok(stream.with_guard(peer.filter(|_| !target.is_control())))
        };
        let attempts = self.registry.paths(cluster, id, target, with_peers).into_iter().map(attempt).collect();
        first_success(attempts, ATTEMPT_DELAY).await.map_err(|errors: Vec<ConnectError>| {
            // A rejection by the agent is the most informative error.
            match errors.into_iter().max_by_key(|error| matches!(error, ConnectError::Rejected(_))) {
                Some(ConnectError::Rejected(reason)) => DialError::Rejected(reason),
                Some(ConnectError::Path(reason)) => DialError::Tunnel(reason),
                None => DialError::Offline,
            }
        })
    }
}

/// The agent's Service lists pods that are starting too, and each new connection may reach another pod.
async fn connect_directly(address: &Address) -> io::Result<TcpStream> {
    let backoff = ConstantBuilder::new()
        .with_delay(RETRY_DELAY)
        .with_max_times((TUNNEL_WAIT / 2).div_duration_f64(RETRY_DELAY) as usize);
    (|| net::connect(address)).retry(backoff).when(|error| error.kind() == io::ErrorKind::ConnectionRefused).await
}

#[cfg(test)]
mod tests {
    use tokio::net::TcpSocket;

    use super::*;

    #[tokio::test]
    async fn direct_dial_retries_connection_refused_for_a_limited_time() {
        let pod = TcpSocket::new_v4().unwrap();
        pod.bind(([127, 0, 0, 1], 0).into()).unwrap();
        let address = pod.local_addr().unwrap().into();
        assert_eq!(connect_directly(&address).await.unwrap_err().kind(), io::ErrorKind::ConnectionRefused);
        let start_listening = async {
            net::connect(&address).await.unwrap_err();
            pod.listen(1).unwrap()
        };
        let (dialled, _listener) = tokio::join!(biased; connect_directly(&address), start_listening);
        dialled.unwrap();
    }
}
