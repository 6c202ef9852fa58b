//! Reads and writes AccessRequests on the hub's API server. Each change is conditional on the version that was read.

use std::time::{Duration, SystemTime};

use k8s_openapi::api::core::v1::ObjectReference;
use kube::{
    Api, Resource, ResourceExt,
    api::{DeleteParams, ListParams, ObjectMeta, PostParams, Preconditions},
};
use sha2::{Digest, Sha256};
use spokegate_api::access::{AccessRequest, AccessRequestSpec, AccessRequestStatus, RawObject};
use spokegate_k8s::{Reflector, WatchSpec, status::patch_status};

use crate::error::ApiError;

/// A digest of the requester's name, by which one user's requests are counted. It proves nothing.
const REQUESTER_LABEL: &str = "spokegate.io/requester";
const CACHE_TIMEOUT: Duration = Duration::from_secs(1);

#[derive(Clone, PartialEq)]
pub struct Request {
    pub metadata: ObjectMeta,
    pub spec: AccessRequestSpec,
    pub status: AccessRequestStatus,
}

#[derive(Clone, PartialEq)]
pub enum Stored {
    Own(Box<Request>),
    /// The gateway did not make it, or it was changed since.
    Foreign(Box<ObjectMeta>),
}

pub enum Written {
    Done,
    /// The object has changed, or is gone.
    Conflict,
}

impl From<RawObject<AccessRequest>> for Stored {
    fn from(object: RawObject<AccessRequest>) -> Self {
        match object.parse().ok().and_then(|request| Some((request.own_status()?.clone(), request.spec))) {
            Some((status, spec)) => Self::Own(Box::new(Request { metadata: object.metadata, spec, status })),
            None => Self::Foreign(Box::new(object.metadata)),
        }
    }
}

impl Stored {
    pub fn own(&self) -> Option<&Request> {
        if let Self::Own(request) = self { Some(request) } else { None }
    }

    pub fn metadata(&self) -> &ObjectMeta {
        match self {
            Self::Own(request) => &request.metadata,
            Self::Foreign(metadata) => metadata,
        }
    }
}

impl Request {
    pub fn name(&self) -> &str {
        self.metadata.name.as_deref().unwrap_or_default()
    }

    pub fn until(&self) -> SystemTime {
        self.status.until.0.into()
    }

    pub fn object_ref(&self) -> ObjectReference {
        AccessRequest { metadata: self.metadata.clone(), spec: AccessRequestSpec::default(), status: None }
            .object_ref(&())
    }
}

pub struct Store {
    api: Api<RawObject<AccessRequest>>,
    pub cache: Reflector<Stored>,
}

fn requester_digest(user: &str) -> String {
    hex::encode(&Sha256::digest(user)[..16])
}

fn written(result: kube::Result<()>) -> kube::Result<Written> {
    match result {
        Err(kube::Error::Api(status)) if [404, 409].contains(&status.code) => Ok(Written::Conflict),
        other => other.map(|()| Written::Done),
    }
}

impl Store {
    pub fn start(client: &kube::Client) -> Self {
        let api: Api<RawObject<AccessRequest>> = Api::all(client.clone());
        Self { cache: WatchSpec::all(api.clone()).optional().reflect_with(|object| Some(object.into())), api }
    }

    pub async fn fresh(&self, name: &str) -> Result<Request, ApiError> {
        match self.api.get_opt(name).await?.map(Stored::from) {
            Some(Stored::Own(request)) => Ok(*request),
            Some(Stored::Foreign(_)) => Err(ApiError::Foreign(name.into())),
            None => Err(ApiError::NotFound(name.into())),
        }
    }

    pub async fn fresh_of(&self, user: &str) -> kube::Result<Vec<Request>> {
        let params = ListParams::default().labels(&format!("{REQUESTER_LABEL}={}", requester_digest(user)));
        let all = self.api.list(&params).await?.items.into_iter().filter_map(|it| Stored::from(it).own().cloned());
        Ok(all.filter(|request| request.status.requester.user == user).collect())
    }

    /// The API server drops the status of a new object, so that takes a second write.
    pub async fn create(&self, spec: AccessRequestSpec, mut status: AccessRequestStatus) -> Result<Request, ApiError> {
        let metadata = ObjectMeta {
            generate_name: Some(format!("{:.50}-", spec.policy)),
            labels: Some([(REQUESTER_LABEL.into(), requester_digest(&status.requester.user))].into()),
            ..ObjectMeta::default()
        };
        let mut object = AccessRequest { metadata, spec, status: None };
        let typed = Api::<AccessRequest>::all(self.api.clone().into_client());
        // The digest is of the spec that was checked, whatever admission has made of it.
        object.metadata = typed.create(&PostParams::default(), &object).await?.metadata;
        status.object_digest = object.digest();
        if let Err(error) = patch_status(&self.api, &object.metadata, &status).await {
            if let Err(error) = self.delete(&ObjectMeta { resource_version: None, ..object.metadata.clone() }).await {
                tracing::warn!(request = object.name_any(), %error, "cannot delete an AccessRequest that has no status");
            }
            return Err(error.into());
        }
        Ok(Request { metadata: object.metadata, spec: object.spec, status })
    }

    pub async fn write_status(&self, read: &Request, status: &AccessRequestStatus) -> kube::Result<Written> {
        written(patch_status(&self.api, &read.metadata, status).await)
    }

    pub async fn delete(&self, read: &ObjectMeta) -> kube::Result<Written> {
        let preconditions = Preconditions { uid: read.uid.clone(), resource_version: read.resource_version.clone() };
        let params = DeleteParams::default().preconditions(preconditions);
        written(self.api.delete(read.name.as_deref().unwrap_or_default(), &params).await.map(drop))
    }

    /// So that the caller's next list shows the write.
    pub async fn wait_until_cached(&self, written: &Request) {
        let mut cache = self.cache.clone();
        let cached = cache.wait_for(|state| {
            let cached = state.synced().and_then(|all| all.get(written.name())?.own());
            cached.is_some_and(|cached| cached.status == written.status)
        });
        drop(tokio::time::timeout(CACHE_TIMEOUT, cached).await);
    }
}
