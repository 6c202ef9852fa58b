//! Content negotiation. Every answer is JSON, in the first shape that the caller accepts.

use http::{HeaderMap, StatusCode, header};

use crate::query::response::Status;

/// One entry of an `Accept` header.
#[derive(Default)]
pub struct MediaType<'a> {
    pub name: &'a str,
    pub kind: &'a str,
    pub group: &'a str,
    pub version: &'a str,
}

impl MediaType<'_> {
    pub fn allows_json(&self) -> bool {
        matches!(self.name, "application/json" | "application/*" | "*/*")
    }
}

/// The most preferred first.
pub fn accepted(headers: &HeaderMap) -> Vec<MediaType<'_>> {
    let values = headers.get_all(header::ACCEPT).into_iter().filter_map(|value| value.to_str().ok());
    let mut entries = Vec::new();
    for entry in values.flat_map(|value| value.split(',')).filter(|entry| !entry.trim().is_empty()) {
        let mut parts = entry.split(';').map(str::trim);
        let (mut media, mut quality) = (MediaType { name: parts.next().unwrap_or(""), ..MediaType::default() }, 1.0);
        for (key, value) in parts.filter_map(|part| part.split_once('=')) {
            match key {
                "as" => media.kind = value,
                "g" => media.group = value,
                "v" => media.version = value,
                "q" => quality = value.parse().unwrap_or(0.0_f32),
                _ => {}
            }
        }
        entries.push((media, quality));
    }
    if entries.is_empty() {
        return vec![MediaType { name: "*/*", ..MediaType::default() }];
    }
    entries.sort_by(|a, b| b.1.total_cmp(&a.1));
    entries.into_iter().filter(|(_, quality)| *quality > 0.0).map(|(media, _)| media).collect()
}

/// The `includeObject` of a Table.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum RowObject {
    None,
    #[default]
    Metadata,
    Object,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    Objects,
    Metadata,
    Table(RowObject),
}

impl Format {
    /// The format, and the `apiVersion` of a Table or of metadata.
    pub fn negotiate(headers: &HeaderMap, row_object: RowObject) -> Result<(Self, &'static str), Status> {
        const V1: &str = "meta.k8s.io/v1";
        let of = |media: &MediaType| {
            let format = match media.kind {
                "" => return Some((Self::Objects, V1)),
                "Table" => Self::Table(row_object),
                "PartialObjectMetadata" | "PartialObjectMetadataList" => Self::Metadata,
                _ => return None,
            };
            match (media.group, media.version) {
                ("meta.k8s.io", "v1") => Some((format, V1)),
                ("meta.k8s.io", "v1beta1") => Some((format, "meta.k8s.io/v1beta1")),
                _ => None,
            }
        };
        // Kubernetes clients decode by the response's type, so one that names only protobuf or CBOR reads JSON too.
        let is_binary =
            |media: &&MediaType| matches!(media.name, "application/vnd.kubernetes.protobuf" | "application/cbor");
        let accepted = accepted(headers);
        let json = accepted.iter().filter(|media| media.allows_json());
        json.chain(accepted.iter().filter(is_binary)).find_map(of).ok_or_else(|| {
            let message = "a fleet query answers in application/json: objects, a Table or PartialObjectMetadata";
            Status::new(StatusCode::NOT_ACCEPTABLE, message)
        })
    }
}
