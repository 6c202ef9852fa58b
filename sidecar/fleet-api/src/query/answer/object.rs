//! Labels an object with its cluster. Only `metadata` is rewritten: the other fields keep their bytes.

use std::{borrow::Cow, fmt, ops::Range, sync::Arc};

use serde::{
    Deserialize, Deserializer,
    de::{Error, MapAccess, Visitor},
};
use serde_json::value::RawValue;
use spokegate_types::names::{ClusterName, is_label};

use crate::query::{
    failure::Failure,
    request::{Format, Read, RowObject},
    response::write_string,
};

pub const CLUSTER_ANNOTATION: &str = "spokegate.io/cluster";

const NAME_BYTES: usize = 1024;
const VERSION_BYTES: usize = 64;
/// Bounds the memory for an object that has nothing but tiny fields.
const MAX_FIELDS: usize = 50_000;

#[derive(Deserialize)]
struct Text<'a>(#[serde(borrow)] Cow<'a, str>);

/// The fields of a JSON object, in order and with any duplicates.
#[derive(Default)]
struct Fields<'a>(Vec<(Cow<'a, str>, &'a RawValue)>);

impl<'de> Deserialize<'de> for Fields<'de> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Self::default())
    }
}

impl<'de> Visitor<'de> for Fields<'de> {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut map: A) -> Result<Self, A::Error> {
        while let Some((Text(key), value)) = map.next_entry()? {
            if self.0.len() == MAX_FIELDS {
                return Err(A::Error::custom("too many fields"));
            }
            self.0.push((key, value));
        }
        Ok(self)
    }
}

impl<'a> Fields<'a> {
    /// Removes a field. Parsers differ in which of two such fields they take, and some ignore case, so a second field
    /// that could be read as this one is an error.
    fn take(&mut self, name: &str) -> Result<Option<&'a RawValue>, Failure> {
        let mut found = self.0.extract_if(.., |(key, _)| could_be(key, name));
        match (found.next(), found.next()) {
            (None, _) => Ok(None),
            (Some((key, value)), None) if key == name => Ok(Some(value).filter(|value| value.get() != "null")),
            _ => Err(Failure::Malformed("an object has an ambiguous field")),
        }
    }

    fn take_text(&mut self, name: &str) -> Result<Cow<'a, str>, Failure> {
        Ok(self
            .take(name)?
            .map(|value| serde_json::from_str::<Text>(value.get()))
            .transpose()?
            .map_or("".into(), |it| it.0))
    }

    fn take_object(&mut self, name: &str) -> Result<Self, Failure> {
        Ok(self.take(name)?.map(|value| serde_json::from_str(value.get())).transpose()?.unwrap_or_default())
    }

    /// Each after a comma.
    fn write(&self, out: &mut Vec<u8>) {
        for (key, value) in &self.0 {
            out.push(b',');
            write_string(out, key);
            out.push(b':');
            write_on_one_line(out, value);
        }
    }
}

/// Go's `encoding/json` also folds two letters outside ASCII.
fn could_be(key: &str, name: &str) -> bool {
    let fold = |c: char| match c {
        '\u{17f}' => 's',
        '\u{212a}' => 'k',
        c => c.to_ascii_lowercase(),
    };
    key.len() >= name.len() && key.chars().map(fold).eq(name.chars().map(fold))
}

/// Many clients split a watch into events by lines, so a cluster's line break could start an event of its own making.
pub fn write_on_one_line(out: &mut Vec<u8>, value: &RawValue) {
    let text = value.get();
    if text.contains('\n') || text.contains('\r') {
        out.extend(text.bytes().filter(|byte| !matches!(byte, b'\n' | b'\r')));
    } else {
        out.extend_from_slice(text.as_bytes());
    }
}

pub fn is_kind(text: &str) -> bool {
    (1..=128).contains(&text.len()) && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'-')
}

pub fn check_version(version: &str) -> Result<(), Failure> {
    let is_valid = version.len() <= VERSION_BYTES && version.bytes().all(|byte| byte.is_ascii_graphic());
    is_valid.then_some(()).ok_or(Failure::Malformed("a resourceVersion is too long, or not ASCII"))
}

/// A labelled object.
#[derive(Debug)]
pub struct Object {
    /// `<namespace>/<name>` in its cluster.
    pub key: String,
    /// Empty for the items of a built-in resource's list.
    pub kind: String,
    /// The cluster's own.
    pub version: String,
    json: Vec<u8>,
    /// Where `metadata.resourceVersion` is, or would be.
    version_field: Range<usize>,
}

impl Object {
    pub fn name(&self) -> &str {
        self.key.split_once('/').map_or("", |(_, name)| name)
    }

