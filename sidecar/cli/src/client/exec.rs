//! Runs a kubeconfig's exec plugin.

use std::{
    io::{self, IsTerminal},
    process::{Command, ExitStatus, Stdio},
};

use base64::{Engine, prelude::BASE64_STANDARD};
use k8s_openapi::jiff::Timestamp;
use kube::config::{Cluster, ExecConfig, ExecInteractiveMode};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::client_config::{ContextError, first_document, read_data_or_file};

const CLUSTER_EXTENSION: &str = "client.authentication.k8s.io/exec";

/// No variant quotes the plugin's standard output, which may be a token.
#[derive(Debug, thiserror::Error)]
pub enum ExecError {
    #[error("has interactiveMode: Always, and standard input is not a terminal")]
    NoTerminal,
    #[error("cannot be given its cluster: {0}")]
    Cluster(ContextError),
    #[error("cannot be run: {error}. {hint}")]
    Start { error: io::Error, hint: String },
    #[error("ended with {0}")]
    Failed(ExitStatus),
    #[error("printed no ExecCredential of the apiVersion {0}")]
    Malformed(String),
    #[error("printed neither a token, nor a client certificate with its key")]
    Incomplete,
}

/// The `status` of an ExecCredential.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ExecStatus {
    pub token: Option<String>,
    pub client_certificate_data: Option<String>,
    pub client_key_data: Option<String>,
    pub expiration_timestamp: Option<Timestamp>,
}

pub fn run(exec: &ExecConfig, cluster: &Cluster) -> Result<ExecStatus, ExecError> {
    let interactive = exec.interactive_mode != Some(ExecInteractiveMode::Never) && io::stdin().is_terminal();
    if !interactive && exec.interactive_mode == Some(ExecInteractiveMode::Always) {
        return Err(ExecError::NoTerminal);
    }
    let version = exec.api_version.as_deref().unwrap_or_default();
    let mut request = json!({"kind": "ExecCredential", "apiVersion": version, "spec": {"interactive": interactive}});
    if exec.provide_cluster_info {
        request["spec"]["cluster"] = cluster_info(cluster).map_err(ExecError::Cluster)?;
    }
    let env = exec.env.iter().flatten().filter_map(|variable| variable.get("name").zip(variable.get("value")));
    let output = Command::new(exec.command.as_deref().unwrap_or_default())
        .args(exec.args.iter().flatten())
        .envs(env)
        .env("KUBERNETES_EXEC_INFO", request.to_string())
        .stdin(if interactive { Stdio::inherit() } else { Stdio::null() })
        // A plugin shows its sign-in URL there, with or without a terminal.
        .stderr(Stdio::inherit())
        .output();
    let hint = || exec.install_hint.clone().unwrap_or_else(|| "Install it, or correct its command".into());
    let output = output.map_err(|error| ExecError::Start { error, hint: hint() })?;
    if !output.status.success() {
        return Err(ExecError::Failed(output.status));
    }
    let mut status = parse(&output.stdout, version).ok_or_else(|| ExecError::Malformed(version.into()))?;
    for field in [&mut status.token, &mut status.client_certificate_data, &mut status.client_key_data] {
        field.take_if(|text| text.is_empty());
    }
    match (&status.token, &status.client_certificate_data, &status.client_key_data) {
        (Some(_), None, None) | (_, Some(_), Some(_)) => Ok(status),
        _ => Err(ExecError::Incomplete),
    }
}

fn parse(stdout: &[u8], version: &str) -> Option<ExecStatus> {
    let credential = first_document(stdout).ok()?;
    let has_kind = credential["kind"].as_str().is_none_or(|kind| ["", "ExecCredential"].contains(&kind));
    ExecStatus::deserialize(&credential["status"]).ok().filter(|_| has_kind && credential["apiVersion"] == version)
}

fn cluster_info(cluster: &Cluster) -> Result<Value, ContextError> {
    let (data, file) = (cluster.certificate_authority_data.as_deref(), cluster.certificate_authority.as_deref());
    let ca = read_data_or_file("certificate-authority", data, file)?;
    let mut info = json!({
        "server": cluster.server,
        "tls-server-name": cluster.tls_server_name,
        "insecure-skip-tls-verify": cluster.insecure_skip_tls_verify,
        "certificate-authority-data": ca.map(|pem| BASE64_STANDARD.encode(pem)),
        "proxy-url": cluster.proxy_url,
        "disable-compression": cluster.disable_compression,
    });
    if let Some(fields) = info.as_object_mut() {
        fields.retain(|_, value| !matches!(value, Value::Null | Value::Bool(false)));
    }
    info["config"] = json!(plugin_config(cluster));
    Ok(info)
}

/// The cluster's settings for an exec plugin.
pub fn plugin_config(cluster: &Cluster) -> Option<&Value> {
    cluster.extensions.iter().flatten().find(|named| named.name == CLUSTER_EXTENSION).map(|named| &named.extension)
}
