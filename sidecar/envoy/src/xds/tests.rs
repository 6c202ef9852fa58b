//! The file set against a model of Envoy, which rejects whatever contains `BAD`.

use std::collections::{BTreeMap, BTreeSet};

use proptest::prelude::*;
use serde_json::{Value, json};
use spokegate_api::fixtures::seeded;

use super::{XdsWriter, fallback::trust_anchors, file::XdsFile, file_set::FileSet, version::Version};
use crate::{
    admin::AdminClient,
    resources::{self, CERTIFICATE, TRUST, key_pair},
    state_dir::StateDir,
};

fn pem(name: &str) -> String {
    format!("-----BEGIN CERTIFICATE-----\n{name}\n-----END CERTIFICATE-----\n")
}

#[derive(Default)]
struct Model {
    files: FileSet,
    /// Envoy keeps a secret even if it rejects it.
    last_read: BTreeMap<String, Value>,
    in_use: BTreeMap<String, Version>,
}

impl Model {
    fn apply(&mut self, certificate: &str, cas: &[String]) {
        let trust = json!({"trusted_ca": {"inline_string": cas.concat()}});
        let files = [resources::certificate(Some(key_pair(certificate, "key"))), resources::trust(Some(trust))];
        let files =
            files.map(|(name, resources)| (name.clone(), Some(Version::from_json(&name, resources.unwrap().0))));
        self.files.set_desired(files.into(), |_| None);
        for _ in 0..200 {
            for index in 0..self.files.0.len() {
                let Some(version) = self.files.next_write(&self.files.0[index]) else { continue };
                let file = &mut self.files.0[index];
                file.set_written(version.clone());
                self.last_read.insert(file.name.clone(), version.resources());
                if self.last_read.len() < 2 || !json!(self.last_read).to_string().contains("BAD") {
                    self.in_use.insert(file.name.clone(), version);
                }
            }
            let id = |name| self.in_use.get(name).map_or("", |version| &*version.id);
            let stats = [CERTIFICATE, TRUST].map(|name| format!("sds.{name}.version_text: {}\n", id(name))).concat();
            self.files.observe(&self.files.unconfirmed(), &stats);
        }
    }

    fn certificate(&self) -> Option<Value> {
        Some(
            self.in_use.get(CERTIFICATE)?.resources()[0]["tls_certificate"]["certificate_chain"]["inline_string"]
                .take(),
        )
    }

    fn cas(&self) -> BTreeSet<String> {
        // The CA that stands for an empty bundle is a real one, and so longer.
        trust_anchors(&self.in_use[TRUST].resources()).into_iter().filter(|ca| ca.len() < 100).collect()
    }
}

proptest! {
    #![proptest_config(seeded(64))]

    #[test]
    fn envoy_ends_with_the_last_good_certificate_and_exactly_the_good_cas(
        updates in prop::collection::vec((0..4, prop::collection::btree_set(0..9, 1..7)), 1..5),
    ) {
        let (mut model, mut last_good) = (Model::default(), None);
        let name = |number: i32| if number % 4 == 0 { format!("BAD{number}") } else { format!("good{number}") };
        for (certificate, cas) in updates {
            let (certificate, cas): (_, Vec<_>) = (name(certificate), cas.iter().map(|ca| pem(&name(*ca))).collect());
            model.apply(&certificate, &cas);
            let is_good = |text: &&String| !text.contains("BAD");
            last_good = Some(&certificate).filter(is_good).cloned().or(last_good);
            prop_assert_eq!(model.certificate(), last_good.clone().map(Value::from));
            if last_good.is_none() {
                prop_assert_eq!(model.files.names(XdsFile::has_no_fallback), [CERTIFICATE]);
                continue;
            }
            prop_assert_eq!(model.cas(), cas.iter().filter(is_good).cloned().collect::<BTreeSet<_>>());
            prop_assert!(model.files.0.iter().all(XdsFile::is_applied));
            let is_rejected: Vec<_> = model.files.0.iter().map(|file| file.is_rejected).collect();
            prop_assert_eq!(is_rejected, [certificate.contains("BAD"), cas.concat().contains("BAD")]);
        }
    }
}

#[test]
fn only_a_file_that_envoy_reads_can_be_rejected() {
    let mut files = FileSet::default();
    let version = Version::new("token", &json!([]));
    files.set_desired(vec![("token".into(), Some(version.clone()))], |_| Some(version.clone()));
    (0..100).for_each(|_| files.observe(&files.unconfirmed(), "cluster_manager.cds.version_text: \"\""));
    assert!(!files.0[0].is_rejected);
    (0..100).for_each(|_| files.observe(&files.unconfirmed(), "sds.token.version_text: \"\""));
    assert!(files.0[0].is_rejected && files.0[0].has_no_fallback());
}

#[tokio::test]
async fn an_existing_file_is_kept_while_its_resources_are_unknown() -> anyhow::Result<()> {
    let dir = tempfile::tempdir()?;
    let state = StateDir::create(dir.path())?;
    let publish = |resources| {
        XdsWriter::start(state.clone(), AdminClient::new(state.admin_socket())?).write(vec![("a".into(), resources)]);
        anyhow::Ok(std::fs::read_to_string(state.xds_file("a"))?)
    };
    assert_eq!(publish(None)?, "{}");
    let good = publish(Some([json!("good")].into_iter().collect()))?;
    assert!(good.contains("good"));
    assert_eq!(publish(None)?, good);
    assert_eq!(publish(Some([json!("good")].into_iter().collect()))?, good);
    Ok(())
}
