//! What each breaking change in the changelog does to a fleet, and what its upgrade step restores.
//!
//! The names here are those of the changelog's examples. A release empties the list of breaks, and this file's too.

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use spokegate_tests::*;

use crate::{
    probe::{Expect, Expect::*, Probe},
    released_fleet::{CLUSTERS, ReleasedFleet, service},
    steps::Steps,
    webhook::token_of,
};

#[derive(Clone, Copy)]
pub enum Stage {
    Released,
    /// The cluster still has the released agent.
    HubUpgraded,
    /// With the changelog's values.
    AgentUpgraded,
}

struct Case {
    /// The break's heading.
    title: &'static str,
    /// One for each of [`CLUSTERS`].
    probes: [Probe; 2],
    /// One for each [`Stage`].
    answers: [Expect; 3],
}

pub struct Breaks {
    cases: Vec<Case>,
    unaffected: Vec<(Probe, Expect)>,
}

const PASS_THROUGH: &str = "A cluster's own tokens need its owner's consent";
const UNKNOWN_CLUSTER: &str = "An unknown cluster is a 503";
const RESERVED_NAMES: &str = "Reserved names always arrive with a prefix";
const BUILT_IN_NAMES: &str = "The built-in names of distributions are reserved";
const OCM_GROUPS: &str = "Members of `open-cluster-management:*` are refused";
const SCOPES: &str = "A scoped OpenShift token works only where its scopes are enforced";
const GKE: &str = "On a GKE hub, a Google account needs `connect`";
const CROSS_SITE: &str = "Another site cannot use a browser's client certificate";

const REVOCATIONS: &str = "A revocation lasts until it is undone by name";
const SECRETS: &str = "The charts refuse a secret that is bound for a ConfigMap";

/// Its owner limits the hub, and its Spoke names a transport that cannot work.
const NARROWED: &str = "factory";
/// The changelog's step deletes its Spoke.
const RETIRED: &str = "retired";

pub fn customize(builder: Builder) -> Builder {
    let narrowed = json!({"identity": {"impersonateOnly": {"users": ["erin"]}}});
    let builder = builder.agent_values_for(NARROWED, narrowed);
    let unfiltered = json!({"identity": {"unfilteredGroups": true}});
    CLUSTERS.iter().fold(builder, |builder, cluster| builder.agent_values_for(cluster, unfiltered.clone()))
}

fn hub_user(fleet: &Fleet, user: Value) -> Client {
    fleet.client().token(token_of(&user))
}

async fn own_tokens(fleet: &Fleet, name: &'static str) -> Result<[Probe; 2]> {
    let probe = async |cluster| {
        let api = &fleet.cluster(cluster).api;
        api.create_namespace("ci").await?;
        let token = api.service_account_token("ci", name, &[]).await?;
        anyhow::Ok(Probe::whoami(name, &fleet.client().token(token)))
    };
    Ok([probe(CLUSTERS[0]).await?, probe(CLUSTERS[1]).await?])
}

impl Breaks {
    pub async fn prepare(released: &ReleasedFleet, listed: &[Break]) -> Result<Self> {
        let fleet = &released.fleet;
        let (alice, erin) = (fleet.client().token(fleet.alice()), fleet.client().certificate(&released.erin));
        let admin = fleet.client().token(fleet.hub_api.token("admin"));
        let dave = fleet.client().certificate(&released.dave);
        let aks = hub_user(fleet, json!({"username": "clusterAdmin"}));
        let ocm = hub_user(fleet, json!({"username": "addon", "groups": ["open-cluster-management:reports"]}));
        let gke =
            hub_user(fleet, json!({"username": "gina@example.com", "extra": {"iam.gke.io/user-assertion": ["a"]}}));
        let any_account =
            hub_user(fleet, json!({"username": "x@example.org", "extra": {"iam.gke.io/user-assertion": ["b"]}}));
        let scoped = |scope| {
            hub_user(fleet, json!({"username": "olga", "extra": {"scopes.authorization.openshift.io": [scope]}}))
        };
        let from_site = |site: &'static str| {
            let page = service("secure", "/");
            Probe::new(site, &erin, move |client, prefix| {
                client.get(format!("{prefix}{page}")).header("sec-fetch-site", site)
            })
        };
        for cluster in [NARROWED, RETIRED] {
            fleet.add_cluster_on(cluster, &fleet.hub_api).await?;
            fleet.join(cluster).await?;
        }
        fleet.hub_api.create_namespace("demo").await?;
        fleet.hub_api.external_service("demo", "secure", released.secure.port()).await?;
        for cluster in CLUSTERS {
            fleet.cluster(cluster).api.bind(None, "view", "User", "clusterAdmin").await?;
        }

