//! A refusal as the response that Envoy sends.

use crate::{
    audit,
    request::{Request, split_query},
    status::Refusal,
};

pub struct Rejection {
    pub code: u16,
    pub headers: Vec<(&'static str, String)>,
    pub body: String,
}

impl From<Refusal> for Rejection {
    fn from(refusal: Refusal) -> Self {
        let mut headers = vec![("content-type", "application/json".into())];
        headers.extend((refusal.code == 429).then(|| ("retry-after", "1".into())));
        Self { code: refusal.code, headers, body: refusal.body() }
    }
}

impl Rejection {
    pub(super) fn of(refusal: Refusal, request: &Request) -> Self {
        let path = split_query(request.headers.text(":path").unwrap_or_default()).0;
        let warning = (path.ends_with("/api") || path.ends_with("/apis")).then(|| ("warning", refusal.warning()));
        let mut rejection = Self::from(refusal);
        rejection.headers.extend(warning);
        rejection.headers.extend(audit::id(&request.headers).map(|id| ("audit-id", id.into())));
        rejection
    }
}
