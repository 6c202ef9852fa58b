//! Requests, tokens and settings that the tests share.

use super::*;

pub(super) const NOW: Duration = Duration::from_secs(1_800_000_000);
pub(super) const API: &str = "/cluster1/api";
pub(super) const ALICE: (&str, &str) = ("authorization", "Bearer hub-secret");
/// Where `edited` puts the filter state that picks the route. No header can have this name.
pub(super) const ROUTE: &str = "(route)";
pub(super) const ALPN: &str = "(alpn)";

pub(crate) fn seeded() -> Config {
    Config { rng_seed: RngSeed::Fixed(7), failure_persistence: None, max_global_rejects: 8_000, ..Config::default() }
}

/// A refused case does not count towards a property's `cases`, so the test fails if too few are accepted.
pub(super) fn accepted<T, E>(outcome: Result<T, E>) -> Result<T, TestCaseError> {
    outcome.map_err(|_| TestCaseError::reject("it is refused"))
}

pub(super) fn jwt(key_id: &str, claims: Value) -> String {
    let part = |value: Value| BASE64_URL_SAFE_NO_PAD.encode(value.to_string());
    format!("{}.{}.c2lnbmF0dXJl", part(json!({"alg": "RS256", "kid": key_id})), part(claims))
}

pub(super) fn service_account(key_id: &str) -> String {
    jwt(key_id, json!({"sub": "system:serviceaccount:ci:deployer", "kubernetes.io": {}}))
}

pub(super) fn bearer(token: &str) -> [(&'static str, String); 1] {
    [("authorization", format!("Bearer {token}"))]
}

pub(super) fn merged(mut object: Value, fields: &Value) -> Value {
    object.as_object_mut().unwrap().extend(fields.as_object().unwrap().clone());
    object
}

pub(super) fn alice() -> Request {
    request(API, &[ALICE])
}

pub(super) fn headers<V: AsRef<[u8]>>(pairs: &[(&str, V)]) -> Headers {
    pairs.iter().map(|(name, value)| (*name, value)).collect()
}

pub(super) fn request<V: AsRef<[u8]>>(url: &str, more: &[(&str, V)]) -> Request {
    let mut all = headers(more);
    for (name, value) in [(":method", "GET"), (":authority", "gateway:443"), (":path", url)] {
        if !all.has(name) {
            all.push(name, value);
        }
    }
    Request { headers: all, ..Request::default() }
}

pub(super) fn edited(mut headers: Headers, edits: Edits) -> Headers {
    for edit in edits.0 {
        match edit {
            Edit::Remove(name) => headers.remove(&name),
            Edit::Replace(name, value) => {
                headers.remove(name);
                headers.push(name, value.as_bytes());
            }
            Edit::Add(name, value) => headers.push(&name, value.as_bytes()),
            Edit::AddAll(all) => all.iter().for_each(|(name, value)| headers.push(name, value)),
            Edit::Alpn(protocols) => headers.push(ALPN, protocols),
            Edit::Route(to) => headers.push(ROUTE, to),
        }
    }
    headers
}

pub(super) fn texts(headers: &Headers, name: &str) -> Vec<String> {
    headers.all(name).map(|value| String::from_utf8_lossy(value).into()).collect()
}