        let (rejected, forbidden, upgrade_the_agent) =
            (Refusal(401, ""), Refusal(403, ""), Refusal(403, "upgrade the agent"));
        let deployer = User("system:serviceaccount:ci:deployer");
        let case = |title, probe: Probe, answers| Case { title, probes: [probe.clone(), probe], answers };
        let cases = vec![
            Case {
                title: PASS_THROUGH,
                probes: own_tokens(fleet, "deployer").await?,
                answers: [deployer, rejected, deployer],
            },
            Case {
                title: PASS_THROUGH,
                probes: own_tokens(fleet, "unlisted").await?,
                answers: [Success, rejected, rejected],
            },
            case(
                UNKNOWN_CLUSTER,
                Probe::new("an unknown cluster", &alice, |client, _| client.get("/unknown/version")),
                [Refusal(404, ""), Refusal(503, "unknown"), Refusal(503, "unknown")],
            ),
            case(
                UNKNOWN_CLUSTER,
                Probe::new("no cluster", &alice, |client, _| client.get("/api/v1/pods")),
                [Refusal(404, ""), Refusal(400, ""), Refusal(400, "")],
            ),
            case(
                RESERVED_NAMES,
                Probe::whoami("a hub admin", &admin),
                [Group("system:masters"), Group("system:masters"), Group("cluster:hub:system:masters")],
            ),
            case(
                BUILT_IN_NAMES,
                Probe::whoami("a built-in name", &aks),
                [User("clusterAdmin"), upgrade_the_agent, User("cluster:hub:clusterAdmin")],
            ),
            case(
                BUILT_IN_NAMES,
                Probe::get("the rights of a built-in name", &aks, "/api/v1/pods"),
                [Success, upgrade_the_agent, Success],
            ),
            case(OCM_GROUPS, Probe::whoami("an OCM group", &ocm), [User("addon"), upgrade_the_agent, User("addon")]),
            case(SCOPES, Probe::whoami("a scoped token", &scoped("user:info")), [User("olga"), forbidden, forbidden]),
            case(
                GKE,
                Probe::whoami("any Google account", &any_account),
                [Success, Refusal(403, "connect"), Refusal(403, "connect")],
            ),
            case(
                REVOCATIONS,
                Probe::whoami("a certificate whose revocation the step undoes", &dave),
                [Refusal(401, "revoked"), User("dave"), User("dave")],
            ),
            case(CROSS_SITE, from_site("cross-site"), [Success, rejected, rejected]),
        ];
        let partner = Authority::new("partner")?;
        let metadata =
            json!({"name": "partner-ca", "namespace": "spokegate", "labels": {"spokegate.io/client-ca": "true"}});
        let data = json!({"ca.crt": "", "tls.crt": partner.pem});
        fleet
            .hub_api
            .apply(json!({"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "stringData": data}))
            .await?;
        let pat = fleet.client().certificate(&partner.client("pat", &[])?);
        let unaffected = vec![
            (Probe::whoami("a certificate of a CA beside an empty ca.crt", &pat), User("pat")),
            (Probe::get("the rights of a hub admin", &admin, "/api/v1/namespaces/default/secrets"), Success),
            (Probe::whoami("a Google account that the step lets connect", &gke), User("gina@example.com")),
            (Probe::whoami("a token with the scope user:full", &scoped("user:full")), User("olga")),
            (from_site("none"), Success),
        ];

        let checked: Vec<&str> = cases.iter().map(|case| case.title).chain([SECRETS]).collect();
        for title in &checked {
            ensure!(listed.iter().any(|each| each.title == *title), "CHANGELOG.md has no break {title:?}");
        }
        for Break { title, steps, .. } in listed {
            let is_tested = !steps.is_empty() || checked.contains(&title.as_str());
            ensure!(is_tested, "the break {title:?} has neither a step to run nor a check here");
        }
        Ok(Self { cases, unaffected })
    }

    /// The requests that a breaking change would fail without its upgrade step. They are part of the load.
    pub fn probes(&self) -> Vec<(Probe, Expect)> {
        self.unaffected.clone()
    }

    pub async fn check(&self, cluster: &str, stage: Stage) -> Result<()> {
        for case in &self.cases {
            for (_, probe) in CLUSTERS.iter().zip(&case.probes).filter(|(name, _)| **name == cluster) {
                probe.wait_for(cluster, case.answers[stage as usize]).await?;
            }
        }
        Ok(())
    }
}

/// The last release serves such a Spoke over `builtin`.
pub async fn misconfigure_a_transport(released: &ReleasedFleet) -> Result<()> {
    let fleet = &released.fleet;
    let spec =
        json!({"transport": "konnectivity", "konnectivity": {"address": fleet.free_address()?, "secretName": "lost"}});
    fleet.hub_api.patch(format!("{SPOKES}/{NARROWED}"), json!({"spec": spec})).await?;
    fleet.wait_for_reason(NARROWED, "Ready", "Invalid").await?;
    fleet.wait_until_served(NARROWED).await
}

/// The breaks that no request to [`CLUSTERS`] shows. The hub is upgraded, and the steps have run.
pub async fn check_others(released: &ReleasedFleet, steps: &Steps) -> Result<()> {
    check_deletion_guard(&released.fleet).await?;
    check_narrowed_agent(released, steps).await?;
    check_secrets_in_values(&released.version).await
}

async fn check_deletion_guard(fleet: &Fleet) -> Result<()> {
    let refusal = fleet.hub_api.kubectl().fails(["delete", "spoke", CLUSTERS[1], "--dry-run=server"]).await?;
    ensure!(refusal.contains("Suspend it first"), "{refusal}");
    fleet.cluster(RETIRED).agent.pod(0).kill();
    ensure!(fleet.spoke(RETIRED).await.is_err(), "the step has not deleted its Spoke");
    Ok(())
}

/// erin has no permission on the Service, whose entry has `access: authenticated`.
async fn check_narrowed_agent(released: &ReleasedFleet, steps: &Steps) -> Result<()> {
    let (fleet, agent) = (&released.fleet, &released.fleet.cluster(NARROWED).agent);
    let probe = Probe::get("a Service", &fleet.client().certificate(&released.erin), service("secure", "/"));
    probe.wait_for(NARROWED, Success).await?;

    agent.set_version(Version::current()?);
    let refusal = agent.configure(json!({})).await.err().context("the chart takes one list alone")?;
    ensure!(refusal.to_string().contains("identity.impersonateOnly.groups"), "{refusal}");

    steps.helm_upgrade(agent, Chart::Agent).await?;
    let old = agent.pod(0);
    agent.add_pod().await?;
    agent.remove_pod(&old).await?;
    probe.wait_for(NARROWED, Success).await
}

async fn check_secrets_in_values(released: &Version) -> Result<()> {
    let ca = Authority::new("services")?;
    let values = |pem: &str| json!({"exposedServices": [{"namespace": "demo", "service": "web", "ca": pem}]});
    let with_key = values(&format!("{}{}", ca.pem, ca.issuer.key().serialize_pem()));
    Chart::Hub.render_from(&released.charts, "spokegate", &with_key).await?;
    let refusal = Chart::Hub.render("spokegate", &with_key).await.err().context("the chart takes a private key")?;
    ensure!(refusal.to_string().contains("private key"), "{refusal}");
    Chart::Hub.render("spokegate", &values(&ca.pem)).await.map(drop)
}
