//! A hub's engine and an agent's, one after the other.

use super::*;

/// A hub that knows alice, and the agent of `cluster1`.
pub(super) struct Gateway {
    pub(super) hub: HubConfig,
    pub(super) hub_servers: MockServers,
    pub(super) agent: AgentConfig,
    pub(super) agent_servers: MockServers,
}

impl Gateway {
    pub(super) fn new() -> Self {
        let capabilities = [Capability::BuiltInNames].into();
        let route = SpokeRoute { server_name: Some("agent.test".into()), capabilities, ..SpokeRoute::default() };
        let hub = HubConfig {
            impersonation: true,
            service_proxy: true,
            audit: true,
            cache_seconds: 10,
            expired_stream_grace_seconds: 100,
            ..HubConfig::default()
        };
        let agent = AgentConfig { cluster: "cluster1".into(), impersonation: true, ..AgentConfig::default() };
        let fleet = Fleet { spokes: [("cluster1".parse().unwrap(), route)].into(), ..Fleet::default() };
        let gw = Self {
            hub,
            hub_servers: MockServers { fleet, ..MockServers::default() },
            agent,
            agent_servers: MockServers::default(),
        };
        gw.with_alice(json!({"username": "alice", "groups": ["dev", "system:authenticated"]}))
    }

    pub(super) fn with_alice(mut self, user: Value) -> Self {
        self.hub_servers.users.insert("hub-secret".into(), user);
        self
    }

    /// Sets the agent's `passThrough`, as also reported to the hub.
    pub(super) fn with_pass_through(mut self, value: Value) -> Self {
        let allowed: PassThrough = serde_json::from_value(value).unwrap();
        self.agent.pass_through = allowed.clone();
        self.spoke().pass_through = Some(PassThroughRoute { allowed, keys_digest: "digest".into() }.into());
        self
    }

    pub(super) fn with_pass_through_all(self) -> Self {
        self.with_pass_through(json!({"all": true}))
    }

    pub(super) fn with_gate(mut self, allowed: &str) -> Self {
        (self.hub.gate, self.hub_servers.allowed) = (true, vec![allowed.into()]);
        self
    }

    pub(super) fn spoke(&mut self) -> &mut SpokeRoute {
        self.hub_servers.fleet.spokes.get_mut("cluster1").unwrap()
    }

    pub(super) fn hub_engine(&self) -> Engine {
        let mut engine = Engine::new(FilterConfig::Hub(self.hub.clone()));
        self.hub_servers.send_snapshot(&mut engine, NOW);
        engine
    }

    /// The headers that the hub forwards, or the status code of its denial.
    pub(super) fn through_hub(&mut self, request: Request) -> Result<Headers, u16> {
        self.hub_servers.forward(FilterConfig::Hub(self.hub.clone()), request)
    }

    /// The headers that the agent forwards, or the status code of a denial.
    pub(super) fn call<V: AsRef<[u8]>>(&mut self, url: &str, more: &[(&str, V)]) -> Result<Headers, u16> {
        let mut headers = self.through_hub(request(url, more))?;
        assert_eq!(texts(&headers, ROUTE), ["agent"]);
        headers.remove(ROUTE);
        self.agent_servers.forward(FilterConfig::Agent(self.agent.clone()), Request { headers, ..Request::default() })
    }

    pub(super) fn code(&mut self, url: &str, more: &[(&str, &str)]) -> u16 {
        self.call(url, more).err().unwrap_or(200)
    }

    pub(super) fn token_code(&mut self, token: &str) -> u16 {
        self.call(API, &bearer(token)).err().unwrap_or(200)
    }
}
