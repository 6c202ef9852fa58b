//! Users with a client certificate, who have no right on the hub's API server, and their policies.

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use spokegate_tests::*;
use tokio::sync::OnceCell;

pub const POLICIES: &str = "/apis/spokegate.io/v1alpha1/accesspolicies";
pub const OBJECTS: &str = "/apis/spokegate.io/v1alpha1/accessrequests";
pub const REQUESTS: &str = "/_fleet/access/requests";

/// `cluster2` takes any token of its own.
pub static FLEET: SharedFleet = SharedFleet::new(|| {
    let access = json!({"access": {"clusterRoles": ["view", "admin"], "namespaces": ["demo"]}});
    let builder = Fleet::builder().clusters(2).hub_replicas(2).agent_values(access);
    let builder = builder.agent_values_for("cluster2", json!({"passThrough": {"all": true}}));
    builder.spoke_spec("cluster2", json!({"passThrough": "all"}))
});
static AUTHORITIES: OnceCell<[Authority; 2]> = OnceCell::const_new();

pub struct Person {
    pub name: String,
    pub client: Client,
    credential: Option<Credential>,
}

/// One test's policy, whose name is in those of its users and groups too.
pub struct Team {
    pub fleet: &'static Fleet,
    pub name: &'static str,
    pub requester: Person,
    pub lead: Person,
}

impl Person {
    /// `authority` is 0 or 1.
    pub async fn new(fleet: &Fleet, authority: usize, name: &str, groups: &[&str]) -> Result<Self> {
        let trusted = AUTHORITIES.get_or_try_init(|| async {
            let authorities = [Authority::new("requests staff")?, Authority::new("requests partners")?];
            for authority in &authorities {
                fleet.trust_callers_of(authority).await?;
                for pod in fleet.hub.pods() {
                    let client = fleet.client().at(pod.addresses.users).certificate(&authority.client("anyone", &[])?);
                    eventually("the CA is trusted", || async { client.get(REQUESTS).send().await?.ok() }).await?;
                }
            }
            anyhow::Ok(authorities)
        });
        let credential = trusted.await?[authority].client(name, groups)?;
        Ok(Self { name: name.into(), client: fleet.client().certificate(&credential), credential: Some(credential) })
    }

    pub async fn service_account(fleet: &Fleet, name: &str) -> Result<Self> {
        let client = fleet.client().token(fleet.hub_api.service_account_token("default", name, &[]).await?);
        Ok(Self { name: format!("system:serviceaccount:default:{name}"), client, credential: None })
    }

    pub async fn ask(&self, body: Value) -> Result<HttpResponse> {
        self.client.post(REQUESTS).json(&body).send().await
    }

    pub async fn act(&self, request: &str, verb: &str) -> Result<HttpResponse> {
        self.client.post(format!("{REQUESTS}/{request}/{verb}")).json(&json!({})).send().await
    }

    pub async fn get(&self, request: &str) -> Result<HttpResponse> {
        self.client.get(format!("{REQUESTS}/{request}")).send().await
    }

    pub async fn sees(&self, request: &str) -> Result<bool> {
        let list = self.client.get(REQUESTS).send().await?.ok()?;
        Ok(list["requests"].as_array().context("no list")?.iter().any(|item| item["name"] == request))
    }

    /// With a context that leads through the gateway to `cluster2`.
    pub fn cli(&self, fleet: &Fleet) -> Result<Tool> {
        let credential = self.credential.as_ref().context("no certificate")?;
        let file = |suffix: &str, text: &str| fleet.file(&format!("{}.{suffix}", hex::encode(&self.name)), text);
        let (certificate, key) = (file("crt", &credential.chain_pem)?, file("key", &credential.key_pem)?);
        let user = json!({"client-certificate": certificate, "client-key": key});
        let config = kubeconfig("cluster2", fleet.users_address, &fleet.ca_file(), user);
        let config = config.replace(&fleet.url(), &format!("{}/cluster2", fleet.url()));
        Ok(fleet.spokegate().env("KUBECONFIG", file("kubeconfig", &config)?))
    }
}

