//! Guarantees of the harness that no other test covers.

use std::{
    collections::BTreeSet,
    panic::{AssertUnwindSafe, catch_unwind},
    path::Path,
};

use anyhow::{Context, Result, ensure};
use nix::{sys::signal::kill, unistd::Pid};
use spokegate_tests::*;

const VICTIM: &str = "SPOKEGATE_TEST_VICTIM";

/// Runs again in a child process, as the test that is killed.
#[tokio::test]
async fn nothing_outlives_a_test_that_is_killed() -> Result<()> {
    if std::env::var_os(VICTIM).is_some() {
        let sandbox = Sandbox::new(Some("harness-victim"))?;
        // From a thread that ends, as that of a shared fleet does.
        let start = || sandbox.spawn("sleep", Path::new("sleep"), ["600"]);
        let child = std::thread::scope(|scope| scope.spawn(start).join().unwrap())?;
        child.signal(Signal::SIGSTOP)?;
        println!("\nstarted {} {} {}", std::process::id(), child.pid().unwrap(), sandbox.file("key", "")?.display());
        return std::future::pending().await;
    }
    // SIGTERM ends it as Ctrl-C does. A shell's background jobs ignore SIGINT.
    for signal in [Signal::SIGKILL, Signal::SIGTERM] {
        let this_test = Tool::new(std::env::current_exe()?).env(VICTIM, "1").env("SPOKEGATE_RUN_DIR", tools::run_dir());
        let mut victim = this_test.spawn(["nothing_outlives", "--nocapture"])?;
        let line = loop {
            if let Some(line) = victim.next_line().await?.strip_prefix("started ") {
                break line.to_owned();
            }
        };
        let [test, child, file] = line.split(' ').collect::<Vec<_>>().try_into().ok().context("three words")?;
        assert!(is_alive(child) && Path::new(file).exists());

        kill(Pid::from_raw(test.parse()?), signal)?;
        let all_gone = || async {
            ensure!(!is_alive(child), "its child runs");
            ensure!(!Path::new(file).exists(), "its files are there");
            Ok(())
        };
        eventually(&format!("{signal} leaves nothing"), all_gone).await?;
    }
    Ok(())
}

fn is_alive(pid: &str) -> bool {
    std::fs::read_to_string(format!("/proc/{pid}/stat")).is_ok_and(|stat| !stat.contains(") Z "))
}

#[test]
fn two_fleets_never_get_the_same_port() -> Result<()> {
    let sandboxes = [Sandbox::new(None)?, Sandbox::new(None)?];
    // Enough that random choice would give a port twice.
    let addresses = sandboxes.iter().cycle().take(600).map(Sandbox::free_address).collect::<Result<BTreeSet<_>>>()?;
    assert_eq!(addresses.len(), 600);
    Ok(())
}

#[tokio::test]
async fn the_recorder_sees_what_each_kind_of_call_sent() -> Result<()> {
    let authority = Authority::new("services")?;
    let recorder = Recorder::https(&authority.server(&["127.0.0.1"])?)?;
    let balancer = Balancer::start("127.0.0.1:0".parse()?)?;
    balancer.set_backends(vec![recorder.address]);
    let client = Client::tls(balancer.address, &authority.pem);

    assert_eq!(client.post("/one/..//%2f?a=%").body("four").send().await?.ok()?["bodyLength"], 4);
    client.http2().token("secret").get("/two").send().await?.ok()?;
    client.raw(b"GET /three HTTP/1.1\r\nhost: x\r\nodd: \xff\r\n\r\n").await?.ok()?;
    echoes(&mut client.post("/four").upgrade("SPDY/3.1").await?).await?;

    let targets: Vec<String> = recorder.requests().into_iter().map(|seen| seen.target).collect();
    assert_eq!(targets, ["/one/..//%2f?a=%", "/two", "/three", "/four"]);
    assert!(recorder.saw("secret") && !recorder.saw("other"));
    Ok(())
}

/// A filter that loads, and traps on every request.
const TRAPPING_FILTER: &str = r#"(module
    (memory (export "memory") 1)
    (func (export "proxy_abi_version_0_2_1"))
    (func (export "proxy_on_memory_allocate") (param i32) (result i32) i32.const 0)
    (func (export "proxy_on_context_create") (param i32 i32))
    (func (export "proxy_on_request_headers") (param i32 i32 i32) (result i32) unreachable))"#;

async fn hub_whose_filter_traps(name: &str) -> Result<Fleet> {
    let fleet = Fleet::builder().name(name).clusters(0).start_api_servers().await?;
    let wasm = fleet.file("trapping.wasm", wat::parse_str(TRAPPING_FILTER)?)?;
    fleet.hub.set_version(Version { wasm, ..Version::current()? });
    fleet.install_hub().await?;
    Ok(fleet)
}

#[tokio::test]
async fn a_vm_failure_fails_a_test_with_a_fleet_of_its_own() -> Result<()> {
    let fleet = hub_whose_filter_traps("harness-own-trap").await?;
    // The network filter shares the VM, so Envoy may close the connection before it answers.
    let answer = fleet.client().get("/").send().await;
    assert!(answer.as_ref().ok().is_none_or(|answer| answer.status == 503), "{answer:?}");
    let pod = fleet.hub.pod(0);
    eventually("the failure is in the metric of the alert", || async {
        let _ = fleet.client().get("/").send().await;
        (pod.metric("spokegate_filter_failures_total").await? > 0.0).then_some(()).context("not yet")
    })
    .await?;
    // The evidence must outlast the Envoy.
    fleet.hub.pod(0).kill();
    let panic = catch_unwind(AssertUnwindSafe(|| drop(fleet))).err().context("the fleet ended in silence")?;
    let message = panic.downcast_ref::<String>().context("no message")?;
    assert!(message.contains("the wasm VM failed") && message.contains("proxy_on_request_headers"), "{message}");
    Ok(())
}

/// Runs again in a process of its own, where the trap is the last thing that the test does.
#[tokio::test]
async fn a_vm_failure_fails_a_test_with_a_shared_fleet() -> Result<()> {
    const NAME: &str = "a_vm_failure_fails_a_test_with_a_shared_fleet";
    static FLEET: SharedFleet = SharedFleet::with_setup(|| Box::pin(hub_whose_filter_traps("harness-shared-trap")));
    if std::env::var_os(VICTIM).is_some() {
        return FLEET.get().await?.client().get("/").send().await.map(drop);
    }
    let this_test = Tool::new(std::env::current_exe()?).env(VICTIM, "1").env("SPOKEGATE_RUN_DIR", tools::run_dir());
    let this_test = this_test.env("SPOKEGATE_TOOLS", tools::tools_dir()).env("ENVOY_BIN", tools::envoy()?);
    let message = this_test.fails([NAME]).await?;
    assert!(message.contains(&format!("test {NAME} FAILED: the wasm VM failed")), "{message}");
    Ok(())
}
