//! The format of the merged Secret: the bundle, and where each part of it came from.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use spokegate_api::key_value::{DataMap, data_of};
use spokegate_pki::bundle::{self, Bundle, BundlesBySource, Certificate, read_chain};

const BUNDLE_KEY: &str = "tls.crt";
const INDEX_KEY: &str = "sources.json";
const VERSION: u32 = 1;

/// The label, and its value, that makes a Secret or a ConfigMap a source.
pub const SOURCE_LABEL: (&str, &str) = ("spokegate.io/client-ca", "true");

pub const MERGED_SECRET: &str = "spokegate-merged-client-ca";

/// Revoked digests by key of the revocation ConfigMap. Imported into the revocation Secret, and never extended.
type Revoked = BTreeMap<String, BTreeSet<String>>;

/// The last valid state of each source.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct MergedClientCa {
    pub bundles: BundlesBySource,
    pub revoked: Revoked,
    /// The revocation Secret has existed, so its absence is an error.
    pub has_revocation_state: bool,
}

#[derive(Serialize, Deserialize)]
struct SourceIndex {
    version: u32,
    /// The fingerprints of each source's certificates.
    sources: BTreeMap<String, BTreeSet<String>>,
    revoked: Revoked,
    #[serde(default, rename = "hasRecord", skip_serializing_if = "std::ops::Not::not")]
    has_revocation_state: bool,
}

impl MergedClientCa {
    pub fn to_data(&self) -> DataMap {
        let fingerprints = |bundle: &Bundle| bundle.iter().map(Certificate::fingerprint).collect();
        let index = SourceIndex {
            version: VERSION,
            sources: self.bundles.iter().map(|(name, bundle)| (name.clone(), fingerprints(bundle))).collect(),
            revoked: self.revoked.clone(),
            has_revocation_state: self.has_revocation_state,
        };
        let index = serde_json::to_string(&index).expect("maps of strings are JSON");
        data_of([(BUNDLE_KEY, bundle::union(&self.bundles).to_pem()), (INDEX_KEY, index)])
    }

    /// `None` if it is malformed. A certificate that the index does not list is ignored.
    pub fn from_data(data: &DataMap) -> Option<Self> {
        let SourceIndex { version, sources, revoked, has_revocation_state } =
            serde_json::from_slice(data.get(INDEX_KEY)?).ok()?;
        let certificates = data.get(BUNDLE_KEY).and_then(|text| read_chain(text).ok()).unwrap_or_default();
        let by_fingerprint: BTreeMap<_, _> = certificates.into_iter().map(|ca| (ca.fingerprint(), ca)).collect();
        let bundles = sources.into_iter().map(|(name, fingerprints)| {
            let bundle = fingerprints.iter().map(|fingerprint| by_fingerprint.get(fingerprint).cloned());
            Some((name, bundle.collect::<Option<_>>()?))
        });
        (version == VERSION).then_some(Self { bundles: bundles.collect::<Option<_>>()?, revoked, has_revocation_state })
    }
}
