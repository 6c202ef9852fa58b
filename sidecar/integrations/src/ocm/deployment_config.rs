//! Turns an AddOnDeploymentConfig into the agent's namespace and pod values.

use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::Value;
use spokegate_pki::bundle::{self, PemBlock};
use spokegate_types::names::is_subdomain;

use super::{
    agent_chart::{Container, NAME, PodValues},
    resources::{items, text},
    settings::Image,
};
use crate::settings::Settings;

/// What the CRD fills in if `agentInstallNamespace` is left out.
const SHARED_NAMESPACE: &str = "open-cluster-management-agent-addon";

/// The managed cluster can read these messages, so none quotes a value that may be secret.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum ConfigError {
    #[error("agentInstallNamespace is {0}, where others' pods could use the agent's rights; name one for it alone")]
    SharedNamespace(String),
    #[error("proxyConfig.httpsProxy has a user or a password, which a ManifestWork must not carry")]
    ProxyCredentials,
    #[error("proxyConfig.caBundle must hold PEM certificates, and nothing else")]
    ProxyCa,
    #[error("the variable {0} is unknown; there are replicas, logLevel, logFormat, imageTag and imagePullSecret")]
    UnknownVariable(String),
    #[error("the variable {0} has an invalid value")]
    InvalidVariable(String),
    #[error("the memory limit of the container {0} must be in bytes, or have a unit such as Mi or Gi")]
    MemoryLimit(&'static str),
}

/// `spec` is null for a cluster that has no config, here and below.
pub fn namespace<'a>(spec: &'a Value, settings: &Settings) -> Result<&'a str, ConfigError> {
    let name = text(&spec["agentInstallNamespace"]);
    // A hub may manage itself.
    let is_shared = ["default", settings.namespace.as_str(), settings.hub_namespace.as_str()].contains(&name)
        || ["kube-", "openshift", "open-cluster-management"].iter().any(|prefix| name.starts_with(prefix));
    match name {
        "" | SHARED_NAMESPACE => Ok(NAME),
        _ if is_shared => Err(ConfigError::SharedNamespace(name.into())),
        _ => Ok(name),
    }
}

pub fn pod_values(spec: &Value, image: &Image) -> Result<PodValues, ConfigError> {
    let Image { repository, tag, digest, pull_policy } = image;
    let image = if digest.is_empty() { format!("{repository}:{tag}") } else { format!("{repository}@{digest}") };
    let mut pod = PodValues::new(image, pull_policy.clone());
    for variable in items(&spec["customizedVariables"]) {
        let (name, value) = (text(&variable["name"]), text(&variable["value"]));
        let invalid = || ConfigError::InvalidVariable(name.into());
        match name {
            "replicas" => pod.replicas = value.parse().map_err(|_| invalid())?,
            "logLevel" if is_word(value, "_-:=,") => pod.log_level = value.into(),
            "logFormat" if ["text", "json"].contains(&value) => pod.json_logs = value == "json",
            "imageTag" if is_word(value, "_-.") => pod.image = format!("{repository}:{value}"),
            "imagePullSecret" if is_subdomain(value) => pod.pull_secret = Some(value.into()),
            "logLevel" | "logFormat" | "imageTag" | "imagePullSecret" => return Err(invalid()),
            _ => return Err(ConfigError::UnknownVariable(name.into())),
        }
    }
    pod.image = mirrored(&pod.image, &spec["registries"]);

    let selector = spec["nodePlacement"]["nodeSelector"].as_object().into_iter().flatten();
    pod.node_selector = selector.map(|(key, value)| (key.clone(), text(value).into())).collect();
    pod.tolerations = items(&spec["nodePlacement"]["tolerations"]).cloned().collect();
    for (name, container) in [("envoy", &mut pod.envoy), ("sidecar", &mut pod.sidecar)] {
        let matching = items(&spec["resourceRequirements"]).filter(|it| selects(text(&it["containerID"]), name));
        if let Some(last) = matching.last() {
            *container = Container::new(last["resources"].clone()).ok_or(ConfigError::MemoryLimit(name))?;
        }
    }

    // The tunnel is TLS, so `httpProxy` does not apply.
    let proxy = |key: &str| Some(text(&spec["proxyConfig"][key])).filter(|value| !value.is_empty());
    if proxy("httpsProxy").is_some_and(|url| url.contains('@')) {
        return Err(ConfigError::ProxyCredentials);
    }
    (pod.https_proxy, pod.no_proxy) = (proxy("httpsProxy").map(Into::into), proxy("noProxy").map(Into::into));
    let ca = |encoded: &str| certificates(&BASE64_STANDARD.decode(encoded).ok()?);
    pod.proxy_ca = proxy("caBundle").map(|encoded| ca(encoded).ok_or(ConfigError::ProxyCa)).transpose()?;
    Ok(pod)
}

/// The PEM written anew, so that nothing else comes with it. `None` if any block is not a certificate.
pub fn certificates(pem: &[u8]) -> Option<String> {
    let rewrite = |block: &PemBlock| Some(block.certificate().ok()?.to_pem());
    bundle::blocks(pem).ok()?.iter().map(rewrite).collect()
}

fn is_word(value: &str, punctuation: &str) -> bool {
    !value.is_empty() && value.chars().all(|it| it.is_ascii_alphanumeric() || punctuation.contains(it))
}

/// As in OCM, the last entry that changes the name wins.
fn mirrored(image: &str, registries: &Value) -> String {
    let replace = |registry: &Value| {
        let [source, mirror] = ["source", "mirror"].map(|key| text(&registry[key]).trim_end_matches('/'));
        match (source, image.rsplit('/').next()?) {
            ("", last) if mirror.is_empty() => Some(last.to_owned()),
            ("", last) => Some(format!("{mirror}/{last}")),
            _ => Some(format!("{mirror}{}", image.strip_prefix(source)?)),
        }
    };
    items(registries).filter_map(replace).filter(|changed| changed != image).last().unwrap_or_else(|| image.into())
}

/// `id` is `<resource>:<name>:<container>`, with `*` for any part.
fn selects(id: &str, container: &str) -> bool {
    let parts: Vec<&str> = id.split(':').collect();
    parts.len() == 3 && parts.into_iter().zip(["deployments", NAME, container]).all(|(it, own)| it == "*" || it == own)
}
