//! Opens a connection to a cluster, over whichever transport and tunnel will do.

use std::{io, time::Duration};

use backon::{ConstantBuilder, Retryable};
use spokegate_api::address::Address;
use spokegate_supervisor::{channel::changed, tasks::first_success};
use spokegate_types::names::{ClusterName, EnrolmentId};
use tokio::{
    net::TcpStream,
    time::{Instant, sleep, timeout, timeout_at},
};

use super::{
    dial_error::{DEADLINE, DialError},
    peer_protocol,
    registry::Path,
    shared::Shared,
};
use crate::{
    konnectivity,
    protocol::{self, ConnectError},
    route::{DialTarget, Transport},
    stream::ByteStream,
    wire,
};

/// How long a dial waits for a tunnel, which bridges an agent's move from one replica to another.
pub(super) const WAIT: Duration = Duration::from_secs(2);
/// How long one tunnel has to answer before the next is asked too. It may be dead and not yet known to be.
const STAGGER: Duration = Duration::from_millis(400);
/// Between rounds in which every path failed.
const RETRY: Duration = Duration::from_millis(50);
/// The port of the agent's Envoy, as cluster-proxy's agents know it.
const AGENT_PORT: u16 = 7443;

/// Which ways a dial may take. The narrower ones keep a connection from going round in a circle.
#[derive(Clone, Copy)]
pub(crate) enum Reach<'a> {
    AnyTransport,
    /// For our own konnectivity server, which may be the very one that the Spoke's transport names.
    NotKonnectivity,
    /// For a peer, which says under which id it means the cluster.
    OwnTunnels(&'a EnrolmentId),
}

impl Shared {
    pub(crate) async fn dial(
        &self,
        cluster: &ClusterName,
        target: &DialTarget,
        reach: Reach<'_>,
    ) -> Result<ByteStream, DialError> {
        let start = Instant::now();
        let mut via = "none";
        let outcome = timeout(DEADLINE, Box::pin(self.connect(cluster, target, reach, &mut via))).await;
        let outcome = outcome.unwrap_or(Err(DialError::Timeout));
        let label = match &outcome {
            Ok(_) => "connected",
            Err(DialError::Unknown | DialError::Suspended | DialError::NotEnrolled | DialError::NoTransport) => {
                "no_route"
            }
            Err(DialError::Offline) => "offline",
            Err(DialError::Busy) => "busy",
            Err(DialError::Timeout) => "timeout",
            Err(DialError::Rejected(_) | DialError::Unreachable(_)) => "failed",
        };
        self.metrics.dials.get_or_create(&[("transport", via), ("outcome", label)]).inc();
        match &outcome {
            Ok(_) => self.metrics.dial_seconds.observe(start.elapsed().as_secs_f64()),
            Err(error) => tracing::debug!(%cluster, ?target, %error, "a dial failed"),
        }
        outcome
    }

    async fn connect(
        &self,
        cluster: &ClusterName,
        target: &DialTarget,
        reach: Reach<'_>,
        via: &mut &'static str,
    ) -> Result<ByteStream, DialError> {
        let (transport, id, lease) = self.directory.permit(cluster, target)?;
        let user = (!target.is_control()).then(|| self.streams.token());
        let channel = match (transport, reach, target) {
            (Transport::Unusable, ..) => return Err(DialError::NoTransport),
            (_, Reach::OwnTunnels(meant), _) if *meant != id => return Err(DialError::NotEnrolled),
            (_, Reach::OwnTunnels(_), _) => {
                *via = "for_peer";
                self.try_tunnels(cluster, &id, target, false).await?
            }
            (Transport::Direct(address), _, DialTarget::Data | DialTarget::Control | DialTarget::Join) => {
                *via = "direct";
                let tcp = connect_directly(&address).await;
                ByteStream::over(
                    tcp.map_err(|e| DialError::Unreachable(format!("cannot reach the agent at {address}: {e}")))?,
                )
            }
            (Transport::Konnectivity(proxy), Reach::AnyTransport, _) => {
                *via = "konnectivity";
                let envoy = || Address::new(cluster.service_proxy_host(), AGENT_PORT).map_err(|e| e.to_string());
                let destination = if let DialTarget::Raw(address) = target { Ok(address.clone()) } else { envoy() };
                let channel = konnectivity::dial(&proxy, &destination.map_err(DialError::Unreachable)?).await;
                channel
                    .map_err(|e| DialError::Unreachable(format!("the konnectivity server {}: {e}", proxy.address)))?
            }
            _ => {
                *via = "builtin";
                self.await_tunnel(cluster, &id, target).await?
            }
        };
        Ok(channel.until(lease.until).holding((lease.place, user)))
    }

