//! A get, list or watch of one resource, and the requests to clusters that it becomes.

use bytes::Bytes;
use http::{HeaderMap, Request};
use spokegate_types::names::ClusterName;

use super::{
    accept::{Format, RowObject},
    field_selector::FieldSelector,
    name::narrow,
    options::Options,
    route::ResourcePath,
};
use crate::{
    clusters::Cluster,
    query::{
        failure::Failure,
        fan_out::get_request,
        response::{JSON, Status},
    },
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verb {
    Get,
    List,
    Watch,
}

#[derive(Debug)]
pub struct Read {
    pub verb: Verb,
    pub path: ResourcePath,
    pub format: Format,
    /// The `apiVersion` of a Table or of metadata.
    pub meta_version: &'static str,
    /// The `apiVersion` of the resource.
    pub api_version: String,
    labels: String,
    fields: FieldSelector,
}

impl Read {
    pub fn new(mut path: ResourcePath, options: &Options, headers: &HeaderMap) -> Result<Self, Status> {
        let (format, meta_version) = Format::negotiate(headers, options.row_object)?;
        let verb = match path.name {
            _ if path.has_watch_prefix => Verb::Watch,
            Some(_) => Verb::Get,
            None if options.watch => Verb::Watch,
            None => Verb::List,
        };
        let (labels, fields) =
            if verb == Verb::Get { ("", "") } else { (&*options.label_selector, &*options.field_selector) };
        let mut fields = FieldSelector::parse(fields);
        if let Some(name) = path.name.take_if(|_| verb == Verb::Watch) {
            fields.require_name(&name);
        }
        let api_version = format!("{}/{}", path.group, path.version).trim_start_matches('/').into();
        Ok(Self { verb, path, format, meta_version, api_version, labels: labels.into(), fields })
    }

    /// The clusters that follow an `@` in the path or the field selector.
    pub fn named_clusters(&self) -> impl Iterator<Item = &ClusterName> {
        let in_path = self.path.namespace.iter().chain(&self.path.name).filter_map(|name| name.cluster.as_ref());
        in_path.chain(self.fields.required_clusters())
    }

    pub fn targets(&self, selected: &[Cluster]) -> Result<Vec<Cluster>, Status> {
        narrow(selected, self.named_clusters())
    }

    /// The `apiVersion` of the answer.
    pub fn answer_version(&self) -> &str {
        if self.format == Format::Objects { &self.api_version } else { self.meta_version }
    }

    /// The `kind` of a list, unless only the clusters know it.
    pub fn list_kind(&self) -> Option<&'static str> {
        match self.format {
            Format::Objects => None,
            Format::Metadata => Some("PartialObjectMetadataList"),
            Format::Table(_) => Some("Table"),
        }
    }

    /// Equal for two lists if they ask for the same.
    pub fn identity(&self, options: &Options) -> [String; 5] {
        [
            self.path.on_cluster(),
            self.path.namespace.as_ref().map(ToString::to_string).unwrap_or_default(),
            self.labels.clone(),
            options.field_selector.clone(),
            self.list_kind().unwrap_or_default().into(),
        ]
    }

    pub fn request(&self, to: &ClusterName, verb: Verb, more: &[(&str, &str)]) -> Result<Request<Bytes>, Failure> {
        let fields = self.fields.for_cluster(to);
        let own = [
            ("watch", if verb == Verb::Watch { "true" } else { "" }),
            ("labelSelector", &self.labels),
            ("fieldSelector", &fields),
            // Without it rows have their metadata, which even `None` needs for paging.
            ("includeObject", if self.format == Format::Table(RowObject::Object) { "Object" } else { "" }),
        ];
        let mut query = form_urlencoded::Serializer::new(String::new());
        let query = query.extend_pairs(own.iter().chain(more).filter(|(_, value)| !value.is_empty())).finish();
        // An aggregated API server may know only whole objects.
        let accept = match (self.format, verb) {
            (Format::Objects, _) => JSON,
            (Format::Table(_), _) => "application/json;as=Table;v=v1;g=meta.k8s.io,application/json",
            (Format::Metadata, Verb::List) => {
                "application/json;as=PartialObjectMetadataList;v=v1;g=meta.k8s.io,application/json"
            }
            (Format::Metadata, _) => "application/json;as=PartialObjectMetadata;v=v1;g=meta.k8s.io,application/json",
        };
        get_request(format!("{}?{query}", self.path.on_cluster()).trim_end_matches('?'), accept)
    }
}
