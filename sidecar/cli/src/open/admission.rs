//! Decides which requests come from the browser that was opened, and from the Service's own pages in it.

use std::sync::atomic::{AtomicBool, Ordering};

use http::{HeaderMap, HeaderValue, Method, header, request::Parts};
use sha2::{Digest, Sha256};

pub const COOKIE_NAME: &str = "spokegate-open";
const ENTRY_PATH: &str = "/.spokegate-open";

/// No variant names the host, since a browser would send the cookie to any port of it.
#[derive(Debug, PartialEq, thiserror::Error)]
pub enum AdmissionError {
    #[error("this is not the host name that `spokegate open` serves")]
    Host,
    #[error("this request comes from another site")]
    CrossSite,
    #[error("this URL is wrong, or has been used; run `spokegate open` again")]
    Secret,
    #[error("this is not the browser that `spokegate open` has opened; run it again")]
    Cookie,
}

#[derive(Debug, PartialEq)]
pub enum Admitted {
    /// It has the URL's secret, and gets this `Set-Cookie`.
    Entry(String),
    ToService,
}

pub struct Admission {
    /// `<random>.localhost:<port>`. No earlier run has left cookies, storage or a service worker there.
    host: String,
    secret: String,
    is_secret_used: AtomicBool,
    session: String,
}

impl Admission {
    pub fn new(port: u16) -> Self {
        let random = || hex::encode(rand::random::<[u8; 16]>());
        let host = format!("{}.localhost:{port}", random());
        Self { host, secret: random(), is_secret_used: AtomicBool::new(false), session: random() }
    }

    pub fn origin(&self) -> String {
        format!("http://{}", self.host)
    }

    pub fn entry_url(&self) -> String {
        format!("{}{ENTRY_PATH}?{}", self.origin(), self.secret)
    }

    pub fn check(&self, request: &Parts) -> Result<Admitted, AdmissionError> {
        let all = |name: &str| request.headers.get_all(name).iter().map(HeaderValue::as_bytes).collect::<Vec<_>>();
        if request.uri.authority().is_some() || !matches!(all("host")[..], [host] if is_equal(host, &self.host)) {
            return Err(AdmissionError::Host);
        }
        // The browser comes here from a file, which is another site.
        if request.uri.path() == ENTRY_PATH {
            let query = request.uri.query().unwrap_or_default();
            let is_right = request.method == Method::GET && is_equal(query.as_bytes(), &self.secret);
            return match is_right && !self.is_secret_used.swap(true, Ordering::Relaxed) {
                true => {
                    Ok(Admitted::Entry(format!("{COOKIE_NAME}={}; Path=/; HttpOnly; SameSite=Strict", self.session)))
                }
                false => Err(AdmissionError::Secret),
            };
        }
        // `none` is a URL that the user typed. `same-site` is another port.
        let is_own_site = all("sec-fetch-site").into_iter().all(|site| matches!(site, b"same-origin" | b"none"));
        // A page whose referrer policy is `no-referrer` posts its own forms with the origin `null`.
        let hides_origin = all("sec-fetch-site") == [b"same-origin"];
        let is_own = |origin: &[u8]| origin == self.origin().as_bytes() || (hides_origin && origin == b"null");
        if !is_own_site || !all("origin").into_iter().all(is_own) {
            return Err(AdmissionError::CrossSite);
        }
        let own_cookie = format!("{COOKIE_NAME}={}", self.session);
        let has_cookie = cookies(&request.headers).any(|cookie| is_equal(cookie, &own_cookie));
        has_cookie.then_some(Admitted::ToService).ok_or(AdmissionError::Cookie)
    }
}

/// Each `name=value` of a request.
pub fn cookies(headers: &HeaderMap) -> impl Iterator<Item = &[u8]> {
    let pairs = headers.get_all(header::COOKIE).iter().flat_map(|value| value.as_bytes().split(|&byte| byte == b';'));
    pairs.map(<[u8]>::trim_ascii).filter(|pair| !pair.is_empty())
}

