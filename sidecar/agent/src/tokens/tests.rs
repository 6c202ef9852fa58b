use std::time::Duration;

use http::{Request, Response};
use kube::client::Body;
use serde_json::json;
use spokegate_api::settings::{AgentSettings, ServiceToken};
use spokegate_k8s::BearerToken;
use tokio::{
    sync::watch,
    time::{Instant, timeout},
};

use super::{Account, RENEW_AFTER, REQUEST_TIMEOUT, Tokens, start};

/// The shortest lifetime that an API server may issue.
const MIN_LIFETIME: Duration = Duration::from_secs(10 * 60);

#[derive(Clone, Copy)]
enum Reply {
    Token,
    Forbidden,
    NotFound,
    Hang,
}

/// An API server that gives the impersonator these responses, then tokens, and forbids every other account.
fn api_server(responses: &[Reply]) -> kube::Client {
    const IMPERSONATOR: &str = "/api/v1/namespaces/spokegate-agent/serviceaccounts/spokegate-impersonator/token";
    let (responses, mut requests) = (responses.to_vec(), 0);
    let serve = move |request: Request<Body>| {
        let response = if request.uri().path() == IMPERSONATOR {
            requests += 1;
            responses.get(requests - 1).copied().unwrap_or(Reply::Token)
        } else {
            Reply::Forbidden
        };
        let spec = json!({"audiences": [], "expirationSeconds": MIN_LIFETIME.as_secs()});
        let status = json!({"token": format!("token-{requests}"), "expirationTimestamp": "2030-01-01T00:00:00Z"});
        async move {
            let (code, body) = match response {
                Reply::Token => (201, json!({"spec": spec, "status": status})),
                Reply::Forbidden => (403, json!({"code": 403, "message": "access denied"})),
                Reply::NotFound => (404, json!({"code": 404, "message": "not found"})),
                Reply::Hang => std::future::pending().await,
            };
            Response::builder().status(code).body(Body::from(body.to_string().into_bytes()))
        }
    };
    kube::Client::new(tower::service_fn(serve), "default")
}

/// The next token, which must come before the last can have expired.
async fn next(tokens: &mut watch::Receiver<Tokens>) -> String {
    timeout(MIN_LIFETIME, tokens.changed()).await.expect("no new token came in time").unwrap();
    let impersonator = Account::impersonator(&AgentSettings::default()).unwrap();
    tokens.borrow_and_update()[&impersonator].as_ref().map_or("withdrawn", BearerToken::expose).into()
}

#[tokio::test(start_paused = true)]
async fn a_token_is_renewed_before_it_can_expire_and_not_much_sooner() {
    let ((mut tokens, _), started) = (start(api_server(&[]), &AgentSettings::default()), Instant::now());
    for expected in ["token-1", "token-2", "token-3"] {
        assert_eq!(next(&mut tokens).await, expected);
    }
    assert!(started.elapsed() >= 2 * RENEW_AFTER);
}

#[tokio::test(start_paused = true)]
async fn the_impersonator_keeps_a_valid_token_while_renewals_fail() {
    use Reply::*;
    let (mut tokens, impersonator) =
        start(api_server(&[Forbidden, Token, Forbidden, Forbidden]), &AgentSettings::default());
    let mut current = impersonator.unwrap().token;
    timeout(MIN_LIFETIME, current.changed()).await.unwrap().unwrap();
    let reason = current.borrow().clone().err().unwrap();
    assert!(reason.contains("spokegate-impersonator") && reason.contains("access denied"), "{reason}");
    assert_eq!(next(&mut tokens).await, "token-2");
    tokio::select! {
        token = next(&mut tokens) => assert_eq!(token, "token-5"),
        _ = current.wait_for(Result::is_err) => panic!("a valid token was dropped"),
    }
}

#[tokio::test(start_paused = true)]
async fn the_impersonator_has_no_token_from_its_expiry_until_the_next() {
    let responses = [[Reply::Token].as_slice(), &[Reply::Forbidden; 60]].concat();
    let ((mut tokens, impersonator), started) =
        (start(api_server(&responses), &AgentSettings::default()), Instant::now());
    let mut current = impersonator.unwrap().token;
    next(&mut tokens).await;
    timeout(MIN_LIFETIME + REQUEST_TIMEOUT, current.wait_for(Result::is_err)).await.unwrap().unwrap();
    assert!(started.elapsed() >= MIN_LIFETIME);
    timeout(2 * MIN_LIFETIME, current.wait_for(Result::is_ok)).await.unwrap().unwrap();
}

#[tokio::test(start_paused = true)]
async fn a_rejected_token_is_replaced_at_once_and_that_of_a_deleted_account_is_withdrawn() {
    let responses = [Reply::Token, Reply::Token, Reply::NotFound];
    let ((mut tokens, impersonator), started) =
        (start(api_server(&responses), &AgentSettings::default()), Instant::now());
    let impersonator = impersonator.unwrap();
    for expected in ["token-1", "token-2"] {
        assert_eq!(next(&mut tokens).await, expected);
        impersonator.rejected.notify_one();
    }
    assert_eq!(next(&mut tokens).await, "withdrawn");
    assert!(impersonator.token.borrow().is_err() && started.elapsed().is_zero());
    assert_eq!(next(&mut tokens).await, "token-4");
}

#[tokio::test(start_paused = true)]
async fn renewal_continues_after_a_request_times_out() {
    let (mut tokens, _) = start(api_server(&[Reply::Token, Reply::Hang]), &AgentSettings::default());
    assert_eq!(next(&mut tokens).await, "token-1");
    assert_eq!(next(&mut tokens).await, "token-3");
}

#[tokio::test(start_paused = true)]
async fn a_failing_service_token_does_not_affect_the_impersonator() {
    let mut settings = AgentSettings::default();
    let token = ServiceToken { service_account: "absent".into(), services: Vec::new(), audiences: Vec::new() };
    settings.services.tokens.push(token);
    let (mut tokens, impersonator) = start(api_server(&[]), &settings);
    assert_eq!(next(&mut tokens).await, "token-1");
    assert!(timeout(MIN_LIFETIME, impersonator.unwrap().token.wait_for(Result::is_err)).await.is_err());
    assert_eq!(tokens.borrow().len(), 1);
}
