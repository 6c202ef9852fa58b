//! The subcommands, and `cat`.

use anyhow::Result;
use spokegate_api::{recording::RecordingId, search::SearchEnd};

use super::{
    escapes::{EscapeFilter, Keep},
    event::{CastLine, OUTPUT},
    list, play,
};
use crate::{
    audit::{Answer, Next, conclude},
    fleet_api::FleetApi,
    gateway::{GatewayArgs, WithGateway},
    hub::Hub,
    terminal,
};

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    command: Command,
}

#[derive(clap::Subcommand)]
enum Command {
    /// List the recorded sessions, from the oldest to the newest
    List(WithGateway<list::Args>),
    /// Play a recording in this terminal
    Play {
        #[command(flatten)]
        recording: Recording,
        #[command(flatten)]
        pace: play::Pace,
    },
    /// Print a recording as asciicast v2, which asciinema plays
    Cat {
        #[command(flatten)]
        recording: Recording,
        /// Print only its output, as plain text
        #[arg(long)]
        text: bool,
    },
}

#[derive(clap::Args)]
struct Recording {
    /// As `sessions list` and the audit record give it
    id: RecordingId,
    #[command(flatten)]
    gateway: GatewayArgs,
}

impl Recording {
    async fn open(&self, hub: &Hub) -> Result<Answer> {
        let api = FleetApi::find(&self.gateway, hub).await?;
        Answer::open(&api, &format!("recordings/{}", self.id)).await
    }
}

pub async fn run(args: Args, hub: &Hub, json: bool) -> Result<()> {
    conclude(match args.command {
        Command::List(args) => list::run(&args.own, &FleetApi::find(&args.gateway, hub).await?, json).await?,
        Command::Play { recording, pace } => play::run(recording.open(hub).await?, pace).await?,
        Command::Cat { recording, text: false } => recording.open(hub).await?.print_json().await?,
        Command::Cat { recording, text: true } => print_text(recording.open(hub).await?).await?,
    })
}

async fn print_text(mut answer: Answer) -> Result<SearchEnd> {
    let (mut filter, mut is_in_line) = (EscapeFilter::new(Keep::Text), false);
    loop {
        match answer.next().await {
            Next::Item(CastLine::Event(_, code, data)) if code == OUTPUT => {
                let text = filter.apply(&data);
                is_in_line = text.chars().last().map_or(is_in_line, |last| last != '\n');
                terminal::print(&text)?;
            }
            Next::Item(_) | Next::Pause => {}
            Next::End(end) => return Ok(terminal::print(if is_in_line { "\n" } else { "" }).map(|()| end)?),
        }
    }
}
