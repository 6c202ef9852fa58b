//! Whether the API server runs a write as a dry run. In any doubt the answer is no, so that no real write is recorded
//! as one.

use serde::Deserialize;

use crate::{
    query,
    request::{Body, Request},
};

/// Others, such as `exec`, `proxy` and those of aggregated API servers, may ignore `dryRun`.
const SUBRESOURCES: [&str; 9] =
    ["", "approval", "binding", "ephemeralcontainers", "eviction", "finalize", "resize", "scale", "status"];
/// Newer versions of Go ignore a whole query that has more parameters.
const MAX_PARAMETERS: usize = 10_000;
/// `DeleteOptions` take a few hundred bytes.
const MAX_BODY_BYTES: usize = 4096;

#[derive(Default)]
pub(crate) enum DryRun {
    #[default]
    No,
    Yes,
    DependsOnBody(OptionsReader),
}

impl DryRun {
    /// Of a request for `resource` or its `subresource`.
    pub fn of(request: &Request, resource: &str, subresource: &str, query: &str) -> Self {
        let method = request.method();
        if !matches!(method, "POST" | "PUT" | "PATCH" | "DELETE") || !SUBRESOURCES.contains(&subresource) {
            return Self::No;
        }
        let in_query = is_all(query::values(query, "dryRun")) && query.split('&').count() <= MAX_PARAMETERS;
        let kind = match method {
            // With a body, the API server ignores the options in the query.
            "DELETE" if request.body != Body::None => Kind::DeleteOptions,
            _ if in_query => return Self::Yes,
            "POST" if resource == "pods/eviction" => Kind::Eviction,
            _ => return Self::No,
        };
        let media_type = request.headers.all("content-type").next().and_then(|it| it.split(|&b| b == b';').next());
        let encoding = match media_type.unwrap_or_default().trim_ascii().to_ascii_lowercase().as_slice() {
            b"" | b"application/json" => Encoding::Json,
            b"application/vnd.kubernetes.protobuf" => Encoding::Protobuf,
            _ => Encoding::Other,
        };
        Self::DependsOnBody(OptionsReader { kind, encoding, in_query, body: Vec::new() })
    }
}

enum Kind {
    DeleteOptions,
    Eviction,
}

enum Encoding {
    Json,
    Protobuf,
    Other,
}

/// Copies a body that holds `DeleteOptions`, as it passes.
pub(crate) struct OptionsReader {
    kind: Kind,
    encoding: Encoding,
    in_query: bool,
    body: Vec<u8>,
}

impl OptionsReader {
    pub fn has_room_for(&self, size: usize) -> bool {
        self.body.len().saturating_add(size) <= MAX_BODY_BYTES
    }

    pub fn push(&mut self, data: &[u8]) {
        self.body.extend_from_slice(data);
    }

    /// Call at the end of the body.
    pub fn is_dry_run(&self) -> bool {
        match self.encoding {
            _ if self.body.is_empty() => self.in_query,
            Encoding::Json => self.json_values().is_some_and(is_all),
            Encoding::Protobuf => self.protobuf_values().is_some_and(is_all),
            Encoding::Other => false,
        }
    }

    fn json_values(&self) -> Option<Vec<String>> {
        #[derive(Deserialize)]
        #[serde(rename_all = "camelCase")]
        struct DeleteOptions {
            dry_run: Vec<String>,
        }
        #[derive(Deserialize)]
        #[serde(rename_all = "camelCase")]
        struct Eviction {
            delete_options: DeleteOptions,
        }
        let options = match self.kind {
            Kind::DeleteOptions => serde_json::from_slice(&self.body).ok()?,
            Kind::Eviction => serde_json::from_slice::<Eviction>(&self.body).ok()?.delete_options,
        };
        Some(options.dry_run)
    }

    fn protobuf_values(&self) -> Option<Vec<&str>> {
        const UNKNOWN_RAW: u8 = 2;
        const EVICTION_DELETE_OPTIONS: u8 = 2;
        const DELETE_OPTIONS_DRY_RUN: u8 = 5;
        let only = |message, number| <[_; 1]>::try_from(fields(message, number)?).ok().map(|[field]| field);
        let object = only(self.body.strip_prefix(b"k8s\0")?, UNKNOWN_RAW)?;
        let options = match self.kind {
            Kind::DeleteOptions => object,
            Kind::Eviction => only(object, EVICTION_DELETE_OPTIONS)?,
        };
        fields(options, DELETE_OPTIONS_DRY_RUN)?.into_iter().map(|value| std::str::from_utf8(value).ok()).collect()
    }
}

/// The API server refuses any other value.
fn is_all(values: impl IntoIterator<Item: AsRef<str>>) -> bool {
    let mut values = values.into_iter().peekable();
    values.peek().is_some() && values.all(|value| value.as_ref() == "All")
}

/// The length-delimited fields with this number. `None` for a key or a wire type that these messages do not have.
fn fields(mut message: &[u8], number: u8) -> Option<Vec<&[u8]>> {
    let mut found = Vec::new();
    while let Some(key) = message.split_off_first().copied() {
        let value = varint(&mut message).filter(|_| key < 0x80)?;
        match key & 7 {
            0 => {}
            2 => {
                let field = message.split_off(..usize::try_from(value).ok()?)?;
                found.extend((key >> 3 == number).then_some(field));
            }
            _ => return None,
        }
    }
    Some(found)
}

fn varint(input: &mut &[u8]) -> Option<u64> {
    let length = input.iter().take(10).position(|byte| *byte < 0x80)? + 1;
    Some(input.split_off(..length)?.iter().rev().fold(0, |value, byte| value << 7 | u64::from(byte & 0x7f)))
}
