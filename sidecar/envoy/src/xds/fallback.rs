//! Derives a configuration that Envoy accepts from one that it has rejected.
//!
//! Going back to the last accepted one would keep trusting a CA that the new one removes. So a fallback is the
//! new configuration with fewer trust anchors, and with the last accepted certificate.

use std::{
    collections::BTreeSet,
    sync::LazyLock,
    time::{Duration, SystemTime},
};

use serde_json::Value;
use spokegate_pki::issue::CertificateAuthority;

const PEM_END: &str = "-----END CERTIFICATE-----\n";

/// Envoy rejects an empty `trusted_ca`, and skips verification without one. This CA's key is discarded.
static PLACEHOLDER_CA: LazyLock<String> = LazyLock::new(|| {
    let ca = CertificateAuthority::generate("no trusted CA", SystemTime::now(), Duration::from_secs(3600));
    ca.expect("a key can be generated").certificate().pem()
});

/// Each CA as PEM.
pub fn trust_anchors(resources: &Value) -> BTreeSet<String> {
    let mut anchors = BTreeSet::new();
    retain_anchors(&mut resources.clone(), &mut |anchor| anchors.insert(anchor.into()));
    anchors
}

/// `rejected` with only those trust anchors that are in `accepted` or in `candidates`.
pub fn fallback(mut rejected: Value, accepted: &Value, candidates: &[String]) -> Value {
    let mut allowed = trust_anchors(accepted);
    allowed.extend(candidates.iter().cloned());
    retain_anchors(&mut rejected, &mut |anchor| allowed.contains(anchor));
    let mut last_key_pair = None;
    for_each_object(&mut accepted.clone(), "certificate_chain", &mut |pair| last_key_pair = Some(pair.clone()));
    if let Some(last) = last_key_pair {
        for_each_object(&mut rejected, "certificate_chain", &mut |pair| *pair = last.clone());
    }
    rejected
}

fn retain_anchors(resources: &mut Value, keep: &mut dyn FnMut(&str) -> bool) {
    for_each_object(resources, "trusted_ca", &mut |context| {
        let text = &mut context["trusted_ca"]["inline_string"];
        let kept: String = text.as_str().unwrap_or_default().split_inclusive(PEM_END).filter(|ca| keep(ca)).collect();
        *text = if kept.is_empty() { PLACEHOLDER_CA.clone() } else { kept }.into();
    });
}

/// Visits each object that has the field `field`.
fn for_each_object(value: &mut Value, field: &str, visit: &mut dyn FnMut(&mut Value)) {
    match value {
        Value::Object(fields) if fields.contains_key(field) => visit(value),
        Value::Object(fields) => fields.values_mut().for_each(|value| for_each_object(value, field, visit)),
        Value::Array(items) => items.iter_mut().for_each(|value| for_each_object(value, field, visit)),
        _ => {}
    }
}
