//! An object of any kind, read so that a managed cluster cannot make it unreadable.
//!
//! serde_json refuses a document that is nested 128 levels deep, and the API server stores one. One such ManifestWork
//! would fail the list of all. And a megabyte of tiny maps takes a hundred times that as a `Value`.

use std::{borrow::Cow, cell::Cell, fmt};

use kube::{
    Resource,
    api::{ApiResource, DynamicObject, ObjectMeta},
    core::DynamicResourceScope,
};
use serde::{
    Deserialize, Deserializer, Serialize,
    de::{DeserializeSeed, Error, IgnoredAny, MapAccess, SeqAccess, Visitor},
};
use serde_json::{Map, Value};

/// Three times the depth of our own ManifestWork.
const MAX_DEPTH: usize = 48;
/// For each of `spec` and `status`. Our own ManifestWork has about a tenth of this.
const MAX_VALUES: usize = 20_000;

/// Whatever is nested too deep is null, and whatever is past the limit of values is left out. Its `managedFields` have
/// no field sets, so they must not be written back.
#[derive(Clone, Debug, Serialize)]
#[serde(transparent)]
pub struct Object(pub DynamicObject);

impl<'de> Deserialize<'de> for Object {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let value = Bounded { depth: MAX_DEPTH, values: &Cell::new(MAX_VALUES) }.deserialize(deserializer)?;
        serde_json::from_value(value).map(Self).map_err(D::Error::custom)
    }
}

/// Reads a JSON value down to this depth, and while values are left.
#[derive(Clone, Copy)]
struct Bounded<'a> {
    depth: usize,
    values: &'a Cell<usize>,
}

impl<'de> DeserializeSeed<'de> for Bounded<'_> {
    type Value = Value;

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<Value, D::Error> {
        self.values.update(|left| left.saturating_sub(1));
        match self.depth.checked_sub(1) {
            Some(depth) => deserializer.deserialize_any(Self { depth, ..self }),
            // serde_json skips a value without recursion.
            None => IgnoredAny::deserialize(deserializer).map(|_| Value::Null),
        }
    }
}

impl<'de> Visitor<'de> for Bounded<'_> {
    type Value = Value;

    fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("JSON")
    }

    fn visit_unit<E>(self) -> Result<Value, E> {
        Ok(Value::Null)
    }

    fn visit_bool<E>(self, value: bool) -> Result<Value, E> {
        Ok(value.into())
    }

    fn visit_i64<E>(self, value: i64) -> Result<Value, E> {
        Ok(value.into())
    }

    fn visit_u64<E>(self, value: u64) -> Result<Value, E> {
        Ok(value.into())
    }

    fn visit_f64<E>(self, value: f64) -> Result<Value, E> {
        Ok(value.into())
    }

    fn visit_str<E>(self, value: &str) -> Result<Value, E> {
        Ok(value.into())
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut access: A) -> Result<Value, A::Error> {
        let mut items = Vec::new();
        while self.values.get() > 0
            && let Some(item) = access.next_element_seed(self)?
        {
            items.push(item);
        }
        while self.values.get() == 0 && access.next_element::<IgnoredAny>()?.is_some() {}
        Ok(Value::Array(items))
    }

    fn visit_map<A: MapAccess<'de>>(self, mut access: A) -> Result<Value, A::Error> {
        let mut fields = Map::new();
        while let Some(key) = access.next_key::<String>()? {
            if self.depth == MAX_DEPTH - 1 {
                // The metadata is flat, and an object without its name would seem deleted.
                self.values.set(if key == "metadata" { usize::MAX } else { MAX_VALUES });
            }
            if self.values.get() == 0 || key == "fieldsV1" {
                access.next_value::<IgnoredAny>()?;
            } else {
                fields.insert(key, access.next_value_seed(self)?);
            }
        }
        Ok(Value::Object(fields))
    }
}

impl Resource for Object {
    type DynamicType = ApiResource;
    type Scope = DynamicResourceScope;

    fn group(resource: &ApiResource) -> Cow<'_, str> {
        DynamicObject::group(resource)
    }

    fn version(resource: &ApiResource) -> Cow<'_, str> {
        DynamicObject::version(resource)
    }

    fn kind(resource: &ApiResource) -> Cow<'_, str> {
        DynamicObject::kind(resource)
    }

    fn plural(resource: &ApiResource) -> Cow<'_, str> {
        DynamicObject::plural(resource)
    }

    fn meta(&self) -> &ObjectMeta {
        &self.0.metadata
    }

    fn meta_mut(&mut self) -> &mut ObjectMeta {
        &mut self.0.metadata
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_huge_spec_is_cut_and_costs_neither_the_metadata_nor_the_status() {
        let annotations: Map<_, _> = (0..2 * MAX_VALUES).map(|key| (format!("a{key}"), json!(""))).collect();
        let fields = json!([{"manager": "other", "fieldsV1": {"f:spec": {}}}]);
        let metadata = json!({"annotations": annotations, "managedFields": fields, "name": "work"});
        let spec = json!({"manifests": vec![json!({"": {"": 0}}); 2 * MAX_VALUES], "more": [1]});
        let text = json!({"metadata": metadata, "spec": spec, "status": {"ready": [true]}}).to_string();
        let Object(read) = serde_json::from_str(&text).unwrap();
        assert_eq!(read.metadata.name.as_deref(), Some("work"));
        assert_eq!(json!(read.metadata.managed_fields), json!([{"manager": "other"}]));
        assert!((1..MAX_VALUES).contains(&read.data["spec"]["manifests"].as_array().unwrap().len()));
        assert_eq!(read.data["status"], json!({"ready": [true]}));
    }
}
