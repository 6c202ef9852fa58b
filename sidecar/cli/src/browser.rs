//! Starts the user's browser.

use std::{
    env,
    io::Write,
    process::{Command, Stdio},
    thread,
};

use anyhow::{Context, Result, anyhow, ensure};
use openidconnect::url::Url;
use tempfile::TempPath;
use tokio::sync::oneshot;

const FILE_OPENER: &str = if cfg!(target_os = "macos") {
    "open"
} else if cfg!(windows) {
    "explorer"
} else {
    "xdg-open"
};

/// For a URL that a server has named.
pub async fn open_https(url: &Url) -> Result<()> {
    ensure!(url.scheme() == "https", "only https:// URLs are opened");
    let (url, (sender, outcome)) = (url.to_string(), oneshot::channel());
    // A text browser runs in the foreground, while we must go on serving it.
    thread::spawn(move || sender.send(webbrowser::open(&url)));
    outcome.await?.map_err(|_| anyhow!("no browser was found"))
}

/// For a URL with a secret, which other users could read in a process's arguments. The browser gets the name of a file
/// of mode 0600 that leads there, and that is removed with the result.
pub fn open_secret(url: &str) -> Result<TempPath> {
    let mut file = tempfile::Builder::new().prefix("spokegate-open-").suffix(".html").tempfile()?;
    file.write_all(redirect_page(url).as_bytes())?;
    let file = file.into_temp_path();
    let file_url = Url::from_file_path(&file).map_err(|()| anyhow!("the temporary folder has no absolute path"))?;
    // `webbrowser` is built to refuse files, so that no server can have one opened.
    let browsers = env::var("BROWSER").unwrap_or_default();
    let mut commands = browsers.split(':').chain([FILE_OPENER]).filter_map(|line| command(line, file_url.as_str()));
    let mut child = commands.find_map(|mut command| command.spawn().ok()).context("no browser was found")?;
    thread::spawn(move || child.wait());
    Ok(file)
}

/// `line` is an entry of `BROWSER`, in which `%s` stands for the URL.
fn command(line: &str, url: &str) -> Option<Command> {
    let mut words = line.split_ascii_whitespace().map(|word| word.replace("%s", url));
    let mut command = Command::new(words.next()?);
    command.args(words).args((!line.contains("%s")).then_some(url));
    command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null());
    Some(command)
}

/// Unlike after an HTTP redirect, the browser takes this page for the initiator of the next request.
pub fn redirect_page(url: &str) -> String {
    let url = url.replace('&', "&amp;").replace('"', "&quot;").replace('<', "&lt;");
    format!(
        "<!DOCTYPE html><meta charset=\"utf-8\"><meta http-equiv=\"refresh\" content=\"0; url={url}\">\
         <title>Spokegate</title><a href=\"{url}\">Continue</a>\n"
    )
}
