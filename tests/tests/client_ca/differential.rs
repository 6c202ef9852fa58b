//! The gateway beside Go: kube-apiserver judges each caller's chain, and kubectl each HTTPS Service's.

use anyhow::bail;
use futures::{StreamExt, stream};
use tokio::sync::OnceCell;

use super::{
    chains::{self, Chain, Outcome, SERVER_NAME},
    *,
};

/// What came of a request: its result, or the error's message.
type Answer<T> = Result<T, String>;

async fn all_chains(fleet: &Fleet) -> Result<&'static [Chain]> {
    static CHAINS: OnceCell<Vec<Chain>> = OnceCell::const_new();
    Ok(CHAINS.get_or_try_init(|| chains::all(fleet)).await?)
}

async fn kubectl(args: impl IntoIterator<Item = String>) -> Result<Answer<String>> {
    let output = Tool::new(tools::pinned("kubectl")?).args(["--kubeconfig=/dev/null"]).output(args).await?;
    Ok(if output.code == 0 { Ok(output.stdout) } else { Err(output.stderr) })
}

fn compare<T: PartialEq + std::fmt::Debug>(expected: Outcome, go: &Answer<T>, we: &Answer<T>) -> Result<()> {
    match (expected, go, we) {
        (Outcome::Accepted, Ok(go), Ok(we)) if go == we => Ok(()),
        (Outcome::Refused(cause), Err(_), Err(message)) | (Outcome::OnlyGoAccepts(cause), Ok(_), Err(message))
            if message.contains(cause) =>
        {
            Ok(())
        }
        (Outcome::DependsOnOrder, Ok(_), we) if we.as_ref().err().is_none_or(|it| it.contains("signature")) => Ok(()),
        (Outcome::OnlyWeAccept, Err(_), Ok(_)) => Ok(()),
        (Outcome::HandshakeFails, Ok(_), Err(message)) if !message.contains("spokegate:") => Ok(()),
        _ => bail!("expected {expected:?}, but Go has {go:?} and the gateway {we:?}"),
    }
}

/// Reports every chain that fails its check.
async fn check_all(chains: &[Chain], check: impl AsyncFn(usize, &Chain) -> Result<()>) -> Result<()> {
    let checks = chains.iter().enumerate().map(|(index, chain)| {
        let checked = check(index, chain);
        async move { checked.await.err().map(|error| format!("{:?}: {error:#}", chain.name)) }
    });
    let failures: Vec<_> = stream::iter(checks).buffered(4).filter_map(std::future::ready).collect().await;
    ensure!(failures.is_empty(), "{}", failures.join("\n"));
    Ok(())
}

#[tokio::test]
async fn a_callers_chain_is_judged_as_by_the_api_server_and_never_spoils_a_token() -> Result<()> {
    let (fleet, _serial) = fleet().await?;
    let (chains, judge) = (all_chains(fleet).await?, &fleet.cluster("cluster1").api);
    let marker = Authority::new("loaded")?;
    let trusted: String = chains.iter().map(|chain| chain.trusted_pem.as_str()).chain([marker.pem.as_str()]).collect();
    let marker = marker.client("carol", &[])?;
    // The API server reloads its client CA file.
    fleet.file("cluster1/ca.crt", judge.authority.pem.clone() + &trusted)?;
    label(fleet, "ConfigMap", "differential", "ca.crt", &trusted).await?;
    wait_for_status_on_all(fleet, &marker, 200).await?;
    let loaded = || async { judge.client().certificate(&marker).whoami("").send().await?.user() };
    eventually("the API server has the CAs", loaded).await?;

    let direct = (judge.url(), fleet.file("judge.crt", &judge.authority.pem)?);
    let gateway = (format!("{}/cluster1", fleet.url()), fleet.ca_file());
    let outcome = check_all(chains, async |index, chain| {
        let presented = fleet.file(&format!("chains/caller-{index}.crt"), &chain.presented_pem)?;
        let whoami = async |(url, ca_file): &(String, std::path::PathBuf), token: &str| {
            let flags = [
                format!("--server={url}"),
                format!("--certificate-authority={}", ca_file.display()),
                format!("--client-certificate={}", presented.display()),
                format!("--client-key={}", chain.leaf.key_file.display()),
                format!("--token={token}"),
            ];
            let answer = kubectl(["auth", "whoami", "-ojson"].map(String::from).into_iter().chain(flags)).await?;
            anyhow::Ok(answer.map(|review| {
                let mut user = serde_json::from_str::<Value>(&review).unwrap_or_default()["status"]["userInfo"].take();
                user["extra"]["spokegate.io/cluster"] = json!(["cluster1"]);
                user
            }))
        };
        compare(chain.for_caller, &whoami(&direct, "").await?, &whoami(&gateway, "").await?)?;
        if let Outcome::Refused(_) | Outcome::OnlyGoAccepts(_) = chain.for_caller {
            let user = whoami(&gateway, fleet.alice()).await?;
            ensure!(user.as_ref().is_ok_and(|user| user["username"] == "alice"), "beside a token: {user:?}");
        }
        Ok(())
    })
    .await;
    fleet.file("cluster1/ca.crt", &judge.authority.pem)?;
    fleet.hub_api.delete(path("ConfigMap", "differential")).await?;
    outcome
}