/// Whether a `Cookie` pair or a `Set-Cookie` value has our cookie's name. A browser sends a cookie with no name as its
/// value alone.
pub fn is_own_cookie(cookie: &[u8]) -> bool {
    let mut parts = cookie.split(|&byte| byte == b'=').map(<[u8]>::trim_ascii);
    parts.find(|part| !part.is_empty()) == Some(COOKIE_NAME.as_bytes())
}

/// By digest, so that the time taken says nothing of the secret.
fn is_equal(given: &[u8], secret: &str) -> bool {
    Sha256::digest(given) == Sha256::digest(secret)
}

#[cfg(test)]
mod tests {
    use http::Request;
    use proptest::{prelude::*, sample::select};

    use super::*;

    fn check(admission: &Admission, target: &str, headers: &[(&str, String)]) -> Result<Admitted, AdmissionError> {
        let request = headers.iter().fold(Request::get(target), |request, (name, value)| request.header(*name, value));
        admission.check(&request.body(()).unwrap().into_parts().0)
    }

    #[test]
    fn the_secret_works_once_and_a_wrong_request_does_not_use_it_up() {
        let admission = Admission::new(80);
        let (target, host) = (format!("{ENTRY_PATH}?{}", admission.secret), [("host", admission.host.clone())]);
        assert_eq!(check(&admission, &target, &[("host", "localhost:80".into())]), Err(AdmissionError::Host));
        assert_eq!(check(&admission, &admission.entry_url(), &host), Err(AdmissionError::Host));
        assert_eq!(check(&admission, &target[..target.len() - 1], &host), Err(AdmissionError::Secret));
        assert!(matches!(check(&admission, &target, &host), Ok(Admitted::Entry(_))));
        assert_eq!(check(&admission, &target, &host), Err(AdmissionError::Secret));
    }

    /// The values of one header, and whether the Service's own page may send them.
    fn values(
        own: &[&'static [&'static str]],
        other: &[&'static [&'static str]],
    ) -> impl Strategy<Value = (&'static [&'static str], bool)> + use<> {
        let (own, other) = (select(own.to_vec()), select(other.to_vec()));
        prop_oneof![3 => own.prop_map(|values| (values, true)), 1 => other.prop_map(|values| (values, false))]
    }

    proptest! {
        #![proptest_config(spokegate_api::fixtures::seeded(512))]

        #[test]
        fn admits_exactly_the_own_pages_of_the_browser_with_the_cookie(
            host in values(&[&["HOST"]], &[&[], &["127.0.0.1:80"], &["x.HOST"], &["HOST0"], &["HOST", "other"]]),
            origin in values(
                &[&[], &["http://HOST"]],
                &[&["http://HOST0"], &["https://HOST"], &["http://localhost:80"], &["http://HOST", "http://other"]],
            ),
            site in values(&[&[], &["none"], &["same-origin"]], &[&["same-site"], &["cross-site"], &["none", "x"]]),
            cookie in values(
                &[&["NAME=SESSION"], &["a=b; NAME=SESSION;c"], &["NAME=tossed", "NAME=SESSION"]],
                &[&[], &["NAME="], &["NAME=SECRET"], &["xNAME=SESSION"], &["NAME=SESSION0"], &["a=NAME=SESSION"]],
            ),
        ) {
            let it = Admission::new(80);
            let words = [("HOST", &*it.host), ("NAME", COOKIE_NAME), ("SESSION", &it.session), ("SECRET", &it.secret)];
            let fill = |value: &str| words.iter().fold(value.to_owned(), |text, (word, real)| text.replace(word, real));
            let parts = [("host", host), ("origin", origin), ("sec-fetch-site", site), ("cookie", cookie)];
            let mut headers = Vec::new();
            for (name, (values, _)) in parts {
                headers.extend(values.iter().map(|value| (name, fill(value))));
            }
            let is_own = parts.iter().all(|(_, (_, is_own))| *is_own);
            prop_assert_eq!(check(&it, "/", &headers).is_ok(), is_own, "{:?}", headers);

            headers.push(("origin", "null".into()));
            prop_assert_eq!(check(&it, "/", &headers).is_ok(), is_own && site.0 == ["same-origin"]);
        }
    }
}
