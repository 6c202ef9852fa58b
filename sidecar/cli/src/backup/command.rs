//! Chooses the objects to save, and writes them.

use std::{collections::BTreeSet, io::IsTerminal, path::PathBuf, time::SystemTime};

use anyhow::{Context, Result, ensure};
use kube::ResourceExt;
use serde_json::json;
use spokegate_api::settings::{HubSettings, SourceKind};
use spokegate_storage::{
    fleet_ca::{self, FleetCa},
    hub_secret::BACKUP_LABEL,
    revocation,
    serving_ca::{SERVING_CA_SECRET, serving_cas},
};

use super::{
    file::Backup,
    objects::{Kind, Objects, to_dynamic},
};
use crate::{
    hub::Hub,
    private_file,
    terminal::{print, print_secret, sanitize},
};

#[derive(clap::Args)]
pub struct Args {
    /// Where to write it, with mode 0600; it holds the keys of the hub's CAs [default: standard output]
    file: Option<PathBuf>,
}

pub async fn run(args: Args, hub: &Hub, json: bool) -> Result<()> {
    let file = args.file.filter(|file| file.as_os_str() != "-");
    ensure!(
        file.is_some() || !std::io::stdout().is_terminal(),
        "a backup holds private keys, and is not shown on a terminal; name a file, or use a pipe"
    );
    hub.require_namespace().await?;
    let settings = hub.settings().await?;
    let backup = select(&Objects::list(hub).await?, &settings).context("no backup was written")?;
    let text = backup.to_json(SystemTime::now());

    let [spokes, secrets, config_maps, resolvers, policies, locks] =
        Kind::ALL.map(|kind| backup.objects.of_kind(kind).count());
    let summary = format!(
        "Spokes: {spokes}, Secrets: {secrets}, ConfigMaps: {config_maps}, resolvers: {resolvers}, \
         AccessPolicies: {policies}, Locks: {locks}"
    );
    let Some(file) = file else {
        print_secret(&text)?;
        eprintln!("Saved. {summary}");
        return Ok(());
    };
    private_file::write(&file, text.as_bytes())?;
    if json {
        let counts = json!({
            "spokes": spokes,
            "secrets": secrets,
            "configMaps": config_maps,
            "resolvers": resolvers,
            "accessPolicies": policies,
            "locks": locks,
        });
        print(&format!("{counts}\n"))?;
    } else {
        eprintln!("Saved to {}. {summary}", sanitize(&file.to_string_lossy()));
    }
    Ok(())
}

/// Fails if a CA is lost, so that a scheduled backup does not replace the last one that has it.
fn select(live: &Objects, settings: &HubSettings) -> Result<Backup> {
    let state = live.secret(fleet_ca::NAME).and_then(|secret| secret.data?.remove(fleet_ca::STATE_KEY));
    let state = state.with_context(|| format!("the Secret {} is missing or empty", fleet_ca::NAME))?;
    FleetCa::read(&state.0).with_context(|| format!("cannot use the Secret {}", fleet_ca::NAME))?;
    if settings.user_server.existing_secret.as_deref().is_none_or(str::is_empty) {
        let secret = live.secret(SERVING_CA_SECRET);
        let secret = secret.with_context(|| format!("the Secret {SERVING_CA_SECRET} is missing"))?;
        serving_cas(&secret).with_context(|| format!("cannot use the Secret {SERVING_CA_SECRET}"))?;
    }

    let named = named_objects(live, settings);
    let mut backup = Backup::default();
    let record = revocation::to_secret(&live.revocations()?, None);
    backup.add(Kind::Secret, to_dynamic(&record).within(&settings.namespace))?;
    for (key @ (kind, name), object) in &live.0 {
        let is_state = matches!(kind, Kind::Spoke | Kind::Resolver | Kind::Lock | Kind::AccessPolicy)
            || object.labels().contains_key(BACKUP_LABEL)
            || Objects::is_client_ca(object)
            || named.contains(key);
        let is_record = *kind == Kind::Secret && name == revocation::SECRET;
        // A Lock holds until it is gone.
        let is_in_force = *kind == Kind::Lock || object.metadata.deletion_timestamp.is_none();
        if is_state && !is_record && is_in_force {
            backup.add(*kind, object.clone())?;
        }
    }
    Ok(backup)
}

/// The objects in the hub's namespace that it references by name.
fn named_objects(live: &Objects, settings: &HubSettings) -> BTreeSet<(Kind, String)> {
    let from_settings = [
        &settings.certificates.existing_ca_secret,
        &settings.user_server.existing_secret,
        &settings.konnectivity.client_ca_secret,
        &settings.konnectivity.serving_secret,
    ];
    let from_spokes = live.of_kind(Kind::Spoke).filter_map(|it| it.data["spec"]["konnectivity"]["secretName"].as_str());
    let secrets = from_settings.into_iter().flatten().map(String::as_str).chain(from_spokes).chain([SERVING_CA_SECRET]);
    let config_maps = [settings.exposed_services_config_map_name.as_str(), revocation::CONFIG_MAP];
    let sources = settings.client_ca.sources.iter().filter_map(|source| {
        let is_local = source.namespace.as_ref().is_none_or(|it| it.is_empty() || *it == settings.namespace);
        let kind = if source.kind == SourceKind::Secret { Kind::Secret } else { Kind::ConfigMap };
        is_local.then_some((kind, source.name.as_str()))
    });
    let all = secrets.map(|name| (Kind::Secret, name)).chain(config_maps.map(|name| (Kind::ConfigMap, name)));
    all.chain(sources).map(|(kind, name)| (kind, name.into())).collect()
}