    pub fn json(&self) -> &[u8] {
        &self.json
    }

    pub fn kind_from_list(&mut self, list_kind: Option<&str>) {
        if let Some(kind) = list_kind.and_then(|kind| kind.strip_suffix("List")).filter(|_| self.kind.is_empty()) {
            self.kind = kind.into();
        }
    }

    /// As the object of a watch event, which needs a kind and has the merged `version`.
    pub fn write_for_event(&self, out: &mut Vec<u8>, api_version: &str, version: &str) {
        out.push(b'{');
        if !self.json.starts_with(b"{\"kind\"") {
            write_type(out, api_version, &self.kind);
        }
        out.extend_from_slice(&self.json[1..self.version_field.start]);
        write_field(out, "resourceVersion", version);
        out.extend_from_slice(&self.json[self.version_field.end..]);
    }
}

fn write_type(out: &mut Vec<u8>, api_version: &str, kind: &str) {
    out.extend_from_slice(b"\"kind\":");
    write_string(out, kind);
    write_field(out, "apiVersion", api_version);
    out.push(b',');
}

fn write_field(out: &mut Vec<u8>, key: &str, value: &str) {
    if !value.is_empty() {
        out.extend([b",\"", key.as_bytes(), b"\":"].into_iter().flatten());
        write_string(out, value);
    }
}

/// Labels the objects of one cluster's answer to one read.
#[derive(Clone)]
pub struct Labeller {
    pub read: Arc<Read>,
    pub cluster: ClusterName,
}

impl Labeller {
    pub fn label(&self, json: &[u8]) -> Result<Object, Failure> {
        let mut fields: Fields = serde_json::from_slice(json)?;
        let (mut kind, api_version) = (fields.take_text("kind")?, fields.take_text("apiVersion")?);
        let mut metadata = fields.take_object("metadata")?;
        let (name, mut namespace) = (metadata.take_text("name")?, metadata.take_text("namespace")?);
        let version = metadata.take_text("resourceVersion")?;
        let mut annotations = metadata.take_object("annotations")?;
        annotations.0.retain(|(key, _)| !could_be(key, CLUSTER_ANNOTATION));

        check_version(&version)?;
        if !(1..=NAME_BYTES).contains(&name.len()) || name.contains(|c: char| c == '/' || c.is_control()) {
            return Err(Failure::Malformed("an object has no valid name"));
        }
        if !namespace.is_empty() && !is_label(&namespace) {
            return Err(Failure::Malformed("an object has no valid namespace"));
        }
        let key = [&namespace, "/", &name].concat();
        if let Some(asked) = self.read.path.namespace.as_ref().filter(|_| !namespace.is_empty()) {
            if asked.plain != namespace {
                return Err(Failure::Malformed("an object is in another namespace"));
            }
            // An informer for `<namespace>@<cluster>` looks its objects up under that namespace.
            namespace = asked.to_string().into();
        }

        let mut own_version = self.read.api_version.as_str();
        if !matches!(self.read.format, Format::Objects | Format::Table(RowObject::Object)) {
            (kind, own_version) = ("PartialObjectMetadata".into(), self.read.meta_version);
            fields.0.clear();
        } else if !(kind.is_empty() || is_kind(&kind)) || !(api_version.is_empty() || api_version == own_version) {
            return Err(Failure::Malformed("an object is of another API"));
        } else if fields.0.iter().any(|(key, value)| could_be(key, "items") && value.get().starts_with('[')) {
            // kubectl would print those in its place, under any name.
            return Err(Failure::Malformed("an object has `items`, as a list does"));
        }

        let mut out = Vec::with_capacity(if fields.0.is_empty() { 512 } else { json.len() + 192 });
        out.push(b'{');
        if !kind.is_empty() {
            write_type(&mut out, own_version, &kind);
        }
        out.extend_from_slice(b"\"metadata\":{\"name\":");
        write_string(&mut out, &[&name, "@", self.cluster.as_str()].concat());
        write_field(&mut out, "namespace", &namespace);
        let version_start = out.len();
        write_field(&mut out, "resourceVersion", &version);
        let version_field = version_start..out.len();
        out.extend_from_slice(b",\"annotations\":{");
        write_string(&mut out, CLUSTER_ANNOTATION);
        out.push(b':');
        write_string(&mut out, self.cluster.as_str());
        annotations.write(&mut out);
        out.push(b'}');
        metadata.write(&mut out);
        out.push(b'}');
        fields.write(&mut out);
        out.push(b'}');
        Ok(Object { key, kind: kind.into(), version: version.into(), json: out, version_field })
    }
}