    async fn await_tunnel(
        &self,
        cluster: &ClusterName,
        id: &EnrolmentId,
        target: &DialTarget,
    ) -> Result<ByteStream, DialError> {
        let give_up = Instant::now() + WAIT;
        let mut changes = self.directory.changes();
        loop {
            let (error, waited) = match self.try_tunnels(cluster, id, target, true).await {
                Err(error @ DialError::Offline) => (error, timeout_at(give_up, changed(&mut changes)).await),
                Err(error @ DialError::Unreachable(_)) => (error, timeout_at(give_up, sleep(RETRY)).await),
                outcome => return outcome,
            };
            if waited.is_err() || Instant::now() >= give_up {
                return Err(error);
            }
        }
    }

    async fn try_tunnels(
        &self,
        cluster: &ClusterName,
        id: &EnrolmentId,
        target: &DialTarget,
        with_peers: bool,
    ) -> Result<ByteStream, DialError> {
        let attempt = |Path { sender, peer }| async move {
            let request = protocol::connect_request(target);
            let request = if peer.is_some() { peer_protocol::forwarded(request, cluster, id) } else { request };
            Ok(protocol::connect(sender, request).await?.holding(peer.filter(|_| !target.is_control())))
        };
        let attempts = self.directory.paths(cluster, id, target, with_peers).into_iter().map(attempt).collect();
        first_success(attempts, STAGGER).await.map_err(|errors: Vec<ConnectError>| {
            // An agent's own answer says the most.
            match errors.into_iter().max_by_key(|error| matches!(error, ConnectError::Rejected(_))) {
                Some(ConnectError::Rejected(why)) => DialError::Rejected(why),
                Some(ConnectError::Path(why)) => DialError::Unreachable(format!("the tunnel failed: {why}")),
                None => DialError::Offline,
            }
        })
    }
}

/// The agent's Service lists pods that are starting too, and each new connection may meet another pod.
async fn connect_directly(address: &Address) -> io::Result<TcpStream> {
    let pauses = ConstantBuilder::new().with_delay(RETRY).with_max_times((WAIT / 2).div_duration_f64(RETRY) as usize);
    (|| wire::connect(address)).retry(pauses).when(|error| error.kind() == io::ErrorKind::ConnectionRefused).await
}

#[cfg(test)]
mod tests {
    use tokio::net::TcpSocket;

    use super::*;

    #[tokio::test]
    async fn a_direct_dial_gets_past_a_pod_that_does_not_listen_yet_but_does_give_up() {
        let pod = TcpSocket::new_v4().unwrap();
        pod.bind(([127, 0, 0, 1], 0).into()).unwrap();
        let address = pod.local_addr().unwrap().into();
        assert_eq!(connect_directly(&address).await.unwrap_err().kind(), io::ErrorKind::ConnectionRefused);
        let start_listening = async {
            wire::connect(&address).await.unwrap_err();
            pod.listen(1).unwrap()
        };
        let (dialled, _listener) = tokio::join!(biased; connect_directly(&address), start_listening);
        dialled.unwrap();
    }
}
