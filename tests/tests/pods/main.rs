//! The image and both charts on real nodes: `make test-pods`. It needs root.
//!
//! The tests build on each other, on one pair of clusters, so they run in order and not under libtest.
//! Arguments pick tests by a part of their name; the install always runs.

mod fleet_api;
mod lab;
mod lifecycle;
mod manual;
mod production;
mod recording;
mod release;
mod traffic;

use std::{process::ExitCode, time::Instant};

use anyhow::{Context, Result, anyhow};
use futures::future::LocalBoxFuture;
use lab::{Lab, network::SITES, node};
use tokio::signal::unix::{SignalKind, signal};

type Test = (&'static str, fn(&Lab) -> LocalBoxFuture<'_, Result<()>>);

macro_rules! tests {
    ($($test:path),* $(,)?) => { &[$((stringify!($test), |lab| Box::pin($test(lab)))),*] };
}

const TESTS: &[Test] = tests![
    lifecycle::the_install_page_works_from_empty_clusters_to_kubectl_get_pods,
    release::its_files_have_one_version_and_work_outside_the_checkout,
    release::its_cli_runs_in_an_empty_container,
    traffic::the_hub_has_no_route_into_the_managed_cluster,
    traffic::logs_exec_attach_cp_and_port_forward_work_over_websocket,
    traffic::logs_exec_attach_cp_and_port_forward_work_over_spdy,
    traffic::helm_installs_a_chart_through_the_gateway,
    traffic::a_service_with_a_cluster_ip_answers_through_the_gateway,
    fleet_api::it_answers_a_query_with_no_token_and_no_sight_of_the_state_folder,
    lifecycle::the_hub_manages_itself_as_loopback,
    lifecycle::a_direct_agent_joins_before_it_is_ready_and_restarts_with_no_failed_request,
    lifecycle::an_upgrade_keeps_the_ca_and_the_agents_identity_and_fails_no_request,
    lifecycle::a_wrong_used_or_expired_bundle_says_which_in_log_and_readiness,
    lifecycle::installing_the_hub_again_does_not_orphan_the_fleet,
    lifecycle::either_container_recovers_independently,
    lifecycle::a_removed_cluster_joins_again_by_its_public_key,
    recording::kubectl_and_the_python_client_are_recorded,
    production::both_charts_pass_helm_test_with_a_random_user_id_a_store_and_json_logs,
];

fn main() -> Result<ExitCode> {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let site = |name| SITES.into_iter().find(|site| site.name == name).context("no such site");
    match arguments.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        ["--isolated", ref wanted @ ..] => return test(wanted),
        ["--enter", name, files, logs] => node::enter(site(name)?, files, logs)?,
        ["--node", name, files, logs] => node::run(site(name)?, files, logs)?,
        _ => lab::isolate(&arguments)?,
    }
    Ok(ExitCode::FAILURE)
}

#[tokio::main]
async fn test(wanted: &[&str]) -> Result<ExitCode> {
    let (mut interrupt, mut terminate) = (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
    let mut lab = Lab::new()?;
    let outcome = tokio::select! {
        outcome = run(&mut lab, wanted) => outcome,
        _ = interrupt.recv() => Err(anyhow!("interrupted")),
        _ = terminate.recv() => Err(anyhow!("terminated")),
    };
    lab.stop().await?;
    outcome
}

async fn run(lab: &mut Lab, wanted: &[&str]) -> Result<ExitCode> {
    let began = Instant::now();
    lab.start().await?;
    println!(
        "the image is built and two nodes are ready ({:.0?}); logs: {}",
        began.elapsed(),
        lab.sandbox.logs().display()
    );
    let _cloud = lab.provide_load_balancers();
    let (mut passed, mut failed) = (0, 0);
    for (position, (name, test)) in TESTS.iter().enumerate() {
        if position > 0 && !wanted.is_empty() && !wanted.iter().any(|part| name.contains(part)) {
            continue;
        }
        let began = Instant::now();
        match test(lab).await {
            Ok(()) => {
                passed += 1;
                println!("test {name} ... ok ({:.0?})", began.elapsed());
            }
            Err(error) => {
                failed += 1;
                println!("test {name} ... FAILED\n{error:#}\n");
                lab.describe().await;
                if position == 0 {
                    break;
                }
            }
        }
    }
    println!("{passed} passed, {failed} failed");
    Ok(if failed == 0 { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}
