//! A fleet to try by hand. It runs in a background process, the keeper, until `down`.

mod keeper;
mod scene;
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
    Keep,
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    match Command::parse() {
        Command::Up => up().await,
        Command::Down => {
            println!("{}", if keeper::stop().await? { "The demo has stopped." } else { "No demo is running." });
            Ok(())
        }
        Command::Keep => keeper::keep().await,
    }
}

async fn up() -> Result<()> {
    // Keeping a sound fleet keeps what the user made in it, and the variables in their shell.
    if keeper::runs_this_build()?
        && let Ok(calls) = tour::calls().await
    {
        println!("The demo is running already.\n{calls}{}", tour::next_steps());
        return Ok(());
    }
    if keeper::stop().await? {
        println!("Stopped an earlier demo. Source its variables again.");
    }
    keeper::start().await?;
    println!("{}{}", tour::calls().await?, tour::next_steps());
    Ok(())
}
