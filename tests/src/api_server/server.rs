//! Starts an API server, and gives its clients and its audit log.

use std::{
    collections::BTreeMap,
    fs,
    net::SocketAddr,
    path::{Path, PathBuf},
    sync::Mutex,
};

use anyhow::Result;
use serde_json::{Value, json};

use crate::{Authority, Client, Credential, Etcd, Process, Sandbox, Tool, tools};

const FLAGS: &[&str] = &[
    "--authorization-mode=RBAC",
    // The same on every cluster, as it is in real fleets.
    "--service-account-issuer=https://kubernetes.default.svc.cluster.local",
    "--service-cluster-ip-range=10.96.0.0/16",
    "--bind-address=127.0.0.1",
    "--advertise-address=127.0.0.1",
    // It would publish that address, and loopback is no valid endpoint.
    "--endpoint-reconciler-type=none",
    // etcd 3.4 cannot serve it.
    "--feature-gates=WatchList=false",
    "--profiling=false",
];

/// The API server's own calls would be most of the log.
const AUDIT_POLICY: &str = "\
apiVersion: audit.k8s.io/v1
kind: Policy
omitStages: [RequestReceived]
rules:
  - {level: None, users: ['system:apiserver']}
  - {level: Metadata}
";

#[derive(Clone, Default)]
pub struct ApiOptions {
    /// They come last, so they override ours.
    pub flags: Vec<String>,
    /// Users with a static token, and their groups. `admin` is always there.
    pub users: BTreeMap<String, Vec<String>>,
}

pub struct ApiServer {
    pub name: String,
    pub address: SocketAddr,
    /// Signs its serving certificate, and the client certificates that it accepts.
    pub authority: Authority,
    pub ca_file: PathBuf,
    /// Of `admin`.
    pub kubeconfig: PathBuf,
    pub process: Process,
    pub(crate) serving: Credential,
    tokens: BTreeMap<String, String>,
    audit_log: PathBuf,
    kubectl: Tool,
    /// Each group version's resources, as last discovered.
    pub(super) resources: Mutex<BTreeMap<String, Value>>,
}

impl ApiServer {
    /// Starts a new one, and waits until it is ready for use.
    pub async fn launch(sandbox: &Sandbox, etcd: &Etcd, name: &str, mut options: ApiOptions) -> Result<Self> {
        let address = sandbox.free_address()?;
        let authority = Authority::new(&format!("{name}-ca"))?;
        let serving = authority.server(&["127.0.0.1", "localhost", "kubernetes", "kubernetes.default.svc", name])?;
        let account_key = rcgen::KeyPair::generate()?;
        options.users.insert("admin".into(), vec!["system:masters".into()]);
        let tokens: BTreeMap<_, _> =
            options.users.keys().map(|user| (user.clone(), hex::encode(rand::random::<[u8; 16]>()))).collect();
        let audit_log = sandbox.logs().join(format!("{name}-audit.jsonl"));

        let mut args: Vec<String> = FLAGS.iter().map(ToString::to_string).collect();
        // Of several issuers, the first signs.
        args.splice(0..0, options.flags.extract_if(.., |flag| flag.starts_with("--service-account-issuer=")));
        for (flag, file, contents) in [
            ("client-ca-file", "ca.crt", authority.pem.as_str()),
            ("tls-cert-file", "tls.crt", &serving.chain_pem),
            ("tls-private-key-file", "tls.key", &serving.key_pem),
            ("service-account-key-file", "sa.pub", &account_key.public_key_pem()),
            ("service-account-signing-key-file", "sa.key", &account_key.serialize_pem()),
            ("token-auth-file", "tokens.csv", &token_file(&options.users, &tokens)),
            ("audit-policy-file", "audit.yaml", AUDIT_POLICY),
        ] {
            args.push(format!("--{flag}={}", sandbox.file(&format!("{name}/{file}"), contents)?.display()));
        }
        args.extend([
            format!("--secure-port={}", address.port()),
            format!("--etcd-servers={}", etcd.url),
            format!("--etcd-prefix=/{name}"),
            format!("--audit-log-path={}", audit_log.display()),
        ]);
        args.extend(options.flags);
        let process = sandbox.process(&format!("{name}-apiserver"), &tools::kube_apiserver()?, args);
        // Collecting garbage less often saves much of the CPU time of a start.
        process.set_env("GOGC", "400");

        let ca_file = sandbox.path(&format!("{name}/ca.crt"));
        let admin = kubeconfig(name, address, &ca_file, json!({"token": tokens["admin"]}));
        let kubeconfig = sandbox.file(&format!("{name}/admin.kubeconfig"), admin)?;
        let kubectl = Tool::new(tools::pinned("kubectl")?).env("KUBECONFIG", &kubeconfig);
        let (name, resources) = (name.into(), Mutex::default());
        let api = Self {
            name,
            address,
            authority,
            ca_file,
            kubeconfig,
            process,
            serving,
            tokens,
            audit_log,
            kubectl,
            resources,
        };
        api.start().await?;
        api.aggregate_roles().await?;
        api.create_namespace("default").await?;
        Ok(api)
    }

    /// Starts it again after `process.kill()`, with its data, and waits until it is ready.
    pub async fn start(&self) -> Result<()> {
        self.process.start()?;
        self.process
            .wait_for("is ready", || async { self.admin().get("/readyz").send().await?.success().map(drop) })
            .await
    }

    pub fn url(&self) -> String {
        format!("https://{}", self.address)
    }

    /// The static token of a user that it was started with.
    pub fn token(&self, user: &str) -> &str {
        self.tokens.get(user).unwrap_or_else(|| panic!("{} was started with no user {user:?}", self.name))
    }

    /// With no credential.
    pub fn client(&self) -> Client {
        Client::tls(self.address, &self.authority.pem)
    }

    pub fn admin(&self) -> Client {
        self.client().token(self.token("admin"))
    }

    /// As `admin`, directly to this server.
    pub fn kubectl(&self) -> Tool {
        self.kubectl.clone()
    }

    /// An event is written just after its response, so wait for the one that you expect.
    pub fn audit_events(&self) -> Vec<Value> {
        let log = fs::read_to_string(&self.audit_log).unwrap_or_default();
        log.lines().filter_map(|line| serde_json::from_str(line).ok()).collect()
    }
}

fn token_file(users: &BTreeMap<String, Vec<String>>, tokens: &BTreeMap<String, String>) -> String {
    let quoted = |field: &str| format!("\"{}\"", field.replace('"', "\"\""));
    let line = |(index, (user, groups)): (usize, (&String, &Vec<String>))| {
        let groups = if groups.is_empty() { String::new() } else { format!(",{}", quoted(&groups.join(","))) };
        format!("{},{},uid-{index}{groups}\n", tokens[user], quoted(user))
    };
    users.iter().enumerate().map(line).collect()
}

/// A kubeconfig with one context, named `name`.
pub fn kubeconfig(name: &str, server: SocketAddr, ca_file: &Path, user: Value) -> String {
    let cluster = json!({"server": format!("https://{server}"), "certificate-authority": ca_file});
    let config = json!({
        "apiVersion": "v1",
        "kind": "Config",
        "clusters": [{"name": name, "cluster": cluster}],
        "users": [{"name": name, "user": user}],
        "contexts": [{"name": name, "context": {"cluster": name, "user": name}}],
        "current-context": name,
    });
    format!("{config:#}\n")
}
