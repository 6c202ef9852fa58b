//! The fleet query.

use bytes::Bytes;
use http::{Request, Response, StatusCode};

use crate::{
    clusters::{Body, Clusters},
    reply,
};

#[derive(Default)]
pub struct Queries;

impl Queries {
    pub fn new() -> Self {
        Self
    }

    pub async fn serve<C: Clusters>(&self, _: C, _: bool, _: Request<Bytes>) -> Response<Body> {
        reply::failure(reply::error(StatusCode::NOT_IMPLEMENTED, "this build has no fleet query"))
    }
}
