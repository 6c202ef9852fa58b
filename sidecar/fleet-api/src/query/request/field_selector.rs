//! Field selectors whose values are `<name>@<cluster>`, as `kubectl get -w`, `wait` and `describe` send them.

use spokegate_types::names::ClusterName;

use super::name::Name;

/// Fields that a client fills from the `metadata.name` of an object that it has read. For a Node's Events, kubectl
/// uses the name as the uid.
const NAME_FIELDS: &[&str] = &[
    "metadata.name",
    "metadata.namespace",
    "involvedObject.name",
    "involvedObject.namespace",
    "involvedObject.uid",
    "regarding.name",
    "regarding.namespace",
    "spec.nodeName",
];

#[derive(Debug)]
enum Term {
    /// Left for each cluster to judge.
    Everywhere(String),
    /// `field=name@cluster`: no other cluster has a match.
    Requires(ClusterName, String),
    /// `field!=name@cluster`: everything in another cluster matches.
    Excludes(ClusterName, String),
}

#[derive(Debug)]
pub struct FieldSelector(Vec<Term>);

impl FieldSelector {
    pub fn parse(selector: &str) -> Self {
        let mut is_escaped = false;
        let terms = selector.split(|c| {
            let ends_term = c == ',' && !is_escaped;
            is_escaped = c == '\\' && !is_escaped;
            ends_term
        });
        Self(terms.filter(|term| !term.is_empty()).map(Term::parse).collect())
    }

    pub fn require_name(&mut self, name: &Name) {
        let escaped = name.to_string().replace('\\', "\\\\").replace(',', "\\,").replace('=', "\\=");
        self.0.insert(0, Term::parse(&format!("metadata.name={escaped}")));
    }

    pub fn required_clusters(&self) -> impl Iterator<Item = &ClusterName> {
        self.0.iter().filter_map(|term| if let Term::Requires(cluster, _) = term { Some(cluster) } else { None })
    }

    pub fn for_cluster(&self, cluster: &ClusterName) -> String {
        let terms = self.0.iter().filter_map(|term| match term {
            Term::Everywhere(text) | Term::Requires(_, text) => Some(text.as_str()),
            Term::Excludes(only, text) => (only == cluster).then_some(text.as_str()),
        });
        terms.collect::<Vec<_>>().join(",")
    }
}

impl Term {
    fn parse(term: &str) -> Self {
        let field = term.split_once('=').map_or("", |(field, _)| field);
        match Name::parse(term) {
            Name { plain, cluster: Some(cluster) } if NAME_FIELDS.contains(&field) => Self::Requires(cluster, plain),
            Name { plain, cluster: Some(cluster) }
                if field.strip_suffix('!').is_some_and(|field| NAME_FIELDS.contains(&field)) =>
            {
                Self::Excludes(cluster, plain)
            }
            _ => Self::Everywhere(term.into()),
        }
    }
}
