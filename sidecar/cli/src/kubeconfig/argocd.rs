//! Argo CD's cluster Secrets. They are used on another machine, so credential files are inlined.

use std::collections::BTreeMap;

use anyhow::{Context, Result, ensure};
use base64::{Engine, prelude::BASE64_STANDARD};
use kube::config::AuthInfo;
use secrecy::ExposeSecret;
use serde_json::{Value, json};
use spokegate_api::labels;

use super::entries::ContextSpec;
use crate::{
    client::{plugin_config, static_token},
    gateway::Gateway,
};

pub(super) fn secrets(specs: &[ContextSpec], gateway: &Gateway, user: &AuthInfo) -> Result<Value> {
    let config = cluster_config(gateway, user)?.to_string();
    let secret = |spec: &ContextSpec| {
        // ApplicationSets choose clusters by these.
        let mut labels = labels::to_copy(&spec.labels, &[]);
        labels.insert("argocd.argoproj.io/secret-type".into(), "cluster".into());
        json!({
            "apiVersion": "v1",
            "kind": "Secret",
            "metadata": {"name": format!("spokegate-{}", spec.name), "labels": labels},
            "stringData": {"name": spec.name, "server": spec.server.to_string(), "config": config},
        })
    };
    Ok(json!({"apiVersion": "v1", "kind": "List", "items": specs.iter().map(secret).collect::<Vec<_>>()}))
}

fn cluster_config(gateway: &Gateway, user: &AuthInfo) -> Result<Value> {
    // The API server refuses the other `as` fields without this one.
    ensure!(
        user.impersonate.is_none(),
        "the context has `as`, and an Argo CD Secret cannot: it would act with the credential's own permissions. \
         Use a context with the credential that Argo CD is to have"
    );
    let read = |file: &Option<String>| {
        file.as_ref().map(|file| std::fs::read(file).with_context(|| format!("cannot read {file}"))).transpose()
    };
    let encoded = |data: Option<&str>, file| match data {
        Some(data) => anyhow::Ok(Some(data.to_owned())),
        None => Ok(read(file)?.map(|pem| BASE64_STANDARD.encode(pem))),
    };
    let token = static_token(user).context("cannot use the context")?;
    let certificate = encoded(user.client_certificate_data.as_deref(), &user.client_certificate)?;
    ensure!(
        token.is_some() || certificate.is_some() || user.exec.is_some(),
        "Argo CD takes a token, a client certificate or an exec plugin, and the hub's context has none"
    );
    // kubectl runs no plugin if it has another credential, but Argo CD would.
    let exec = user.exec.as_ref().filter(|_| token.is_none() && certificate.is_none()).map(|exec| {
        let env: BTreeMap<_, _> =
            exec.env.iter().flatten().filter_map(|e| Some((e.get("name")?, e.get("value")?))).collect();
        without_nulls(json!({
            "apiVersion": exec.api_version,
            "command": exec.command,
            "args": exec.args,
            "env": env,
            "installHint": exec.install_hint,
            "provideClusterInfo": exec.provide_cluster_info.then_some(true),
            "config": plugin_config(&gateway.settings),
        }))
    });
    let tls = json!({
        "caData": gateway.settings.certificate_authority_data,
        "serverName": gateway.settings.tls_server_name,
        "insecure": gateway.settings.insecure_skip_tls_verify,
        "certData": certificate,
        "keyData": encoded(user.client_key_data.as_ref().map(ExposeSecret::expose_secret), &user.client_key)?,
    });
    Ok(without_nulls(json!({
        "bearerToken": token,
        "execProviderConfig": exec,
        "tlsClientConfig": without_nulls(tls),
        "proxyUrl": gateway.settings.proxy_url,
    })))
}

fn without_nulls(mut object: Value) -> Value {
    if let Some(fields) = object.as_object_mut() {
        fields.retain(|_, value| !value.is_null());
    }
    object
}
