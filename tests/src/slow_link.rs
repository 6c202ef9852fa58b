//! A long, narrow link between the hub's side and a cluster's, which counts bytes and round trips.
//!
//! In each direction all connections share one bottleneck with a FIFO queue. A sender is read only while that queue has
//! room, through a small receive buffer, so what does not fit waits in the sender's own socket, as it does behind TCP's
//! congestion window. The link loses nothing, and has no slow start. It runs on threads, whose sleep is exact.

use std::{
    io::{self, Read, Write},
    net::{Ipv4Addr, Shutdown, SocketAddr, TcpStream},
    sync::{
        Arc, Condvar, Mutex,
        atomic::{AtomicU64, Ordering::Relaxed},
        mpsc,
    },
    thread,
    time::{Duration, Instant},
};

use anyhow::Result;
use socket2::{Domain, Socket, Type};

use crate::{ForwardProxy, Task};

/// Loopback's own segments of 64 KiB would not fit the receive buffer.
const SEGMENT_BYTES: u32 = 1448;
const RECEIVE_BUFFER_BYTES: usize = 8 << 10;
const READ_BYTES: usize = 4 << 10;

#[derive(Clone, Copy)]
pub struct LinkShape {
    pub round_trip: Duration,
    pub bytes_per_second: f64,
    pub queue: Duration,
}

pub struct SlowLink {
    shape: LinkShape,
    to_cluster: Arc<Direction>,
    to_hub: Arc<Direction>,
}

/// One address on one side of the link, which leads to a server on the other.
pub struct LinkPort {
    pub address: SocketAddr,
    bytes: Arc<AtomicU64>,
    _server: Task,
}

#[derive(Default)]
struct Direction {
    /// When the bottleneck will have sent all that it has.
    busy_until: Mutex<Option<Instant>>,
    /// How many more bytes may pass. `None` is any number.
    allowance: Mutex<Option<usize>>,
    allowed: Condvar,
    /// A Lamport clock: the longest chain of crossings, each sent after the last had arrived, that has ended this way.
    crossings: AtomicU64,
}

impl SlowLink {
    pub fn new(shape: LinkShape) -> Self {
        Self { shape, to_cluster: Arc::default(), to_hub: Arc::default() }
    }

    /// For a client on the hub's side.
    pub fn to_cluster(&self, server: SocketAddr) -> Result<LinkPort> {
        self.port(server, self.to_cluster.clone(), self.to_hub.clone())
    }

    /// For an agent, which must dial through the proxy: its URL is the last of the result.
    pub fn to_hub(&self, tunnels: SocketAddr) -> Result<(LinkPort, ForwardProxy, String)> {
        let proxy = ForwardProxy::start(tunnels, Duration::ZERO)?;
        let port = self.port(proxy.address, self.to_hub.clone(), self.to_cluster.clone())?;
        let url = proxy.url().replace(&proxy.address.to_string(), &port.address.to_string());
        Ok((port, proxy, url))
    }

    /// Lets only so many more bytes pass towards the hub. `None` lifts the limit.
    pub fn allow_to_hub(&self, bytes: Option<usize>) {
        *self.to_hub.allowance.lock().unwrap() = bytes;
        self.to_hub.allowed.notify_all();
    }

    /// How many round trips `work` on the hub's side had to wait for, whatever the machine's speed.
    pub async fn round_trips<T>(&self, work: impl Future<Output = Result<T>>) -> Result<(T, f64)> {
        let start = self.to_hub.crossings.load(Relaxed).max(self.to_cluster.crossings.load(Relaxed));
        self.to_hub.crossings.fetch_max(start, Relaxed);
        let result = work.await?;
        Ok((result, ((self.to_hub.crossings.load(Relaxed) - start) / 2) as f64))
    }

