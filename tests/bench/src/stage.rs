//! Everything that runs during the benchmark: the fleet, what it is held against, the Service and the callers.

use std::net::Ipv4Addr;

use anyhow::Result;
use serde_json::json;
use spokegate_tests::{Authority, Fleet, Task, TokenIssuer, eventually, usage::pids};

use crate::{
    backend, bare, relay,
    route::{Endpoint, LIST, Route, SERVICE, Way, bearer},
    rows::Row,
};

const ANY_PORT: (Ipv4Addr, u16) = (Ipv4Addr::LOCALHOST, 0);

const IMPERSONATOR: &str = "\
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: as-bob}
rules: [{apiGroups: [''], resources: [users], resourceNames: [bob], verbs: [impersonate]}]
";

pub struct Stage {
    pub routes: Vec<Route>,
    /// Other ways to sign in to Spokegate, for the ConfigMap list.
    pub identities: Vec<(Row, Endpoint)>,
    /// The two processes of the agent's pod.
    pub agent: Vec<u32>,
    /// The names of 1,000 hub users.
    pub crowd: Vec<String>,
    _servers: (Vec<Task>, [bare::BareEnvoys; 2], TokenIssuer),
    pub fleet: Fleet,
}

impl Stage {
    pub async fn start(workers: usize) -> Result<Self> {
        let issuer = TokenIssuer::start()?;
        let crowd: Vec<String> = (0..1000).map(|number| format!("caller-{number}")).collect();
        let groups: Vec<String> = (1..500).map(|number| format!("engineering-team-{number}")).collect();
        let groups: Vec<&str> = groups.iter().map(String::as_str).chain(["dev"]).collect();
        let builder = Fleet::builder()
            .name("bench")
            .workers(workers)
            .hub_values(json!({"authentication": {"jwt": [issuer.authenticator]}}))
            // An audit log would slow the API server, and so flatter every proxy before it.
            .api_flags("cluster1", &["--audit-log-path="])
            .user("cluster1", "alice", &["dev", "ops"])
            .user("hub", "joiner", &groups);
        let fleet = crowd.iter().fold(builder, |builder, name| builder.user("hub", name, &["dev"])).start().await?;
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

        let bare = bare::start(Way::BareEnvoys, &fleet, api, service_address, workers).await?;
        let skeleton = bare::start(Way::Skeleton, &fleet, api, service_address, workers).await?;
        let agent = cluster.agent.pod(0);
        let (hub_pod, agent) = (fleet.hub.pod(0), pids([&agent.envoy, &agent.sidecar])?);
        let gateway = Endpoint::tls(fleet.client(), fleet.users_address, fleet.alice()).below("/cluster1");
        let through = |way, envoys: &bare::BareEnvoys| {
            let endpoint = Endpoint::tls(envoys.client.clone(), envoys.address, api.token("alice"));
            anyhow::Ok(Route { way, api: endpoint.clone(), service: endpoint, proxies: pids(&envoys.processes)? })
        };
        let routes = vec![
            Route {
                way: Way::Direct,
                api: Endpoint::tls(api.client(), api.address, api.token("alice")),
                service: Endpoint::plain(service_address, bearer(api.token("alice"))),
                proxies: Vec::new(),
            },
            through(Way::BareEnvoys, &bare)?,
            through(Way::Skeleton, &skeleton)?,
            Route {
                way: Way::Spokegate,
                api: gateway.clone(),
                service: gateway.below(SERVICE),
                proxies: [pids([&hub_pod.envoy, &hub_pod.sidecar])?, agent.clone()].concat(),
            },
        ];

        let (with_certificate, certified) =
            relay::speaking_tls(fleet.client().certificate(&callers_ca.client("carol", &["dev"])?))?;
        let (without_certificate, uncertified) = relay::speaking_tls(fleet.client())?;
        let as_bob = [bearer(fleet.alice()), vec![("Impersonate-User", "bob".into())]].concat();
        let identities = vec![
            (Row::Oidc, gateway.called_by([bearer(&issuer.token)])),
            (Row::Impersonated, gateway.called_by([as_bob])),
            (Row::Groups, gateway.called_by([bearer(hub.token("joiner"))])),
            (Row::Crowd, gateway.called_by(crowd.iter().map(|name| bearer(hub.token(name))))),
            (Row::Relayed, Endpoint::plain(uncertified, bearer(fleet.alice())).below("/cluster1")),
            (Row::Certificate, Endpoint::plain(certified, Vec::new()).below("/cluster1")),
        ];

        for (row, endpoint) in &identities {
            eventually(row.title(), || endpoint.length_of(LIST)).await?;
        }
        for route in &routes {
            eventually("the Service answers", || route.service.length_of("/bytes/1")).await?;
        }
        let servers = (vec![service, with_certificate, without_certificate], [bare, skeleton], issuer);
        Ok(Self { routes, identities, agent, crowd, _servers: servers, fleet })
    }
}

impl Drop for Stage {
    /// The audit log has grown by a line for every request.
    fn drop(&mut self) {
        let _ = std::fs::remove_file(self.fleet.logs().join("hub-0-envoy.out"));
    }
}
