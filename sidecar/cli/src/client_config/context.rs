//! Selects a context, and validates its cluster and user. Other entries may be incomplete.

use std::{fs, io};

use anyhow::Context as _;
use base64::{Engine, prelude::BASE64_STANDARD};
use kube::config::{AuthInfo, Cluster, ExecConfig, Kubeconfig};

use super::{
    schema::INTERACTIVE_MODE,
    server::{Server, ServerError},
};

pub const EXEC_V1: &str = "client.authentication.k8s.io/v1";
pub const EXEC_V1BETA1: &str = "client.authentication.k8s.io/v1beta1";

pub struct ClientConfig {
    pub context: String,
    pub server: Server,
    pub cluster: Cluster,
    pub user_name: String,
    pub user: AuthInfo,
}

#[derive(Debug, thiserror::Error)]
pub enum SelectError {
    #[error("no kubeconfig was found; set KUBECONFIG or pass --kubeconfig")]
    NoKubeconfig,
    #[error("the kubeconfig has no current context; pass the hub's with --context")]
    NoCurrentContext,
    #[error("the kubeconfig has no context {0:?}; `kubectl config get-contexts` lists those that --context takes")]
    UnknownContext(String),
}

#[derive(Debug, thiserror::Error)]
pub enum ContextError {
    #[error(
        "it names the cluster {0:?}, which the kubeconfig does not have; `kubectl config get-clusters` lists those that it has"
    )]
    UnknownCluster(String),
    #[error("its cluster has no server")]
    NoServer,
    #[error("its server is not a URL: {0}")]
    Server(ServerError),
    #[error("its proxy-url must begin with http://, https:// or socks5://")]
    ProxyUrl,
    #[error("it has both {0} and {1}; remove one")]
    Both(&'static str, &'static str),
    #[error("it has {0} without {1}")]
    Without(&'static str, &'static str),
    #[error("cannot read its {field} {path}: {error}")]
    File { field: &'static str, path: String, error: io::Error },
    #[error("the apiVersion of its exec plugin must be {EXEC_V1} or {EXEC_V1BETA1}")]
    ExecVersion,
    #[error("the interactiveMode of its exec plugin must be Never, IfAvailable or Always")]
    InteractiveMode,
}

impl ClientConfig {
    /// `flag` is `--context`. With no context at all, a pod uses its ServiceAccount.
    pub fn select(merged: &Kubeconfig, flag: Option<&str>) -> anyhow::Result<Self> {
        let name = flag.filter(|name| !name.is_empty()).or(merged.current_context.as_deref()).unwrap_or_default();
        let Some(named) = merged.contexts.iter().find(|named| named.name == name) else {
            let error = match name {
                "" if let Some(config) = Self::in_cluster() => return Ok(config),
                "" if merged.contexts.is_empty() && merged.clusters.is_empty() => SelectError::NoKubeconfig,
                "" => SelectError::NoCurrentContext,
                _ => SelectError::UnknownContext(name.into()),
            };
            return Err(error.into());
        };
        let context = named.context.clone().unwrap_or_default();
        let user_name = context.user.unwrap_or_default();
        let user = merged.auth_infos.iter().find(|named| named.name == user_name);
        let user = user.and_then(|named| named.auth_info.clone()).unwrap_or_default();
        let cluster = merged.clusters.iter().find(|named| named.name == context.cluster);
        let config = cluster.ok_or(ContextError::UnknownCluster(context.cluster)).and_then(|named| {
            let cluster = named.cluster.clone().unwrap_or_default();
            let server = cluster.server.as_ref().ok_or(ContextError::NoServer)?;
            let server: Server = server.parse().map_err(ContextError::Server)?;
            validate_cluster(&cluster, &server)?;
            validate_user(&user)?;
            let user_name = if user_name.is_empty() { name.into() } else { user_name };
            Ok(Self { context: name.into(), server, cluster, user_name, user })
        });
        config.with_context(|| format!("cannot use the context {name:?}"))
    }

    fn in_cluster() -> Option<Self> {
        let config = kube::Config::incluster().ok()?;
        let certificate_authority = config.root_cert_file.map(|file| file.to_string_lossy().into());
        Some(Self {
            context: "in-cluster".into(),
            server: config.cluster_url.to_string().parse().ok()?,
            cluster: Cluster { certificate_authority, ..Cluster::default() },
            user_name: "in-cluster".into(),
            user: config.auth_info,
        })
    }
}