    fn port(&self, server: SocketAddr, forward: Arc<Direction>, back: Arc<Direction>) -> Result<LinkPort> {
        let listener = socket()?;
        listener.bind(&SocketAddr::from((Ipv4Addr::LOCALHOST, 0)).into())?;
        listener.listen(128)?;
        listener.set_nonblocking(true)?;
        let listener = std::net::TcpListener::from(listener);
        let (address, bytes) = (listener.local_addr()?, Arc::<AtomicU64>::default());
        let path = Path { shape: self.shape, forward, back, bytes: bytes.clone() };
        let accept = async move {
            let Ok(listener) = tokio::net::TcpListener::from_std(listener) else { return };
            while let Ok(client) = listener.accept().await.and_then(|(client, _)| client.into_std()) {
                let path = path.clone();
                thread::spawn(move || path.connect(client, server));
            }
        };
        Ok(LinkPort { address, bytes, _server: Task::spawn(accept) })
    }
}

impl LinkPort {
    /// The TCP payload that crosses the link through this port during `work`, in both directions.
    pub async fn bytes_of<T>(&self, work: impl Future<Output = Result<T>>) -> Result<(T, usize)> {
        let before = self.bytes.load(Relaxed);
        let result = work.await?;
        Ok((result, (self.bytes.load(Relaxed) - before) as usize))
    }
}

fn socket() -> io::Result<Socket> {
    let socket = Socket::new(Domain::IPV4, Type::STREAM, None)?;
    socket.set_tcp_mss(SEGMENT_BYTES)?;
    socket.set_recv_buffer_size(RECEIVE_BUFFER_BYTES)?;
    socket.set_tcp_nodelay(true)?;
    Ok(socket)
}

fn sleep_until(time: Instant) {
    thread::sleep(time.saturating_duration_since(Instant::now()));
}

#[derive(Clone)]
struct Path {
    shape: LinkShape,
    forward: Arc<Direction>,
    back: Arc<Direction>,
    bytes: Arc<AtomicU64>,
}

impl Path {
    fn connect(self, client: TcpStream, address: SocketAddr) -> io::Result<()> {
        client.set_nonblocking(false)?;
        // TCP's handshake.
        let crossings = self.back.crossings.load(Relaxed);
        thread::sleep(self.shape.round_trip);
        self.back.crossings.fetch_max(crossings + 2, Relaxed);
        let server = socket()?;
        server.connect(&address.into())?;
        let server = TcpStream::from(server);
        let reverse = Self { forward: self.back.clone(), back: self.forward.clone(), ..self.clone() };
        thread::scope(|threads| {
            threads.spawn(|| reverse.carry(&server, &client));
            self.carry(&client, &server);
        });
        Ok(())
    }

    fn carry(&self, mut from: &TcpStream, mut to: &TcpStream) {
        let (in_flight, arrivals) = mpsc::channel::<(Instant, u64, Vec<u8>)>();
        thread::scope(|threads| {
            threads.spawn(move || {
                for (arrival, crossings, data) in arrivals {
                    sleep_until(arrival);
                    self.forward.crossings.fetch_max(crossings, Relaxed);
                    if to.write_all(&data).is_err() {
                        break;
                    }
                }
                let _ = to.shutdown(Shutdown::Write);
            });
            let mut buffer = [0; READ_BYTES];
            while let Ok(length @ 1..) = from.read(&mut buffer) {
                let crossings = self.back.crossings.load(Relaxed) + 1;
                let departure = self.forward.enqueue(length, self.shape.bytes_per_second);
                self.bytes.fetch_add(length as u64, Relaxed);
                if in_flight.send((departure + self.shape.round_trip / 2, crossings, buffer[..length].into())).is_err()
                {
                    break;
                }
                sleep_until(departure - self.shape.queue);
            }
            drop(in_flight);
        });
    }
}

impl Direction {
    /// Returns when the bottleneck will have sent these bytes.
    fn enqueue(&self, length: usize, bytes_per_second: f64) -> Instant {
        let is_held = |allowance: &mut Option<usize>| allowance.is_some_and(|left| left < length);
        if let Some(left) = &mut *self.allowed.wait_while(self.allowance.lock().unwrap(), is_held).unwrap() {
            *left -= length;
        }
        let (mut busy_until, now) = (self.busy_until.lock().unwrap(), Instant::now());
        let start = busy_until.map_or(now, |until| until.max(now));
        *busy_until.insert(start + Duration::from_secs_f64(length as f64 / bytes_per_second))
    }
}
