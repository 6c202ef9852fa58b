//! Relays the browser's requests to the gateway, with bodies as streams.

use std::sync::Arc;

use anyhow::{Context, Result};
use http::{HeaderValue, Request, Response, StatusCode, header};
use http_body_util::{BodyExt, Limited};
use hyper::{body::Incoming, upgrade::OnUpgrade};
use hyper_util::rt::TokioIo;
use serde_json::Value;
use tokio::{sync::Notify, time::timeout};

use super::{
    admission::{Admission, Admitted},
    path, request,
    response::{self, Sandbox},
};
use crate::{
    browser::redirect_page,
    client::{ApiError, FetchError, REQUEST_TIMEOUT, StreamingBody, Transport, full_body},
    client_config::Server,
    loopback::{detach, page, text_page},
    service_url::ServiceUrl,
};

/// Fits any error of the gateway.
const MAX_STATUS_BYTES: usize = 64 << 10;

pub struct Proxy {
    pub admission: Admission,
    /// The URL's secret has been used.
    pub entered: Notify,
    transport: Transport,
    gateway_origin: String,
    /// The Service's, at the gateway.
    prefix: String,
    first_path: String,
    sandbox: Sandbox,
}

impl Proxy {
    /// Asks for the first page, so that the gateway's refusal is an error on the terminal. `server` is the cluster's.
    pub async fn connect(
        transport: Transport,
        server: &Server,
        url: &ServiceUrl,
        admission: Admission,
    ) -> Result<Self> {
        let (gateway_origin, prefix) = (server.origin().to_string(), format!("{}{}", server.path, url.prefix()));
        let first = Request::get(format!("{gateway_origin}{}", path::to_gateway(&prefix, &url.path)?));
        let answer = timeout(3 * REQUEST_TIMEOUT, transport.send_once(first.body(full_body(""))?)).await;
        let answer = answer.map_or(Err(FetchError::Timeout), |sent| Ok(sent?));
        let answer = answer.with_context(|| format!("cannot call the gateway at {gateway_origin}"))?;
        let sandbox = Sandbox::of(answer.headers());
        if let Some(refusal) = gateway_refusal(answer).await {
            return Err(refusal.into());
        }
        let first_path = url.path.clone();
        Ok(Self { admission, entered: Notify::new(), transport, gateway_origin, prefix, first_path, sandbox })
    }

    pub async fn handle(self: Arc<Self>, request: Request<Incoming>) -> Response<StreamingBody> {
        let (head, body) = request.into_parts();
        let outcome = match self.admission.check(&head) {
            Err(refusal) => Ok(text_page(StatusCode::FORBIDDEN, refusal)),
            Ok(Admitted::Entry(cookie)) => self.enter(cookie),
            Ok(Admitted::ToService) => self.forward(Request::from_parts(head, body)).await,
        };
        outcome.unwrap_or_else(|error| text_page(StatusCode::BAD_GATEWAY, format!("{error:#}")))
    }

    /// After an HTTP redirect the request would still count as cross-site, and lack the cookie.
    fn enter(&self, cookie: String) -> Result<Response<StreamingBody>> {
        self.entered.notify_one();
        let first_page = format!("{}{}", self.admission.origin(), self.first_path);
        let mut response = page(StatusCode::OK, "text/html; charset=utf-8", redirect_page(&first_page));
        response.headers_mut().insert(header::SET_COOKIE, cookie.try_into()?);
        Ok(response)
    }

    async fn forward(&self, mut incoming: Request<Incoming>) -> Result<Response<StreamingBody>> {
        let target = incoming.uri().path_and_query().map_or("", |target| target.as_str());
        let target = match path::to_gateway(&self.prefix, target) {
            Ok(target) => target,
            Err(refusal) => return Ok(text_page(StatusCode::BAD_REQUEST, refusal)),
        };
        let browser_side = hyper::upgrade::on(&mut incoming);
        *incoming.uri_mut() = format!("{}{target}", self.gateway_origin).parse()?;
        // For a `trustedUI` Service, the agent replaces the gateway's origin by the Service's own.
        let origin = HeaderValue::try_from(&self.gateway_origin)?;
        request::rewrite(incoming.headers_mut(), (self.sandbox == Sandbox::NotAdded).then_some(&origin));
        let sent = self.transport.send_once(incoming.map(BodyExt::boxed_unsync)).await.map_err(FetchError::from);
        let mut answer = sent.context("cannot call the gateway")?;
        if answer.status() == StatusCode::SWITCHING_PROTOCOLS {
            detach(relay(browser_side, hyper::upgrade::on(&mut answer)));
        }
        response::rewrite(answer.headers_mut(), &self.admission.origin(), &self.prefix, self.sandbox);
        Ok(answer.map(BodyExt::boxed_unsync))
    }
}

/// An error of the Service's own, such as a 401 with its sign-in page, is for the browser to show.
async fn gateway_refusal(answer: Response<Incoming>) -> Option<ApiError> {
    let code = Some(answer.status().as_u16()).filter(|code| *code >= 400)?;
    let body =
        timeout(REQUEST_TIMEOUT, Limited::new(answer.into_body(), MAX_STATUS_BYTES).collect()).await.ok()?.ok()?;
    let status: Value = serde_json::from_slice(&body.to_bytes()).ok()?;
    Some(ApiError::new(code, status["message"].as_str()?)).filter(|error| error.is_from_gateway)
}

async fn relay(browser: OnUpgrade, gateway: OnUpgrade) -> Result<()> {
    let (mut browser, mut gateway) = (TokioIo::new(browser.await?), TokioIo::new(gateway.await?));
    tokio::io::copy_bidirectional(&mut browser, &mut gateway).await?;
    Ok(())
}
