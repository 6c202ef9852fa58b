//! Groups the exposed Services, so that many share one pair of watches.

use std::collections::{BTreeMap, BTreeSet};

use spokegate_services::ServiceName;

/// Past this, two watches of the whole cluster cost the API server less than two for each namespace.
const MAX_NAMESPACES: usize = 20;
/// Keeps a label selector far below the length of a URL that any proxy accepts.
const MAX_SELECTOR_BYTES: usize = 4 << 10;

/// The label by which an EndpointSlice names its Service.
pub(super) const SERVICE_NAME_LABEL: &str = "kubernetes.io/service-name";

/// The Services of one pair of watches, which is the narrowest that covers them all.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Selection(BTreeSet<ServiceName>);

impl Selection {
    /// Selections that hold each of `names` once.
    pub fn cover(names: &BTreeSet<ServiceName>) -> Vec<Self> {
        let by_namespace = Self::by_namespace(names);
        if by_namespace.len() <= MAX_NAMESPACES { by_namespace } else { vec![Self(names.clone())] }
    }

    fn by_namespace(names: &BTreeSet<ServiceName>) -> Vec<Self> {
        let mut groups: BTreeMap<_, BTreeSet<_>> = BTreeMap::new();
        for name in names {
            groups.entry(&name.namespace).or_default().insert(name.clone());
        }
        groups.into_values().map(Self).collect()
    }

    /// The same Services in selections that need narrower RBAC: by namespace, and then by name.
    pub fn split(&self) -> Vec<Self> {
        match self.namespace() {
            None => Self::by_namespace(&self.0),
            Some(_) => self.0.iter().map(|name| Self([name.clone()].into())).collect(),
        }
    }

    pub fn names(&self) -> &BTreeSet<ServiceName> {
        &self.0
    }

    /// `None` if it spans namespaces.
    pub fn namespace(&self) -> Option<&str> {
        let (first, last) = (self.0.first()?, self.0.last()?);
        (first.namespace == last.namespace).then_some(&first.namespace)
    }

    /// The Service, if there is only one.
    pub fn single(&self) -> Option<&ServiceName> {
        self.0.first().filter(|_| self.0.len() == 1)
    }

    /// Matches at least the EndpointSlices of these Services.
    pub fn slice_selector(&self) -> String {
        if let Some(name) = self.single() {
            return format!("{SERVICE_NAME_LABEL}={}", name.service);
        }
        let names: BTreeSet<_> = self.0.iter().map(|name| name.service.as_str()).collect();
        let selector = format!("{SERVICE_NAME_LABEL} in ({})", Vec::from_iter(names).join(","));
        if selector.len() <= MAX_SELECTOR_BYTES { selector } else { SERVICE_NAME_LABEL.into() }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn cover(namespaces: usize, each: usize) -> Vec<Selection> {
        let name = |n| ServiceName { namespace: format!("n{}", n / each), service: format!("web-{}", n % each) };
        Selection::cover(&(0..namespaces * each).map(name).collect())
    }

    #[test]
    fn any_allowlist_is_covered_by_few_selections() {
        for (namespaces, each, selections) in [(0, 1, 0), (1, 1_000, 1), (20, 50, 20), (21, 2, 1), (1_000, 1, 1)] {
            let cover = cover(namespaces, each);
            assert_eq!(cover.len(), selections);
            assert_eq!(cover.iter().map(|selection| selection.names().len()).sum::<usize>(), namespaces * each);
        }
    }

    #[test]
    fn a_selection_splits_by_namespace_and_then_by_name() {
        let namespaces = cover(21, 2)[0].split();
        assert_eq!((namespaces.len(), namespaces[0].namespace(), namespaces[0].single()), (21, Some("n0"), None));
        let names = namespaces[0].split();
        assert!(names.len() == 2 && names.iter().all(|selection| selection.single().is_some()));
    }

    #[test]
    fn the_slice_selector_names_the_services_while_it_is_short() {
        let selectors = [1, 2, 1_000].map(|each| cover(1, each)[0].slice_selector().replace(SERVICE_NAME_LABEL, "L"));
        assert_eq!(selectors, ["L=web-0", "L in (web-0,web-1)", "L"]);
    }
}
