//! The subcommands, each of which is one or two calls to the gateway.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use serde::Serialize;
use spokegate_api::access::{
    ActionBody, NewRequest, PolicyList, RequestList, RequestState, RequestView, format_duration, parse_duration,
};
use spokegate_types::names::{ClusterName, is_subdomain};

use super::{
    check, output,
    wait::{self, MAX_ANSWER_BYTES, fetch_request},
};
use crate::{
    fleet_api::FleetApi,
    gateway::{Gateway, WithGateway},
    hub::Hub,
    terminal::{json_line, print, print_ignoring_epipe},
};

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    command: Command,
}

#[derive(clap::Subcommand)]
enum Command {
    /// List the policies that you have, or may request
    Policies(WithGateway<NoArgs>),
    /// Ask for a policy's access, for a time
    Request(WithGateway<RequestArgs>),
    /// List your requests, and those that you may approve
    List(WithGateway<NoArgs>),
    /// Show all of one request
    Show(WithGateway<Named>),
    /// Wait for a request of yours, as `request --wait` does
    Wait(WithGateway<Named>),
    /// Approve another person's request
    Approve(WithGateway<Named>),
    /// Refuse a pending request
    Deny(WithGateway<Ending>),
    /// End a request now, and the streams that depend on it
    Revoke(WithGateway<Ending>),
    /// Explain which policies and Locks hold for a user on a cluster
    Check(WithGateway<check::Args>),
}

#[derive(clap::Args)]
struct NoArgs {}

#[derive(clap::Args)]
struct RequestArgs {
    /// The name of an AccessPolicy
    policy: String,
    /// Only this cluster; may be repeated [default: all of the policy's]
    #[arg(long = "cluster", value_name = "CLUSTER", value_delimiter = ',')]
    clusters: Vec<ClusterName>,
    /// How long, from the approval [default: 1h, or the policy's maximum if that is less]
    #[arg(long = "for", value_name = "DURATION", value_parser = parse_duration)]
    duration: Option<Duration>,
    /// Why, for the approvers and the audit log
    #[arg(long)]
    reason: String,
    /// Return once it is approved and the access works, or fail if it ends first
    #[arg(long)]
    wait: bool,
}

#[derive(clap::Args)]
struct Named {
    /// The request, as `access list` names it
    #[arg(value_parser = request_name)]
    name: String,
}

#[derive(clap::Args)]
struct Ending {
    #[command(flatten)]
    request: Named,
    /// Why, for the requester
    #[arg(long, alias = "message")]
    reason: Option<String>,
}

fn request_name(text: &str) -> Result<String, &'static str> {
    if is_subdomain(text) {
        Ok(text.into())
    } else {
        Err("a request's name has lower-case letters, digits and hyphens")
    }
}

pub async fn run(Args { command }: Args, hub: &Hub, json: bool) -> Result<()> {
    let gateway = match &command {
        Command::Policies(args) | Command::List(args) => &args.gateway,
        Command::Show(args) | Command::Wait(args) | Command::Approve(args) => &args.gateway,
        Command::Deny(args) | Command::Revoke(args) => &args.gateway,
        Command::Request(args) => &args.gateway,
        Command::Check(args) => &args.gateway,
    };
    let gateway = gateway.find(hub).await?;
    let api = FleetApi::for_context(&gateway, hub)?;
    match command {
        Command::Policies(_) => {
            let list: PolicyList = api.get("access/policies", MAX_ANSWER_BYTES).await?;
            show(&list, json, output::policies)
        }
        Command::List(_) => {
            let list: RequestList = api.get("access/requests", MAX_ANSWER_BYTES).await?;
            show(&list, json, output::requests)
        }
        Command::Show(args) => show(&fetch_request(&api, &args.own.name).await?, json, output::details),
        Command::Approve(args) => {
            // A request's spec and role never change, and its clusters only shrink.
            if !json {
                print_ignoring_epipe(&output::details(&fetch_request(&api, &args.own.name).await?))?;
            }
            show(&act(&api, &args.own, "approve", None).await?, json, output::outcome)
        }
        Command::Deny(args) => {
            show(&act(&api, &args.own.request, "deny", args.own.reason).await?, json, output::outcome)
        }
        Command::Revoke(args) => {
            show(&act(&api, &args.own.request, "revoke", args.own.reason).await?, json, output::outcome)
        }
        Command::Check(args) => show(&check::ask(&api, &args.own).await?, json, check::describe),
        Command::Request(args) if !args.own.wait => show(&create(&api, &args.own).await?, json, output::outcome),
        Command::Request(args) => follow(create(&api, &args.own).await?, &api, &gateway, hub, json).await,
        Command::Wait(args) => follow(fetch_request(&api, &args.own.name).await?, &api, &gateway, hub, json).await,
    }
}

async fn follow(request: RequestView, api: &FleetApi, gateway: &Gateway, hub: &Hub, json: bool) -> Result<()> {
    ensure!(is_subdomain(&request.name), "the gateway has given the request a name that no object can have");
    let decided = wait::until_decided(api, request).await?;
    let is_approved = decided.state == RequestState::Approved;
    let works = if is_approved { wait::until_in_force(gateway, hub, &decided).await } else { Ok(()) };
    if json {
        print_ignoring_epipe(&json_line(&serde_json::to_value(&decided)?))?;
    } else if is_approved {
        print_ignoring_epipe(&output::outcome(&decided))?;
    }
    ensure!(is_approved, "{}", output::outcome(&decided).trim_end());
    works
}

fn show<T: Serialize>(value: &T, json: bool, as_text: fn(&T) -> String) -> Result<()> {
    Ok(print(&if json { json_line(&serde_json::to_value(value)?) } else { as_text(value) })?)
}

async fn create(api: &FleetApi, args: &RequestArgs) -> Result<RequestView> {
    let asked = NewRequest {
        policy: args.policy.clone(),
        clusters: args.clusters.iter().map(ToString::to_string).collect(),
        duration: args.duration.map(format_duration),
        reason: args.reason.clone(),
    };
    api.post("access/requests", &asked, MAX_ANSWER_BYTES).await
}

async fn act(api: &FleetApi, Named { name }: &Named, verb: &str, message: Option<String>) -> Result<RequestView> {
    let body = ActionBody { message: message.unwrap_or_default() };
    let answer = api.post(&format!("access/requests/{name}/{verb}"), &body, MAX_ANSWER_BYTES).await;
    answer.with_context(|| format!("cannot {verb} {name}"))
}
