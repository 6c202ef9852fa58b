//! A header map, read in place from the one buffer in which Envoy hands it over.

use std::ops::Range;

/// Names are in lower case, as Envoy gives them. Values are bytes: they need not be UTF-8.
#[derive(Clone, Default)]
pub struct Headers {
    bytes: Vec<u8>,
    /// Where each name and its value are in `bytes`.
    fields: Vec<(Range<usize>, Range<usize>)>,
    /// A Bloom filter of the names. Most headers that we ask for are absent, and this tells so without a search.
    bloom: u64,
}

fn bloom_bit(name: &[u8]) -> u64 {
    1 << ((name.len() + 7 * usize::from(name.last().copied().unwrap_or_default())) % 64)
}

impl Headers {
    /// From proxy-wasm's encoding: a count, two lengths for each field, and then each name and value with a NUL after
    /// it. `None` if it is malformed, or a name is not UTF-8.
    pub fn decode(bytes: Vec<u8>) -> Option<Self> {
        let Some((count, rest)) = bytes.split_first_chunk() else { return bytes.is_empty().then(Self::default) };
        let lengths = rest.as_chunks::<4>().0.as_chunks::<2>().0.get(..u32::from_le_bytes(*count) as usize)?;
        let (mut fields, mut bloom, mut next) = (Vec::with_capacity(lengths.len()), 0, 4 + 8 * lengths.len());
        let mut take = |length: [u8; 4]| {
            let end = next.checked_add(u32::from_le_bytes(length) as usize).filter(|end| *end < bytes.len())?;
            Some(std::mem::replace(&mut next, end + 1)..end)
        };
        for &[name, value] in lengths {
            let (name, value) = (take(name)?, take(value)?);
            bloom |= bloom_bit(
                Some(&bytes[name.clone()]).filter(|name| name.is_ascii() || std::str::from_utf8(name).is_ok())?,
            );
            fields.push((name, value));
        }
        Some(Self { bytes, fields, bloom })
    }

    pub fn iter(&self) -> impl Iterator<Item = (&str, &[u8])> {
        let name = |at: &Range<usize>| std::str::from_utf8(&self.bytes[at.clone()]).unwrap_or_default();
        self.fields.iter().map(move |(at, value)| (name(at), &self.bytes[value.clone()]))
    }

    pub fn all<'a>(&'a self, name: &'a str) -> impl Iterator<Item = &'a [u8]> {
        let name = name.as_bytes();
        let candidates = if self.bloom & bloom_bit(name) == 0 { &[] } else { self.fields.as_slice() };
        (candidates.iter())
            .filter(move |(at, _)| at.end - at.start == name.len() && self.bytes[at.clone()] == *name)
            .map(|(_, value)| &self.bytes[value.clone()])
    }

    pub fn has(&self, name: &str) -> bool {
        self.all(name).next().is_some()
    }

    /// The first value, if it is UTF-8.
    pub fn text<'a>(&'a self, name: &'a str) -> Option<&'a str> {
        std::str::from_utf8(self.all(name).next()?).ok()
    }

    /// In bytes.
    pub(crate) fn size(&self) -> usize {
        self.bytes.len()
    }

    pub(crate) fn push(&mut self, name: &str, value: impl AsRef<[u8]>) {
        let mut append = |part: &[u8]| {
            self.bytes.extend(part);
            self.bytes.len() - part.len()..self.bytes.len()
        };
        let field = (append(name.as_bytes()), append(value.as_ref()));
        self.fields.push(field);
        self.bloom |= bloom_bit(name.as_bytes());
    }

    #[cfg(test)]
    pub(crate) fn remove(&mut self, name: &str) {
        self.fields.retain(|(at, _)| self.bytes[at.clone()] != *name.as_bytes());
    }
}

impl<'a, V: AsRef<[u8]>> FromIterator<(&'a str, V)> for Headers {
    fn from_iter<I: IntoIterator<Item = (&'a str, V)>>(fields: I) -> Self {
        let mut headers = Self::default();
        fields.into_iter().for_each(|(name, value)| headers.push(name, value));
        headers
    }
}

#[cfg(test)]
mod tests {
    use proptest::{collection::vec, prelude::*, sample::Index};

    use super::*;

    fn fields() -> impl Strategy<Value = Vec<(String, Vec<u8>)>> {
        vec((":?[ab-]{1,3}", vec(any::<u8>(), 0..20)), 0..20)
    }

    fn encode(fields: &[(String, Vec<u8>)]) -> Vec<u8> {
        let parts = || fields.iter().flat_map(|(name, value)| [name.as_bytes(), value.as_slice()]);
        let lengths = [fields.len()].into_iter().chain(parts().map(<[u8]>::len));
        let texts = parts().flat_map(|part| part.iter().copied().chain([0]));
        lengths.flat_map(|length| (length as u32).to_le_bytes()).chain(texts).collect()
    }

    proptest! {
        #![proptest_config(crate::tests::seeded())]

        #[test]
        fn every_field_is_found_by_its_name_and_by_no_other(fields in fields(), wanted in ":?[ab-]{1,3}") {
            let headers = Headers::decode(encode(&fields)).unwrap();
            prop_assert!(headers.iter().eq(fields.iter().map(|(name, value)| (name.as_str(), value.as_slice()))));
            for wanted in fields.iter().map(|(name, _)| name).chain([&wanted]) {
                let expected = fields.iter().filter(|(name, _)| name == wanted).map(|(_, value)| value.as_slice());
                prop_assert!(headers.all(wanted).eq(expected));
            }
        }

        #[test]
        fn a_cut_map_is_refused_and_a_corrupt_one_never_panics(fields in fields(), at: Index, byte: u8) {
            let mut bytes = encode(&fields);
            let cut = at.index(bytes.len()).max(1);
            prop_assert!(Headers::decode(bytes[..cut].to_vec()).is_none());
            *at.get_mut(&mut bytes) = byte;
            if let Some(headers) = Headers::decode(bytes) {
                prop_assert!(headers.iter().all(|(name, _)| headers.has(name)));
            }
        }
    }
}