/// Serves the chain, whatever OpenSSL's security level thinks of it. Returns the server and its port.
async fn serve(fleet: &Fleet, name: &str, chain: &Chain, protocol: &str) -> Result<(Process, u16)> {
    let address = fleet.free_address()?;
    let mut args = ["s_server", "-www", "-cipher=DEFAULT@SECLEVEL=0", protocol].map(String::from).to_vec();
    args.extend([
        format!("-accept={address}"),
        format!("-cert={}", chain.leaf.file.display()),
        format!("-key={}", chain.leaf.key_file.display()),
    ]);
    if let Some(rest) = chain.presented_pem.strip_prefix(&chain.leaf.pem).filter(|rest| !rest.is_empty()) {
        args.push(format!("-cert_chain={}", fleet.file(&format!("chains/{name}.crt"), rest)?.display()));
    }
    let server = fleet.spawn(name, &tools::pinned("openssl")?, args)?;
    server.wait_for("listens", || async { Ok(tokio::net::TcpStream::connect(address).await.map(drop)?) }).await?;
    Ok((server, address.port()))
}

#[tokio::test]
async fn a_services_chain_is_judged_as_by_kubectl() -> Result<()> {
    let (fleet, _serial) = fleet().await?;
    let (chains, api) = (all_chains(fleet).await?, &fleet.cluster("cluster1").api);
    let (mut servers, mut entries) = (Vec::new(), Vec::new());
    for (index, chain) in chains.iter().enumerate() {
        // The two versions of TLS negotiate a certificate's curve differently.
        let protocols: &[_] = if chain.name.contains("P-") { &["-tls1_3", "-tls1_2"] } else { &["-tls1_3"] };
        for protocol in protocols {
            let name = format!("chain-{index}{}", protocol.replace('_', ""));
            let (server, port) = serve(fleet, &name, chain, protocol).await?;
            api.external_service("demo", &name, port).await?;
            let (ca, access) = (&chain.trusted_pem, "authenticated");
            entries.push(
                json!({"namespace": "demo", "service": name, "access": access, "ca": ca, "serverName": SERVER_NAME}),
            );
            servers.push((index, name, port, server));
        }
    }
    fleet.expose(json!(entries).to_string()).await?;

    let alice = fleet.client().token(fleet.alice());
    let outcome = check_all(chains, async |index, chain| {
        let ca_file = fleet.file(&format!("chains/roots-{index}.crt"), &chain.trusted_pem)?;
        for (_, name, port, _) in servers.iter().filter(|(of_chain, ..)| *of_chain == index) {
            let go = kubectl([
                "get".into(),
                "--raw=/".into(),
                "--token=unused".into(),
                format!("--server=https://127.0.0.1:{port}"),
                format!("--tls-server-name={SERVER_NAME}"),
                format!("--certificate-authority={}", ca_file.display()),
            ]);
            let url = format!("/cluster1/api/v1/namespaces/demo/services/{name}/proxy-service/");
            let we = eventually("the agent has tried a handshake", || async {
                let answer = alice.get(&url).send().await?;
                ensure!(answer.status == 200 || answer.text().contains("TLS_error"), "{answer:?}");
                Ok(if answer.status == 200 { Ok(()) } else { Err(answer.status_message(503)?) })
            });
            compare(chain.for_service, &go.await?.map(drop), &we.await?)?;
        }
        Ok(())
    })
    .await;
    fleet.expose("").await?;
    outcome
}
