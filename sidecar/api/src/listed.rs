//! An object of a list or a watch. Whoever may write it can put a time into its metadata that `k8s-openapi` cannot
//! decode, or any depth into `managedFields`. That must not fail the list for all other objects.

use std::{borrow::Cow, collections::BTreeMap};

use kube::{Resource, api::ObjectMeta};
use serde::{
    Deserialize, Deserializer, Serialize,
    de::{DeserializeOwned, Error},
};
use serde_json::value::{RawValue, to_raw_value};

/// In a watch event, `type` must come before `object`, as the API server writes it.
#[derive(Clone, Debug)]
pub struct Listed<K>(pub K);

impl<'de, K: DeserializeOwned> Deserialize<'de> for Listed<K> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let json = Box::<RawValue>::deserialize(deserializer)?;
        let object = serde_json::from_str(json.get()).or_else(|_| serde_json::from_str(&without_user_times(&json)?));
        object.map(Self).map_err(D::Error::custom)
    }
}

#[derive(Serialize, Deserialize)]
struct Manager {
    manager: Option<String>,
}

/// Of `managedFields` it keeps only the managers' names, and of `deletionTimestamp`, to which the user adds a grace
/// period, only that it is set.
fn without_user_times(object: &RawValue) -> serde_json::Result<String> {
    type Fields = BTreeMap<String, Box<RawValue>>;
    let mut fields: Fields = serde_json::from_str(object.get())?;
    if let Some(json) = fields.get_mut("metadata") {
        let mut metadata: Fields = serde_json::from_str(json.get())?;
        if let Some(entries) = metadata.get_mut("managedFields") {
            *entries = to_raw_value(&serde_json::from_str::<Option<Vec<Manager>>>(entries.get())?)?;
        }
        if let Some(time) = metadata.get_mut("deletionTimestamp").filter(|time| time.get() != "null") {
            *time = to_raw_value("1970-01-01T00:00:00Z")?;
        }
        *json = to_raw_value(&metadata)?;
    }
    serde_json::to_string(&fields)
}

impl<K: Resource> Resource for Listed<K> {
    type DynamicType = K::DynamicType;
    type Scope = K::Scope;

    fn kind(dynamic: &Self::DynamicType) -> Cow<'_, str> {
        K::kind(dynamic)
    }

    fn group(dynamic: &Self::DynamicType) -> Cow<'_, str> {
        K::group(dynamic)
    }

    fn version(dynamic: &Self::DynamicType) -> Cow<'_, str> {
        K::version(dynamic)
    }

    fn plural(dynamic: &Self::DynamicType) -> Cow<'_, str> {
        K::plural(dynamic)
    }

    fn meta(&self) -> &ObjectMeta {
        self.0.meta()
    }

    fn meta_mut(&mut self) -> &mut ObjectMeta {
        self.0.meta_mut()
    }
}

#[cfg(test)]
mod tests {
    use k8s_openapi::api::core::v1::ConfigMap;
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(7), failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn no_time_or_depth_in_the_metadata_hides_the_rest(
            day in prop_oneof!["2027-01-0[1-9]", "9999-12-31", "[1-9][0-9]{4}-01-01"],
            depth in 0..300usize,
            is_deleted: bool,
        ) {
            let (time, fields) = (format!("\"{day}T23:59:59Z\""), "{\"f:a\":".repeat(depth) + "{}" + &"}".repeat(depth));
            let deleted = if is_deleted { time.as_str() } else { "null" };
            let managed = format!(r#"[{{"manager":"b","time":{time},"fieldsV1":{fields}}}]"#);
            let metadata = format!(r#"{{"name":"a","deletionTimestamp":{deleted},"managedFields":{managed}}}"#);
            let json = format!(r#"{{"metadata":{metadata},"data":{{"key":"value"}}}}"#);
            let Listed(ConfigMap { metadata, data, .. }) = serde_json::from_str(&json).unwrap();
            prop_assert_eq!((metadata.name.unwrap(), data.unwrap().remove("key").unwrap()), ("a".into(), "value".into()));
            prop_assert_eq!(metadata.managed_fields.unwrap().remove(0).manager.unwrap(), "b");
            prop_assert_eq!(metadata.deletion_timestamp.is_some(), is_deleted);
            prop_assert!(serde_json::from_str::<Listed<ConfigMap>>(&json.replace("\"value\"", "7")).is_err());
        }
    }
}
