//! The format of the merged Secret: the bundle, and where each part of it came from.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use spokegate_api::key_value::{DataMap, data_of};
use spokegate_pki::bundle::{self, BundlesBySource, Certificate, read_chain};

const BUNDLE_KEY: &str = "tls.crt";
const LEDGER_KEY: &str = "sources.json";
const VERSION: u32 = 1;

/// The label, and its value, that makes a Secret or a ConfigMap a source.
pub const SOURCE_LABEL: (&str, &str) = ("spokegate.io/client-ca", "true");

pub const MERGED_SECRET: &str = "spokegate-merged-client-ca";

/// The marks of keys of the revocation ConfigMap. They are imported into the record of revocations, and never added to.
type Revoked = BTreeMap<String, BTreeSet<String>>;

/// The last good state of each source.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct MergedClientCa {
    pub bundles: BundlesBySource,
    pub revoked: Revoked,
    /// The record of revocations has existed, so that its absence is a loss.
    pub has_revocation_state: bool,
}

#[derive(Serialize, Deserialize)]
struct Ledger {
    version: u32,
    /// The fingerprints of each source's certificates.
    sources: BTreeMap<String, BTreeSet<String>>,
    revoked: Revoked,
    #[serde(default, rename = "hasRecord", skip_serializing_if = "std::ops::Not::not")]
    has_revocation_state: bool,
}

impl MergedClientCa {
    pub fn to_data(&self) -> DataMap {
        let sources = self
            .bundles
            .iter()
            .map(|(name, bundle)| (name.clone(), bundle.iter().map(Certificate::fingerprint).collect()));
        let ledger = Ledger {
            version: VERSION,
            sources: sources.collect(),
            revoked: self.revoked.clone(),
            has_revocation_state: self.has_revocation_state,
        };
        let ledger = serde_json::to_string(&ledger).expect("maps of strings are JSON");
        data_of([(BUNDLE_KEY, bundle::union(&self.bundles).to_pem()), (LEDGER_KEY, ledger)])
    }

    /// `None` if someone has damaged it. A certificate that was only pasted into it counts for nothing.
    pub fn from_data(data: &DataMap) -> Option<Self> {
        let ledger: Ledger = serde_json::from_slice(data.get(LEDGER_KEY)?).ok()?;
        let certificates = data.get(BUNDLE_KEY).and_then(|text| read_chain(text).ok()).unwrap_or_default();
        let by_fingerprint: BTreeMap<_, _> = certificates.into_iter().map(|ca| (ca.fingerprint(), ca)).collect();
        let bundles = ledger.sources.into_iter().map(|(name, fingerprints)| {
            let bundle = fingerprints.iter().map(|fingerprint| by_fingerprint.get(fingerprint).cloned());
            Some((name, bundle.collect::<Option<_>>()?))
        });
        let bundles = bundles.collect::<Option<_>>()?;
        (ledger.version == VERSION).then_some(Self {
            bundles,
            revoked: ledger.revoked,
            has_revocation_state: ledger.has_revocation_state,
        })
    }
}
