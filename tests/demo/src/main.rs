//! A fleet to try by hand. It runs in a background process, the supervisor, until `down`.

mod environment;
mod supervisor;
mod tour;

use anyhow::Result;
use clap::Parser;

#[derive(Parser)]
enum Command {
    /// Starts the demo unless it runs, and shows a few calls.
    Up,
    /// Stops it.
    Down,
    #[command(hide = true)]
    Supervise,
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    match Command::parse() {
        Command::Up => up().await,
        Command::Down => {
            println!("{}", if supervisor::stop().await? { "The demo has stopped." } else { "No demo is running." });
            Ok(())
        }
        Command::Supervise => supervisor::run().await,
    }
}

async fn up() -> Result<()> {
    // Reusing a healthy fleet preserves the user's objects, and the variables in their shell.
    if supervisor::runs_this_build()?
        && let Ok(calls) = tour::calls().await
    {
        println!("The demo is running already.\n{calls}{}", tour::next_steps());
        return Ok(());
    }
    if supervisor::stop().await? {
        println!("Stopped an earlier demo. Source its variables again.");
    }
    supervisor::start().await?;
    println!("{}{}", tour::calls().await?, tour::next_steps());
    Ok(())
}
