//! What `credential` does once a token has expired.

use anyhow::{Result, ensure};
use futures::future::try_join_all;
use serde_json::{Value, json};
use spokegate_tests::*;

use crate::workstation::Workstation;

async fn fifty(tool: &Tool, args: &[&str]) -> Result<Vec<Output>> {
    try_join_all((0..50).map(|_| tool.output(args))).await
}

fn token_in(output: &Output) -> Result<Value> {
    ensure!(output.code == 0, "{output:?}");
    Ok(serde_json::from_str::<Value>(&output.stdout)?["status"]["token"].take())
}

#[tokio::test]
async fn fifty_kubectls_cause_one_silent_refresh() -> Result<()> {
    let me = Workstation::signed_in("refresh").await?;
    let first = me.token("refreshToken")?;
    me.expire()?;
    for output in fifty(&me.kubectl, &["--context=cluster1", "get", "--raw=/version"]).await? {
        assert!(output.code == 0 && output.stdout.contains("gitVersion"), "{output:?}");
    }
    assert_eq!(me.refreshes(), 1);

    // The provider has replaced the refresh token, and would have ended the grant at a second use of the first.
    assert_ne!(me.token("refreshToken")?, first);
    me.expire()?;
    assert_eq!(me.credential().output([""; 0]).await?.stderr, "");
    assert_eq!((me.refreshes(), me.tabs().len()), (2, 1));
    Ok(())
}

#[tokio::test]
async fn a_token_is_refreshed_when_its_own_time_is_up() -> Result<()> {
    let me = Workstation::signed_in("brief").await?;
    let first = me.token("idToken")?;
    let is_renewed = || async {
        ensure!(me.whoami("cluster1").await? == "brief@example.com" && me.token("idToken")? != first, "it is not");
        Ok(())
    };
    eventually("the token is renewed", is_renewed).await?;
    assert_eq!(me.tabs().len(), 1);
    Ok(())
}

#[tokio::test]
async fn fifty_processes_open_one_tab_once_the_session_has_ended() -> Result<()> {
    let me = Workstation::signed_in("tab").await?;
    me.revoke_at_issuer().await?;
    me.expire()?;
    for output in me.with_browser(fifty(&me.credential(), &[])).await? {
        assert_eq!(token_in(&output)?, me.token("idToken")?);
    }
    assert_eq!((me.tabs().len(), me.fixture.provider.grants("authorization_code", "tab")), (2, 2));

    // Another person at the same browser does not become the user of these contexts.
    me.revoke_at_issuer().await?;
    me.expire()?;
    let me = Workstation { account: "pkce", ..me };
    assert!(me.with_browser(me.credential().fails([""; 0])).await?.contains("another user has signed in"));
    Ok(())
}

#[tokio::test]
async fn a_sign_in_that_is_abandoned_opens_no_second_tab() -> Result<()> {
    let me = Workstation::signed_in("closed").await?;
    me.revoke_at_issuer().await?;
    me.expire()?;
    let killed = me.credential().spawn([""; 0])?;
    me.tab(1).await?;
    drop(killed);
    for output in fifty(&me.credential(), &[]).await? {
        assert!(output.stdout.is_empty() && output.stderr.contains("run `spokegate login"), "{output:?}");
    }
    assert_eq!(me.tabs().len(), 2);
    me.with_browser(me.login().run([""; 0])).await?;
    assert_eq!(me.whoami("cluster1").await?, "closed@example.com");
    Ok(())
}

#[tokio::test]
async fn an_issuer_that_is_down_costs_no_valid_token_and_no_session() -> Result<()> {
    let me = Workstation::signed_in("outage").await?;
    let (token, closed) = (me.token("idToken")?, format!("https://{}", me.fixture.fleet.free_address()?));
    me.edit_session(|session| {
        session["issuer"]["issuer"] = json!(closed);
        session["tokens"]["renewAt"] = json!("2020-01-01T00:00:00Z");
    })?;
    assert_eq!(token_in(&me.credential().output([""; 0]).await?)?, token);
    me.expire()?;
    let error = me.credential().fails([""; 0]).await?;
    assert!(error.contains(&format!("cannot reach {closed}")), "{error}");

    me.edit_session(|session| session["issuer"]["issuer"] = json!(me.fixture.provider.url))?;
    assert_eq!(me.whoami("cluster1").await?, "outage@example.com");
    assert_eq!((me.refreshes(), me.tabs().len()), (1, 1));
    Ok(())
}