fn validate_cluster(cluster: &Cluster, server: &Server) -> Result<(), ContextError> {
    let scheme = cluster.proxy_url.as_ref().map(|url| url.split("://").next().unwrap_or_default().to_ascii_lowercase());
    if scheme.is_some_and(|scheme| !["http", "https", "socks5"].contains(&scheme.as_str())) {
        return Err(ContextError::ProxyUrl);
    }
    let (has_file, has_data) = (cluster.certificate_authority.is_some(), cluster.certificate_authority_data.is_some());
    if has_file && has_data {
        return Err(ContextError::Both("certificate-authority", "certificate-authority-data"));
    }
    if (has_file || has_data) && server.is_https && cluster.insecure_skip_tls_verify == Some(true) {
        return Err(ContextError::Both("a certificate-authority", "insecure-skip-tls-verify"));
    }
    check_file("certificate-authority", &cluster.certificate_authority)
}

fn validate_user(user: &AuthInfo) -> Result<(), ContextError> {
    use ContextError::{Both, Without};
    let has_certificate = user.client_certificate.is_some() || user.client_certificate_data.is_some();
    let keys = usize::from(user.client_key.is_some()) + usize::from(user.client_key_data.is_some());
    let impersonates_more = user.impersonate_uid.is_some()
        || user.impersonate_groups.as_ref().is_some_and(|groups| !groups.is_empty())
        || user.impersonate_user_extra.as_ref().is_some_and(|extra| !extra.is_empty());
    let rules = [
        (
            user.token.is_some() && (user.username.is_some() || user.password.is_some()),
            Both("a token", "a username or password"),
        ),
        (user.token_file.is_some() && user.username.is_some(), Both("a tokenFile", "a username")),
        (
            user.client_certificate.is_some() && user.client_certificate_data.is_some(),
            Both("client-certificate", "client-certificate-data"),
        ),
        (has_certificate && keys == 2, Both("client-key", "client-key-data")),
        (has_certificate && keys == 0, Without("a client-certificate", "a client-key")),
        (user.exec.is_some() && user.auth_provider.is_some(), Both("an exec plugin", "an auth-provider")),
        (impersonates_more && user.impersonate.is_none(), Without("as-uid, as-groups or as-user-extra", "`as`")),
    ];
    if let Some((_, error)) = rules.into_iter().find(|(is_broken, _)| *is_broken) {
        return Err(error);
    }
    if has_certificate {
        check_file("client-certificate", &user.client_certificate)?;
        check_file("client-key", &user.client_key)?;
    }
    user.exec.as_ref().map_or(Ok(()), validate_exec)
}

fn validate_exec(exec: &ExecConfig) -> Result<(), ContextError> {
    match exec.api_version.as_deref() {
        _ if exec.command.is_none() => Err(ContextError::Without("an exec plugin", "a command")),
        _ if exec.env.iter().flatten().any(|variable| variable.get("name").is_none_or(String::is_empty)) => {
            Err(ContextError::Without("an entry in its exec plugin's env", "a name"))
        }
        _ if exec.other.contains_key(INTERACTIVE_MODE) => Err(ContextError::InteractiveMode),
        Some(EXEC_V1) if exec.interactive_mode.is_none() => Err(ContextError::InteractiveMode),
        Some(EXEC_V1 | EXEC_V1BETA1) => Ok(()),
        _ => Err(ContextError::ExecVersion),
    }
}

fn check_file(field: &'static str, file: &Option<String>) -> Result<(), ContextError> {
    let Some(path) = file else { return Ok(()) };
    fs::metadata(path).map(drop).map_err(|error| ContextError::File { field, path: path.clone(), error })
}

/// The contents of a pair of fields such as `client-key-data` and `client-key`, which `field` names.
pub fn read_data_or_file(
    field: &'static str,
    data: Option<&str>,
    file: Option<&str>,
) -> Result<Option<Vec<u8>>, ContextError> {
    match (data, file) {
        // The schema has checked the encoding.
        (Some(data), _) => Ok(Some(BASE64_STANDARD.decode(data).unwrap_or_default())),
        (None, Some(path)) => {
            fs::read(path).map(Some).map_err(|error| ContextError::File { field, path: path.into(), error })
        }
        (None, None) => Ok(None),
    }
}