impl Team {
    /// Its policy lends `view` in `demo` on every cluster, for up to 4 h.
    pub async fn new(name: &'static str, approvals: u8) -> Result<Self> {
        let fleet = FLEET.get().await?;
        let (members, leads) = (format!("{name}-members"), format!("{name}-leads"));
        let requester = Person::new(fleet, 0, &format!("{name}-requester"), &[&members, &leads]).await?;
        let lead = Person::new(fleet, 0, &format!("{name}-lead"), &[&leads]).await?;
        let team = Self { fleet, name, requester, lead };
        team.create_policy(approvals).await?;
        Ok(team)
    }

    pub async fn create_policy(&self, approvals: u8) -> Result<Value> {
        let name = self.name;
        let spec = json!({
            "subjects": {"groups": [format!("{name}-members")]},
            "allClusters": true,
            "role": {"clusterRole": "view", "namespaces": ["demo"]},
            "request": {"maxDuration": "4h", "approvals": approvals, "approvers": {"groups": [format!("{name}-leads")]}},
        });
        let (version, metadata) = ("spokegate.io/v1alpha1", json!({"name": name}));
        let policy = json!({"apiVersion": version, "kind": "AccessPolicy", "metadata": metadata, "spec": spec});
        self.fleet.hub_api.create(POLICIES, policy).await
    }

    pub async fn change_policy(&self, spec: Value) -> Result<Value> {
        self.fleet.hub_api.patch(format!("{POLICIES}/{}", self.name), json!({"spec": spec})).await
    }

    pub async fn another_lead(&self, authority: usize, name: &str) -> Result<Person> {
        let (name, leads) = (format!("{}-{name}", self.name), format!("{}-leads", self.name));
        Person::new(self.fleet, authority, &name, &[&leads]).await
    }

    /// The new request's name.
    pub async fn request(&self) -> Result<String> {
        self.request_with(json!({})).await
    }

    pub async fn request_with(&self, mut body: Value) -> Result<String> {
        body["policy"] = self.name.into();
        body.as_object_mut().context("no object")?.entry("reason").or_insert("INC-42".into());
        Ok(self.requester.ask(body).await?.ok()?["name"].as_str().context("no name")?.into())
    }

    pub async fn stored(&self, request: &str) -> Result<Value> {
        self.fleet.hub_api.get(format!("{OBJECTS}/{request}")).await
    }

    /// The status, once the API server has it in that state.
    pub async fn wait_for_state(&self, request: &str, state: &str) -> Result<Value> {
        let has_state = || async {
            let status = self.stored(request).await?["status"].take();
            ensure!(status["state"] == state, "{status}");
            Ok(status)
        };
        eventually(&format!("{request} is {state}"), has_state).await
    }

    /// Until the requester's list of ConfigMaps in `demo` gets this code.
    pub async fn wait_for_code(&self, cluster: &str, code: u16) -> Result<()> {
        eventually(&format!("{cluster} answers {code}"), || async {
            let response = self.read(cluster).await?;
            ensure!(response.status == code, "{response:?}");
            Ok(())
        })
        .await
    }

    pub async fn read(&self, cluster: &str) -> Result<HttpResponse> {
        self.requester.client.get(format!("/{cluster}/api/v1/namespaces/demo/configmaps")).send().await
    }

    /// The notes of a request's Events, once there is one for each of `reasons`, in that order.
    pub async fn events(&self, request: &str, reasons: &[&str]) -> Result<Vec<String>> {
        let path = format!("/api/v1/events?fieldSelector=involvedObject.name={request}");
        eventually("the Events are written", || async {
            let list = self.fleet.hub_api.get(&path).await?;
            let items = list["items"].as_array().context("no items")?;
            let note =
                |reason: &&str| items.iter().find(|it| it["reason"] == *reason)?["message"].as_str().map(Into::into);
            reasons.iter().map(note).collect::<Option<_>>().with_context(|| list.to_string())
        })
        .await
    }
}
