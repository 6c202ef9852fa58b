//! The user or group of a command, and the Lock that stands for it.

use anyhow::{Context, Result};
use k8s_openapi::jiff::Timestamp;
use kube::{Api, ResourceExt, api::DynamicObject};
use serde_json::Value;
use sha2::{Digest, Sha256};
use spokegate_types::names::is_subdomain;

use crate::{backup::Kind, client::status_code, destination::require_no_gateway, hub::Hub};

const MAX_SLUG_CHARS: usize = 40;

#[derive(clap::Args)]
#[group(required = true, multiple = false)]
pub struct Target {
    /// The user's exact name on the hub, as `kubectl auth whoami` shows it there
    #[arg(value_parser = clap::builder::NonEmptyStringValueParser::new())]
    user: Option<String>,
    /// Every member of this group, in place of a user
    #[arg(long, value_parser = clap::builder::NonEmptyStringValueParser::new())]
    group: Option<String>,
}

impl Target {
    pub fn is_group(&self) -> bool {
        self.group.is_some()
    }

    pub fn kind(&self) -> &'static str {
        if self.is_group() { "group" } else { "user" }
    }

    /// The field of a Lock's spec.
    pub fn field(&self) -> &'static str {
        if self.is_group() { "groups" } else { "users" }
    }

    pub fn name(&self) -> &str {
        self.group.as_deref().or(self.user.as_deref()).unwrap_or_default()
    }

    /// The names that its Lock may have, the better first. Any text has one, and no two texts share the last.
    pub fn lock_names(&self) -> Vec<String> {
        let (name, lower) = (self.name(), self.name().to_ascii_lowercase());
        let words: Vec<&str> = lower.split(|c: char| !c.is_ascii_alphanumeric()).filter(|it| !it.is_empty()).collect();
        let slug = format!("{}-{:.MAX_SLUG_CHARS$}", self.kind(), words.join("-"));
        let hashed = format!("{}-{}", slug.trim_end_matches('-'), hex::encode(&Sha256::digest(name)[..5]));
        let plain = if self.is_group() { format!("group-{name}") } else { name.into() };
        [plain, hashed].into_iter().filter(|name| is_subdomain(name)).collect()
    }

    pub fn is_named_in(&self, lock: &DynamicObject) -> bool {
        names(lock, self.field()).contains(&self.name())
    }

    /// Whether `lock` has one of its names, and is for nobody else. Only such a Lock is replaced or deleted.
    pub fn owns(&self, lock: &DynamicObject) -> bool {
        let subjects = names(lock, "users").len() + names(lock, "groups").len();
        subjects == 1 && self.is_named_in(lock) && self.lock_names().contains(&lock.name_any())
    }
}

impl std::fmt::Display for Target {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "the {} {:?}", self.kind(), self.name())
    }
}

pub fn names<'a>(lock: &'a DynamicObject, field: &str) -> Vec<&'a str> {
    lock.data["spec"][field].as_array().into_iter().flatten().filter_map(Value::as_str).collect()
}

/// `None` if it has no end, as one that cannot be read has none.
pub fn until(lock: &DynamicObject) -> Option<Timestamp> {
    lock.data["spec"]["until"].as_str()?.parse().ok()
}

/// Untyped, so that one Lock that cannot be read does not stop the command. A Lock in a managed cluster locks nobody.
pub async fn list_locks(hub: &Hub) -> Result<(Api<DynamicObject>, Vec<DynamicObject>)> {
    require_no_gateway(hub).await?;
    let api = Kind::Lock.api(hub)?;
    match Kind::Lock.list(hub).await {
        Err(error) if status_code(&error) == Some(404) => Err(error.context("the hub has no Locks; upgrade its chart")),
        listed => Ok((api, listed.context("cannot list Locks")?)),
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use spokegate_api::fixtures::seeded;

    use super::*;

    fn user(name: &str) -> Target {
        Target { user: Some(name.into()), group: None }
    }

    proptest! {
        #![proptest_config(seeded(256))]

        #[test]
        fn any_name_has_a_lock_of_its_own(name in "[aB:@/. é-]{1,8}|[a.-]{1,300}") {
            let group = Target { user: None, group: Some(name.clone()) };
            let names = [user(&name), user(&format!("{name}:")), group].map(|target| target.lock_names());
            prop_assert!(names.iter().all(|names| !names.is_empty() && names.iter().all(|name| is_subdomain(name))));
            prop_assert!(names[0].last() != names[1].last() && names[0].last() != names[2].last());
            prop_assert_eq!(&user("bob").lock_names()[0], "bob");
        }
    }
}
