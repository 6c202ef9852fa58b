//! What owners have opened to callers whom the hub cannot name, and so cannot lock.

use anyhow::{Context, Result};
use encoding_rs::UTF_8;
use k8s_openapi::api::core::v1::ConfigMap;
use kube::ResourceExt;
use serde_json::{Map, Value};
use spokegate_api::spoke::{PASS_THROUGH_ACCEPTED, PassThrough, Spoke};

use crate::hub::Hub;

/// One line for each. The Lock is written by now, so what cannot be read is a line too, and no error.
pub async fn find(hub: &Hub) -> Vec<String> {
    let unknown = |what: &str, error: anyhow::Error| vec![format!("perhaps {what}: {error:#}")];
    let settings = async {
        hub.require_namespace().await?;
        hub.settings().await
    };
    let mut found = match settings.await {
        // The gate refuses every caller that has no hub identity.
        Ok(settings) if settings.gate.enabled => return Vec::new(),
        Ok(settings) if !settings.enable_service_proxy => Vec::new(),
        Ok(settings) => (open_services(hub, &settings.exposed_services_config_map_name).await)
            .unwrap_or_else(|error| unknown("Services", error)),
        Err(error) => unknown("Services", error),
    };
    found.extend(match hub.spokes(None).await {
        Ok(spokes) => spokes.iter().filter(|spoke| passes_any_token(spoke)).map(describe).collect(),
        Err(error) => unknown("clusters with passThrough: all", error),
    });
    found
}

fn passes_any_token(spoke: &Spoke) -> bool {
    let is_off = spoke.condition(PASS_THROUGH_ACCEPTED).is_some_and(|condition| condition.reason == "Off");
    spoke.spec.pass_through == PassThrough::All && !is_off
}

fn describe(spoke: &Spoke) -> String {
    format!("the cluster {}, to any token that it accepts: its Spoke has passThrough: all", spoke.name_any())
}

async fn open_services(hub: &Hub, name: &str) -> Result<Vec<String>> {
    let allowlist = hub.request(hub.namespaced::<ConfigMap>()?.get_opt(name)).await;
    let allowlist = allowlist.with_context(|| format!("cannot read the ConfigMap {name}"))?.unwrap_or_default();
    let text = allowlist.data.iter().flatten().map(|(key, text)| (key, text.as_bytes()));
    let binary = allowlist.binary_data.iter().flatten().map(|(key, bytes)| (key, &bytes.0[..]));
    Ok(text.chain(binary).flat_map(|(key, bytes)| open_entries(name, key, &UTF_8.decode(bytes).0)).collect())
}

/// The hub also takes the valid entries of a list that has a syntax error. So this errs towards naming too much.
fn open_entries(config_map: &str, key: &str, text: &str) -> Vec<String> {
    let options = serde_saphyr::options! { strict_booleans: true, leading_zero_numbers_as_strings: true };
    let Ok(documents) = serde_saphyr::from_multiple_with_options::<Option<Vec<Value>>>(text, options) else {
        let line = format!("perhaps Services in the key {key:?} of the ConfigMap {config_map}, which is no valid YAML");
        return Vec::from_iter(text.to_ascii_lowercase().contains("open").then_some(line));
    };
    let field = |entry: &Map<String, Value>, name: &str| {
        let value = entry.iter().find(|(field, _)| field.eq_ignore_ascii_case(name)).map(|(_, value)| value);
        value.and_then(Value::as_str).unwrap_or_default().trim().to_owned()
    };
    let entries = documents.iter().flatten().flatten().filter_map(Value::as_object);
    let open = entries.filter(|entry| field(entry, "access").eq_ignore_ascii_case("open"));
    open.map(|it| format!("the Service {}/{}: it has access: open", field(it, "namespace"), field(it, "service")))
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn open_entries_are_found_as_the_hub_reads_them() {
        let found = |text| open_entries("list", "services", text);
        let both = "- {namespace: a, service: open}\n---\n- {Namespace: b, service: web, ACCESS: ' Open'}\n";
        assert_eq!(found(both), ["the Service b/web: it has access: open"]);
        assert!(found("- {namespace: b, service: web, access: open}\n- {")[0].starts_with("perhaps"));
        assert!(found("").is_empty() && found("- {").is_empty());
    }
}
