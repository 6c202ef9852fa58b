//! The continue token. It holds the whole state of a paged list, so any replica can go on.
//!
//! Its tag ties it to a caller and a query. The key is no secret, and need not be: whatever a token says, each cluster
//! is asked as the caller.

use aws_lc_rs::hmac;
use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use prost::Message;

use super::chunk::Start;
use crate::query::response::Status;

/// With the version of the format.
const PREFIX: &str = "fleet1-";
const TAG_BYTES: usize = 16;

#[derive(Clone, PartialEq, Message)]
pub struct Token {
    /// The merged resourceVersion of the first page, less the clusters that later pages have left out.
    #[prost(string, tag = "1")]
    pub version: String,
    #[prost(string, tag = "2")]
    pub kind: String,
    /// About how many objects are left in each cluster of `version`. Zero if it need not be asked again.
    #[prost(uint32, repeated, tag = "3")]
    pub estimates: Vec<u32>,
    /// Clusters with a lesser name are done.
    #[prost(string, tag = "4")]
    pub cluster: String,
    /// At most one of these two says where that cluster goes on.
    #[prost(string, optional, tag = "5")]
    pub cluster_token: Option<String>,
    #[prost(string, optional, tag = "6")]
    pub after_key: Option<String>,
    /// How many objects it has been asked for.
    #[prost(uint64, tag = "7")]
    pub asked: u64,
}

impl Token {
    /// `None` if [`Self::cluster`] has not been begun.
    pub fn start(&self) -> Option<Start> {
        self.cluster_token.clone().map(Start::Continue).or_else(|| self.after_key.clone().map(Start::After))
    }

    pub fn continue_at(&mut self, cluster: &str, start: Option<Start>, asked: u64) {
        (self.cluster, self.asked) = (cluster.into(), asked);
        (self.cluster_token, self.after_key) = match start {
            Some(Start::Continue(token)) => (Some(token), None),
            Some(Start::After(key)) => (None, Some(key)),
            _ => (None, None),
        };
    }
}

pub struct TokenKey(hmac::Key);

impl TokenKey {
    pub fn new<'a>(caller: &[u8; 32], query: impl Iterator<Item = &'a str>) -> Self {
        let mut context = hmac::Context::with_key(&hmac::Key::new(hmac::HMAC_SHA256, caller));
        for part in query {
            context.update(&(part.len() as u64).to_be_bytes());
            context.update(part.as_bytes());
        }
        Self(hmac::Key::new(hmac::HMAC_SHA256, context.sign().as_ref()))
    }

    pub fn seal(&self, token: &Token) -> String {
        let payload = token.encode_to_vec();
        let tagged = [&hmac::sign(&self.0, &payload).as_ref()[..TAG_BYTES], &payload].concat();
        format!("{PREFIX}{}", BASE64_URL_SAFE_NO_PAD.encode(tagged))
    }

    pub fn open(&self, text: &str) -> Result<Token, Status> {
        let open = || {
            let tagged = BASE64_URL_SAFE_NO_PAD.decode(text.strip_prefix(PREFIX)?).ok()?;
            let (tag, payload) = tagged.split_at_checked(TAG_BYTES)?;
            (hmac::sign(&self.0, payload).as_ref()[..TAG_BYTES] == *tag).then(|| Token::decode(payload).ok())?
        };
        open().ok_or_else(|| {
            Status::bad_request("the continue token was not made for this query and this caller: list again without it")
        })
    }
}
