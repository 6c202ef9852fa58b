//! A denial, or an answer of the filter's own, as an Envoy local reply.

use crate::{
    audit,
    request::{Request, split_query},
    status::Denial,
};

pub struct LocalReply {
    pub code: u16,
    pub headers: Vec<(&'static str, String)>,
    pub body: String,
}

impl From<Denial> for LocalReply {
    fn from(denial: Denial) -> Self {
        let mut headers = vec![("content-type", "application/json".into())];
        headers.extend((denial.code == 429).then(|| ("retry-after", "1".into())));
        headers.extend((denial.code == 405).then(|| ("allow", "GET".into())));
        headers.extend(denial.location.clone().map(|location| ("location", location)));
        Self { code: denial.code, headers, body: denial.body() }
    }
}

impl LocalReply {
    pub(super) fn json(body: String) -> Self {
        let headers = vec![("content-type", "application/json".into()), ("cache-control", "no-store".into())];
        Self { code: 200, headers, body }
    }

    pub(super) fn for_request(denial: Denial, request: &Request) -> Self {
        let path = split_query(request.headers.text(":path").unwrap_or_default()).0;
        let warning = (path.ends_with("/api") || path.ends_with("/apis")).then(|| ("warning", denial.warning()));
        let mut local_reply = Self::from(denial);
        local_reply.headers.extend(warning);
        local_reply.headers.extend(audit::id(&request.headers).map(|id| ("audit-id", id.into())));
        local_reply
    }
}
