//! A fleet to try by hand. It runs in a background process, the supervisor, until `down`.

mod environment;
mod picture;
mod supervisor;
mod tour;

use std::{fs, path::PathBuf};

use anyhow::Result;
use clap::Parser;

#[derive(Parser)]
enum Command {
    /// Starts the demo unless it runs, and shows six commands.
    Up,
    /// Stops it.
    Down,
    /// Signs in at the demo's provider, in place of a browser.
    SignIn {
        /// alice or bob
        account: String,
        /// The URL that `spokegate login` shows
        url: String,
        #[arg(long, env = "OIDC_CA")]
        ca: PathBuf,
    },
    /// Runs the tour on the running demo, and prints its terminal as SVG.
    Picture,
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
        Command::SignIn { account, url, ca } => {
            spokegate_tests::sign_in_at(&url, &fs::read_to_string(ca)?, &account).await
        }
        Command::Picture => {
            print!("{}", picture::draw(&tour::calls().await?));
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
