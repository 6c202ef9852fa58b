use std::time::Duration;

use http::{Request, Response};
use kube::client::Body;
use serde_json::json;
use spokegate_api::settings::{AgentSettings, ServiceToken};
use tokio::{
    sync::watch,
    time::{Instant, timeout},
};

use super::{Account, RENEW_AFTER, REQUEST_TIME, Tokens, start};

/// The shortest lifetime that an API server may cut a token to.
const SHORTEST_LIFE: Duration = Duration::from_secs(10 * 60);

#[derive(Clone, Copy)]
enum Answer {
    Token,
    Refusal,
    Silence,
}

/// An API server that gives the impersonator these answers, then tokens; and refuses every other account.
fn api_server(answers: &[Answer]) -> kube::Client {
    const IMPERSONATOR: &str = "/api/v1/namespaces/spokegate-agent/serviceaccounts/spokegate-impersonator/token";
    let (answers, mut asked) = (answers.to_vec(), 0);
    let serve = move |request: Request<Body>| {
        let answer = if request.uri().path() == IMPERSONATOR {
            asked += 1;
            answers.get(asked - 1).copied().unwrap_or(Answer::Token)
        } else {
            Answer::Refusal
        };
        let spec = json!({"audiences": [], "expirationSeconds": SHORTEST_LIFE.as_secs()});
        let status = json!({"token": format!("token-{asked}"), "expirationTimestamp": "2030-01-01T00:00:00Z"});
        async move {
            let (code, body) = match answer {
                Answer::Token => (201, json!({"spec": spec, "status": status})),
                Answer::Refusal => (403, json!({"code": 403, "message": "no right to it"})),
                Answer::Silence => std::future::pending().await,
            };
            Response::builder().status(code).body(Body::from(body.to_string().into_bytes()))
        }
    };
    kube::Client::new(tower::service_fn(serve), "default")
}

/// The next token, which must come before the last can have expired.
async fn next(tokens: &mut watch::Receiver<Tokens>) -> String {
    timeout(SHORTEST_LIFE, tokens.changed()).await.expect("no new token came in time").unwrap();
    let impersonator = Account::impersonator(&AgentSettings::default()).unwrap();
    tokens.borrow_and_update()[&impersonator].expose().into()
}

#[tokio::test(start_paused = true)]
async fn a_token_is_renewed_before_it_can_expire_and_not_much_sooner() {
    let ((mut tokens, _), began) = (start(api_server(&[]), &AgentSettings::default()), Instant::now());
    for expected in ["token-1", "token-2", "token-3"] {
        assert_eq!(next(&mut tokens).await, expected);
    }
    assert!(began.elapsed() >= 2 * RENEW_AFTER);
}

#[tokio::test(start_paused = true)]
async fn the_agent_is_unready_without_a_token_and_not_while_its_last_one_holds() {
    use Answer::*;
    let (mut tokens, mut readiness) = start(api_server(&[Refusal, Token, Refusal, Refusal]), &AgentSettings::default());
    let why = timeout(SHORTEST_LIFE, readiness.wait_for(Result::is_err)).await.unwrap().unwrap().clone().unwrap_err();
    assert!(why.contains("spokegate-impersonator") && why.contains("no right to it"), "{why}");
    assert_eq!(next(&mut tokens).await, "token-2");
    tokio::select! {
        token = next(&mut tokens) => assert_eq!(token, "token-5"),
        _ = readiness.wait_for(Result::is_err) => panic!("it holds a token"),
    }
}

#[tokio::test(start_paused = true)]
async fn the_agent_is_unready_from_its_tokens_expiry_until_it_has_another() {
    let answers = [[Answer::Token].as_slice(), &[Answer::Refusal; 60]].concat();
    let ((_tokens, mut readiness), began) = (start(api_server(&answers), &AgentSettings::default()), Instant::now());
    timeout(SHORTEST_LIFE + REQUEST_TIME, readiness.wait_for(Result::is_err)).await.unwrap().unwrap();
    assert!(began.elapsed() >= SHORTEST_LIFE);
    timeout(2 * SHORTEST_LIFE, readiness.wait_for(Result::is_ok)).await.unwrap().unwrap();
}

#[tokio::test(start_paused = true)]
async fn a_request_that_is_never_answered_does_not_end_renewal() {
    let (mut tokens, _) = start(api_server(&[Answer::Token, Answer::Silence]), &AgentSettings::default());
    assert_eq!(next(&mut tokens).await, "token-1");
    assert_eq!(next(&mut tokens).await, "token-3");
}

#[tokio::test(start_paused = true)]
async fn a_services_account_that_fails_holds_up_nothing() {
    let mut settings = AgentSettings::default();
    let token = ServiceToken { service_account: "absent".into(), services: Vec::new(), audiences: Vec::new() };
    settings.services.tokens.push(token);
    let (mut tokens, mut readiness) = start(api_server(&[]), &settings);
    assert_eq!(next(&mut tokens).await, "token-1");
    assert!(timeout(SHORTEST_LIFE, readiness.wait_for(Result::is_err)).await.is_err());
    assert_eq!(tokens.borrow().len(), 1);
}
