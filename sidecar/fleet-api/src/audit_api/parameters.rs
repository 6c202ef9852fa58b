//! Reads the terms of a search from its URL. A term that is ignored would widen the answer, so each must be known.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::SystemTime,
};

use http::StatusCode;
use spokegate_audit::read::{Terms, TimeRange};
use spokegate_types::{audit_url::AuditUrl, names::ClusterName};

use crate::{clusters::GatewayError, reply::error};

#[derive(Debug)]
pub struct Parameters {
    /// Without clusters, which the caller's rights also narrow.
    pub terms: Terms,
    pub clusters: BTreeSet<ClusterName>,
}

fn known(url: AuditUrl) -> &'static [&'static str] {
    match url {
        AuditUrl::Records => &["user", "cluster", "verb", "resource", "namespace", "name", "id", "since", "until"],
        AuditUrl::Recordings => &["user", "cluster", "namespace", "name", "id", "since", "until"],
        AuditUrl::Streams => &["user", "cluster"],
        AuditUrl::Recording(_) => &[],
    }
}

impl Parameters {
    pub fn parse(url: AuditUrl, query: &str, now: SystemTime) -> Result<Self, GatewayError> {
        let refusal = |message: String| error(StatusCode::BAD_REQUEST, message);
        let (mut values, mut clusters) = (BTreeMap::new(), BTreeSet::new());
        for (key, value) in form_urlencoded::parse(query.as_bytes()) {
            let Some(&key) = known(url).iter().find(|known| **known == key) else {
                return Err(refusal(format!("{key:?} is no parameter of this URL, which takes {:?}", known(url))));
            };
            if value.is_empty() {
                return Err(refusal(format!("{key} is empty; give it a value, or leave it out")));
            } else if key == "cluster" {
                clusters.insert(value.parse::<ClusterName>().map_err(|cause| refusal(cause.to_string()))?);
            } else if values.insert(key, value.into_owned()).is_some() {
                return Err(refusal(format!("{key} is given twice; give it once")));
            }
        }
        let [since, until, user, verb, resource, namespace, name, id] =
            ["since", "until", "user", "verb", "resource", "namespace", "name", "id"].map(|key| values.remove(key));
        let time = TimeRange::parse(since.as_deref(), until.as_deref(), now).map_err(|it| refusal(it.to_string()))?;
        Ok(Self { terms: Terms { time, clusters: None, user, verb, resource, namespace, name, id }, clusters })
    }
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(20), failure_persistence: None, ..Default::default() })]

        #[test]
        fn a_term_arrives_as_it_was_given_and_none_is_ignored(
            user in "[a&=+% ,\n\u{e9}]{1,6}",
            mistake in "user=b|usr=b|name=|name|since=1|cluster=A|cluster=a,b",
        ) {
            let pairs = [("user", user.as_str()), ("cluster", "a"), ("cluster", "b")];
            let query = form_urlencoded::Serializer::new(String::new()).extend_pairs(pairs).finish();
            let parse = |url, query: &str| Parameters::parse(url, query, SystemTime::now());
            let parsed = parse(AuditUrl::Records, &query).unwrap();
            prop_assert_eq!((parsed.terms, parsed.clusters.len()), (Terms { user: Some(user), ..Terms::default() }, 2));
            let mistaken = format!("{query}&{mistake}");
            prop_assert!(parse(AuditUrl::Records, &mistaken).is_err());
            prop_assert!(parse(AuditUrl::Streams, "verb=get").is_err());
        }
    }
}
