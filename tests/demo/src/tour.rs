//! The calls that the demo shows. They run in `sh` with `demo.env`, just as the user would run them.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use spokegate_tests::{Client, Tool, tools};

use crate::environment::{PROMETHEUS, env_file};

const ALICE: &str = r#"alice() { cluster=$1; shift; kubectl --server "$GATEWAY_URL/$cluster" \
    --certificate-authority "$GATEWAY_CA" --token "$ALICE_TOKEN" "$@"; }"#;

const LOGIN: &str = r#"spokegate login "$GATEWAY_URL" --certificate-authority "$GATEWAY_CA""#;
const OPEN: &str = "spokegate open cluster1 demo/http:prometheus:web";

const AS_ALICE: &str = r#"spokegate --kubeconfig "$ALICE_KUBECONFIG""#;
const AS_CAROL: &str = r#"spokegate --kubeconfig "$CAROL_KUBECONFIG""#;

/// Each command with what it printed.
pub async fn calls() -> Result<String> {
    let query = format!("alice cluster1 get --raw '{PROMETHEUS}/api/v1/query?query=count(up)'");
    let login = format!("BROWSER='spokegate-demo sign-in alice' {LOGIN}");
    let tour = [
        ("The hub knows two clusters, which dialled it.", r#"kubectl --kubeconfig "$HUB_KUBECONFIG" get spokes"#, 0),
        ("Alice has only a hub token, and arrives as herself.", "alice cluster1 auth whoami", 0),
        ("Each cluster's own RBAC decides what she may do.", "alice cluster1 -n demo get services", 0),
        ("cluster2 gives her nothing.", "alice cluster2 -n demo get services", 1),
        ("An exposed Service: the Prometheus in cluster1.", &query, 0),
        ("A new colleague needs only the gateway's URL. Here a script signs in, in place of her browser.", &login, 0),
        ("One query asks every cluster, as her.", "kubectl --context fleet -n demo get services", 0),
    ];
    // The user's own kubeconfig and tokens stay as they are.
    let home = tempfile::tempdir()?;
    let shell = Tool::new("/bin/sh").args(["-c"]).env("DEMO_ENV", env_file()).env("HOME", home.path());
    let script = |command: &str| [format!(". \"$DEMO_ENV\"\n{ALICE}\n{command}")];
    let mut shown = format!("\n$ . {}\n$ {ALICE}\n", relative(&env_file()));
    let mut show = async |caption: &str, command: &str, expected_code: i32| {
        let output = shell.output(script(&format!("{command} 2>&1"))).await?;
        ensure!(output.code == expected_code, "`{command}` ended with {}: {}", output.code, output.stdout);
        shown += &format!("\n# {caption}\n$ {command}\n{}\n", output.stdout.trim_end());
        Ok(output.stdout)
    };
    for (caption, command, expected_code) in tour {
        show(caption, command, expected_code).await?;
    }
    let ask = format!("{AS_ALICE} access request demo-oncall --cluster cluster2 --for 1h --reason INC-42");
    let asked = show("Alice asks for an hour on cluster2.", &ask, 0).await?;
    let name = asked.split(' ').next().unwrap_or_default();
    for (caption, command) in [
        ("Carol, a lead, approves.", format!("{AS_CAROL} access approve {name}")),
        ("This returns once the access works.", format!("{AS_ALICE} access wait {name}")),
        ("Alice may now read the namespace default.", "alice cluster2 -n default get services".into()),
        ("It would end by itself. She is done sooner.", format!("{AS_ALICE} access revoke {name}")),
    ] {
        show(caption, &command, 0).await?;
    }
    let mut open = shell.spawn(script(&format!("exec {OPEN} --no-browser 2>/dev/null")))?;
    let url = open.next_line().await?;
    let caption =
        format!("The same Service for a browser, which gets no token. Its page is {:?}.", page_title(&url).await?);
    Ok(format!("{shown}\n# {caption}\n$ {OPEN} --no-browser\n{url}\n^C\n"))
}

/// Follows the URL of `spokegate open` as a browser does.
async fn page_title(url: &str) -> Result<String> {
    let (host, entry) = url.trim_start_matches("http://").split_once('/').context("no URL")?;
    let client = Client::plain(([127, 0, 0, 1], host.rsplit(':').next().unwrap_or_default().parse()?).into());
    let entered = client.get(format!("/{entry}")).header("host", host).send().await?;
    let cookie = entered.header("set-cookie").and_then(|cookie| cookie.split(';').next()).context("no cookie")?;
    let get = |path: &str| client.get(path).header("host", host).header("cookie", cookie).send();
    let root = get("/").await?;
    let path = root.header("location").and_then(|location| location.split_once(host)).context("no redirect")?.1;
    let page = get(path).await?.success()?.text();
    Ok(page.split_once("<title>").and_then(|(_, rest)| rest.split_once("</title>")).context("no title")?.0.into())
}

pub fn next_steps() -> String {
    format!(
        r#"
The fleet keeps running. Try:

  . {env}
  kubectl --server "$GATEWAY_URL/cluster1" --certificate-authority "$GATEWAY_CA" --token "$ALICE_TOKEN" auth whoami
  spokegate --kubeconfig "$HUB_KUBECONFIG" status
  spokegate --kubeconfig "$HUB_KUBECONFIG" doctor cluster1
  {AS_ALICE} access policies

Sign in as alice or bob, with any password. Your browser will warn of the provider's certificate, which is
from the demo's own CA. With no browser, first run: export BROWSER='spokegate-demo sign-in alice'

  export KUBECONFIG="$LOGIN_KUBECONFIG"
  {LOGIN}
  spokegate clusters
  kubectl --context fleet -n demo get services
  {OPEN}

Logs are in {logs}. `make down` stops it."#,
        env = relative(&env_file()),
        logs = relative(&tools::run_dir().join("logs/demo")),
    )
}

/// As seen from the checkout.
fn relative(path: &Path) -> String {
    path.strip_prefix(tools::root()).unwrap_or(path).display().to_string()
}
