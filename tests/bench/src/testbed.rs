//! Everything that runs during the benchmark: the fleet, the baselines, the Service and the callers.

use std::net::Ipv4Addr;

use anyhow::Result;
use serde_json::json;
use spokegate_tests::{Authority, Fleet, Task, TokenIssuer, eventually, usage::pids};

use crate::{
    backend, bare, relay,
    route::{Endpoint, LIST, Route, SERVICE, Variant, bearer},
    rows::Row,
};

const ANY_PORT: (Ipv4Addr, u16) = (Ipv4Addr::LOCALHOST, 0);

const IMPERSONATOR: &str = "\
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: as-bob}
rules: [{apiGroups: [''], resources: [users], resourceNames: [bob], verbs: [impersonate]}]
";

pub struct Testbed {
    pub routes: Vec<Route>,
    /// Other credentials for Spokegate, for the ConfigMap list.
    pub identities: Vec<(Row, Endpoint)>,
    /// The two processes of the agent's pod.
    pub agent: Vec<u32>,
    /// The names of 1,000 hub users.
    pub callers: Vec<String>,
    _servers: (Vec<Task>, [bare::BareEnvoys; 2], TokenIssuer),
    pub fleet: Fleet,
}

impl Testbed {
    pub async fn start(workers: usize) -> Result<Self> {
        let issuer = TokenIssuer::start()?;
        let callers: Vec<String> = (0..1000).map(|number| format!("caller-{number}")).collect();
        let groups: Vec<String> = (1..500).map(|number| format!("engineering-team-{number}")).collect();
        let groups: Vec<&str> = groups.iter().map(String::as_str).chain(["dev"]).collect();
        let builder = Fleet::builder()
            .name("bench")
            .workers(workers)
            .hub_values(json!({"authentication": {"jwt": [issuer.authenticator]}}))
            // An audit log would slow the API server, and so hide the overhead of every proxy.
            .api_flags("cluster1", &["--audit-log-path="])
            .user("cluster1", "alice", &["dev", "ops"])
            .user("hub", "many-groups", &groups);
        let fleet = callers.iter().fold(builder, |builder, name| builder.user("hub", name, &["dev"])).start().await?;
        let (hub, cluster) = (&fleet.hub_api, fleet.cluster("cluster1"));
        let api = &cluster.api;

        let (service, service_address) = backend::start(ANY_PORT.into())?;
        api.external_service("demo", "bench", service_address.port()).await?;
        fleet.expose("- {namespace: demo, service: bench, protocol: http, access: rbac}").await?;
        api.apply_yaml(IMPERSONATOR).await?;
        api.bind(None, "as-bob", "User", "alice").await?;
        api.bind(Some("demo"), "view", "User", "bob").await?;
        api.bind(Some("demo"), "view", "Group", "dev").await?;
        let callers_ca = Authority::new("callers")?;
        fleet.trust_callers_of(&callers_ca).await?;

        let bare = bare::start(Variant::BareEnvoys, &fleet, api, service_address, workers).await?;
        let skeleton = bare::start(Variant::Skeleton, &fleet, api, service_address, workers).await?;
        let agent = cluster.agent.pod(0);
        let (hub_pod, agent) = (fleet.hub.pod(0), pids([&agent.envoy, &agent.sidecar])?);
        let gateway = Endpoint::tls(fleet.client(), fleet.users_address, fleet.alice()).with_prefix("/cluster1");
        let through = |variant, envoys: &bare::BareEnvoys| {
            let endpoint = Endpoint::tls(envoys.client.clone(), envoys.address, api.token("alice"));
            anyhow::Ok(Route { variant, api: endpoint.clone(), service: endpoint, proxies: pids(&envoys.processes)? })
        };
        let routes = vec![
            Route {
                variant: Variant::Direct,
                api: Endpoint::tls(api.client(), api.address, api.token("alice")),
                service: Endpoint::plain(service_address, bearer(api.token("alice"))),
                proxies: Vec::new(),
            },
            through(Variant::BareEnvoys, &bare)?,
            through(Variant::Skeleton, &skeleton)?,
            Route {
                variant: Variant::Spokegate,
                api: gateway.clone(),
                service: gateway.with_prefix(SERVICE),
                proxies: [pids([&hub_pod.envoy, &hub_pod.sidecar])?, agent.clone()].concat(),
            },
        ];

        let (with_certificate, certified) =
            relay::originate_tls(fleet.client().certificate(&callers_ca.client("carol", &["dev"])?))?;
        let (without_certificate, uncertified) = relay::originate_tls(fleet.client())?;
        let as_bob = [bearer(fleet.alice()), vec![("Impersonate-User", "bob".into())]].concat();
        let identities = vec![
            (Row::Oidc, gateway.with_callers([bearer(&issuer.token)])),
            (Row::Impersonated, gateway.with_callers([as_bob])),
            (Row::Groups, gateway.with_callers([bearer(hub.token("many-groups"))])),
            (Row::ManyCallers, gateway.with_callers(callers.iter().map(|name| bearer(hub.token(name))))),
            (Row::Relayed, Endpoint::plain(uncertified, bearer(fleet.alice())).with_prefix("/cluster1")),
            (Row::Certificate, Endpoint::plain(certified, Vec::new()).with_prefix("/cluster1")),
        ];

        for (row, endpoint) in &identities {
            eventually(row.title(), || endpoint.length_of(LIST)).await?;
        }
        for route in &routes {
            eventually("the Service responds", || route.service.length_of("/bytes/1")).await?;
        }
        let servers = (vec![service, with_certificate, without_certificate], [bare, skeleton], issuer);
        Ok(Self { routes, identities, agent, callers, _servers: servers, fleet })
    }
}

impl Drop for Testbed {
    /// The audit log has grown by a line for every request.
    fn drop(&mut self) {
        let _ = std::fs::remove_file(self.fleet.logs().join("hub-0-envoy.out"));
    }
}
