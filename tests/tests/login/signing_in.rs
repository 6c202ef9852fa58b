//! The two flows, the ways to trust the gateway, and `logout`.

use std::{fs, os::unix::fs::PermissionsExt};

use anyhow::{Context, Result};
use reqwest::Url;
use rustls::pki_types::{CertificateDer, pem::PemObject};
use sha2::{Digest, Sha256};
use spokegate_tests::*;

use crate::workstation::Workstation;

pub fn pin_of(pem: &str) -> Result<String> {
    Ok(format!("--ca-pin=sha256:{}", hex::encode(Sha256::digest(CertificateDer::from_pem_slice(pem.as_bytes())?))))
}

#[tokio::test]
async fn a_browser_signs_in_with_pkce_and_kubectl_works() -> Result<()> {
    let me = Workstation::new("pkce").await?;
    let (provider, login) = (&me.fixture.provider, me.login());
    let person = async {
        let url = Url::parse(&me.tab(0).await?)?;
        let parameter =
            |name: &str| url.query_pairs().find(|(key, _)| key == name).map(|(_, value)| value.into_owned());
        assert_eq!(parameter("code_challenge_method").as_deref(), Some("S256"));
        let port = Url::parse(&parameter("redirect_uri").context("no redirect")?)?.port().context("no port")?;
        let forged = Client::plain(([127, 0, 0, 1], port).into()).get("/callback?code=forged&state=guessed");
        assert_eq!(forged.send().await?.status, 400);
        sign_in_at(url.as_str(), &provider.ca_pem, "pkce").await
    };
    let (output, ()) = tokio::try_join!(login.output([""; 0]), person)?;
    assert!(output.stdout.starts_with("Signed in as pkce@example.com. Added "), "{output:?}");
    assert!(output.stdout.ends_with(", and the context \"fleet\".\n"), "{output:?}");
    let introduction = format!("issuer     {}\n  client ID  spokegate\n", provider.url);
    assert!(output.stderr.contains(&introduction), "{output:?}");

    assert_eq!(me.whoami("cluster1").await?, "pkce@example.com");
    let on_fleet = me.kubectl.run(["-n", "demo", "get", "configmaps"]).await?;
    assert!(on_fleet.starts_with("CLUSTER ") && on_fleet.contains("cluster1   settings"), "{on_fleet}");
    let public = format!("{}{output:?}", fs::read_to_string(me.kubeconfig_file())?);
    assert!(!public.contains(&me.token("idToken")?) && !public.contains(&me.token("refreshToken")?));
    assert_eq!(me.session_files()[0].metadata()?.permissions().mode() & 0o777, 0o600);
    assert_eq!((me.tabs().len(), me.refreshes()), (1, 0));

    // The second time, the CA is known and the client needs no introduction.
    let (before, redirect) =
        (me.kubeconfig()?, format!("http://localhost:{}/other", me.fixture.fleet.free_address()?.port()));
    let again = ["login", &me.fixture.fleet.users_address.to_string(), "--redirect-url", &redirect];
    let output = me.with_browser(me.cli.output(again)).await?;
    assert!(output.code == 0 && !output.stderr.contains("client ID"), "{output:?}");
    assert!(me.tabs()[1].contains("%2Fother"));
    assert_eq!(me.kubeconfig()?, before);
    Ok(())
}

#[tokio::test]
async fn the_device_flow_needs_no_browser_here() -> Result<()> {
    let me = Workstation::new("device").await?;
    let fleet = &me.fixture.fleet;
    let shell =
        Tool::new("/bin/sh").env("HOME", &me.home).args(["-c", r#"exec "$0" "$@" 2>&1"#]).args([tools::spokegate()?]);
    let mut login = shell.spawn([
        "login",
        &fleet.url(),
        "--device",
        &format!("--certificate-authority={}", fleet.ca_file().display()),
    ])?;
    while login.next_line().await? != "On any device, go to:" {}
    sign_in_at(&login.next_line().await?, &me.fixture.provider.ca_pem, "device").await?;
    assert!(login.wait().await?.success());
    me.expire()?;
    assert_eq!((me.whoami("cluster1").await?, me.refreshes()), ("device@example.com".into(), 1));

    me.revoke_at_issuer().await?;
    me.expire()?;
    assert!(me.credential().fails([""; 0]).await?.contains(&format!("spokegate login {} --device", fleet.url())));
    assert_eq!(me.tabs(), [""; 0]);
    Ok(())
}

#[tokio::test]
async fn a_private_ca_needs_its_file_or_its_pin() -> Result<()> {
    let me = Workstation::new("pin").await?;
    let fleet = &me.fixture.fleet;
    let login = me.cli.clone().args(["login", &fleet.url()]);
    let error = login.fails([""; 0]).await?;
    assert!(error.contains("not signed by a trusted CA") && error.contains("--ca-pin"), "{error}");
    let error = login.fails([pin_of(&me.fixture.provider.ca_pem)?]).await?;
    assert!(error.contains("has the hash of --ca-pin"), "{error}");
    assert_eq!(me.tabs(), [""; 0]);

    me.with_browser(login.run([pin_of(&fs::read_to_string(fleet.ca_file())?)?])).await?;
    assert_eq!(me.whoami("cluster1").await?, "pin@example.com");
    Ok(())
}

#[tokio::test]
async fn a_token_that_the_gateway_refuses_is_not_kept() -> Result<()> {
    let me = Workstation::new("unverified").await?;
    let error = me.with_browser(me.login().fails([""; 0])).await?;
    assert!(error.contains("the gateway answers 401"), "{error}");
    assert!(me.session_files().is_empty() && !me.kubeconfig_file().exists());
    Ok(())
}

#[tokio::test]
async fn rule_19_a_person_at_a_terminal_can_decline_a_new_issuer() -> Result<()> {
    let me = Workstation::new("pkce").await?;
    let fleet = &me.fixture.fleet;
    let on_terminal =
        Tool::new(tools::client_file("bin/python")?).env("HOME", &me.home).env("BROWSER", me.home.join("browser"));
    let on_terminal = on_terminal.args(["-c", "import pty, sys; pty.spawn(sys.argv[1:])"]).args([tools::spokegate()?]);
    let ca = format!("--certificate-authority={}", fleet.ca_file().display());
    let screen = on_terminal.stdin("n\n").run(["login", &fleet.url(), &ca]).await?;
    assert!(screen.contains("Continue?") && screen.contains("you have not signed in"), "{screen}");
    assert_eq!(me.tabs(), [""; 0]);
    Ok(())
}

#[tokio::test]
async fn logout_forgets_the_tokens_and_revokes_the_refresh_token() -> Result<()> {
    let me = Workstation::signed_in("logout").await?;
    let grant = format!("client_id=spokegate&grant_type=refresh_token&refresh_token={}", me.token("refreshToken")?);
    assert_eq!(me.cli.run(["logout"]).await?, format!("Signed out of {}.\n", me.fixture.fleet.url()));
    assert!(me.session_files().is_empty());
    assert_eq!(me.fixture.provider.post_form("/token", grant).await?.json()?["error"], "invalid_grant");

    let error = me.kubectl.fails(["--context=cluster1", "get", "--raw=/version"]).await?;
    assert!(error.contains("you are not signed in; run `spokegate login https://"), "{error}");
    assert_eq!(me.cli.run(["logout"]).await?, "You were not signed in.\n");
    assert_eq!(me.tabs().len(), 1);
    Ok(())
}
