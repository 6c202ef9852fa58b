//! The lab's network. It has no external route, and the managed cluster is behind NAT.
//!
//! ```text
//! hub 10.200.1.2 ── 10.200.1.1 lab 10.200.2.1 ── 10.200.2.2 cluster1
//! ```

use std::net::Ipv4Addr;

use anyhow::Result;

use super::commands::shell;

pub const SERVICES: &str = "10.96.0.0/16";
pub const API_SERVICE: &str = "10.96.0.1";
/// The address of the hub's Services of type LoadBalancer.
pub const BALANCER: Ipv4Addr = Ipv4Addr::new(10, 200, 1, 100);

#[derive(Clone, Copy)]
pub struct Site {
    pub name: &'static str,
    number: u8,
}

pub const HUB: Site = Site { name: "hub", number: 1 };
pub const CLUSTER1: Site = Site { name: "cluster1", number: 2 };
pub const SITES: [Site; 2] = [HUB, CLUSTER1];

impl Site {
    pub fn address(self) -> Ipv4Addr {
        Ipv4Addr::new(10, 200, self.number, 2)
    }

    pub fn pods(self) -> String {
        format!("10.210.{}.0/24", self.number)
    }

    fn router(self) -> Ipv4Addr {
        Ipv4Addr::new(10, 200, self.number, 1)
    }
}

pub fn build() -> Result<()> {
    shell("ip link set lo up; echo 1 > /proc/sys/net/ipv4/ip_forward")?;
    for site in SITES {
        let (name, address, router, pods) = (site.name, site.address(), site.router(), site.pods());
        shell(&format!(
            "ip netns add {name}
             ip link add {name} type veth peer name eth0 netns {name}
             ip address add {router}/24 dev {name}
             ip link set {name} up
             ip route add {pods} via {address}
             ip -n {name} address add {address}/24 dev eth0
             ip -n {name} link set eth0 up
             ip -n {name} link set lo up
             ip -n {name} route add {SERVICES} dev eth0"
        ))?;
    }
    let (hub, router) = (HUB.address(), CLUSTER1.router());
    shell(&format!(
        "ip route add {BALANCER} via {hub}
         ip -n cluster1 route add {BALANCER} via {router}
         iptables -t nat -A POSTROUTING -o hub -j MASQUERADE
         iptables -A FORWARD -i hub -m conntrack --ctstate NEW -j REJECT"
    ))
}
