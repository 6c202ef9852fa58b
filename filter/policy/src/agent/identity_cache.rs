//! Caches the parsed and mapped user for each identity header.

use std::{borrow::Cow, collections::BTreeMap, rc::Rc};

use spokegate_types::config::Mapping;

use super::mapping::apply;
use crate::{
    identity::{HubIdentity, Subject},
    impersonation,
    status::Denial,
};

/// Room for about 1,500 ServiceAccounts. When full it is cleared, which costs only time.
const MAX_BYTES: usize = 4 << 20;

pub(super) struct MappedIdentity {
    pub subject: Rc<Subject>,
    /// The names of the AccessRequests in use.
    pub requests: Vec<String>,
    /// The `Impersonate-*` headers of `subject`.
    pub headers: Rc<[(Cow<'static, str>, String)]>,
}

/// An entry depends only on the header and the mapping, so it is valid until the configuration changes.
#[derive(Default)]
pub(crate) struct MappedIdentityCache {
    by_header: BTreeMap<Box<[u8]>, Rc<MappedIdentity>>,
    bytes: usize,
}

impl MappedIdentityCache {
    pub(super) fn get_or_map(&mut self, header: &[u8], mapping: &Mapping) -> Result<Rc<MappedIdentity>, Denial> {
        if let Some(cached) = self.by_header.get(header) {
            return Ok(cached.clone());
        }
        let HubIdentity { user, access, requests } = HubIdentity::from_header(header)?;
        let subject = Subject::new(apply(mapping, user, &access)?);
        let values = subject.groups.iter().chain(subject.extra.values().flatten()).chain(&requests);
        let headers: Rc<[_]> = impersonation::headers(&subject).into();
        let written: usize = headers.iter().map(|(name, value)| 32 + name.len() + value.len()).sum();
        let bytes = 512 + 2 * header.len() + written + values.map(|value| 32 + value.len()).sum::<usize>();
        if self.bytes + bytes > MAX_BYTES {
            *self = Self::default();
        }
        self.bytes += bytes;
        let mapped = Rc::new(MappedIdentity { subject, requests, headers });
        self.by_header.insert(header.into(), mapped.clone());
        Ok(mapped)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_header_maps_to_its_own_identity_and_the_cache_is_bounded() {
        let (mut cache, mapping) = (MappedIdentityCache::default(), Mapping::default());
        for number in (0..20_000).flat_map(|number| [number, number / 2]) {
            let header = format!(r#"{{"username":"system:user-{number}"}}"#);
            let mapped = cache.get_or_map(header.as_bytes(), &mapping).unwrap();
            assert_eq!(mapped.subject.username, format!("cluster:hub:system:user-{number}"));
            assert!(cache.by_header.len() * 512 <= MAX_BYTES);
        }
    }
}
