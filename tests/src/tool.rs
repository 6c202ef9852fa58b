//! Running a command-line program such as kubectl, and reading what it prints.

use std::{
    ffi::OsString,
    path::PathBuf,
    process::{ExitStatus, Stdio},
};

use anyhow::{Context, Result, ensure};
use tokio::{
    io::{AsyncBufReadExt, AsyncWriteExt, BufReader, Lines},
    process::{Child, ChildStdout, Command},
};

use crate::{reaper, with_timeout};

/// A program, and the arguments that every run of it begins with.
#[derive(Clone)]
pub struct Tool {
    program: PathBuf,
    args: Vec<OsString>,
    env: Vec<(OsString, OsString)>,
    stdin: Vec<u8>,
}

#[derive(Debug, PartialEq, Eq)]
pub struct Output {
    /// -1 if a signal ended it.
    pub code: i32,
    pub stdout: String,
    pub stderr: String,
}

impl Tool {
    pub fn new(program: impl Into<PathBuf>) -> Self {
        Self { program: program.into(), args: Vec::new(), env: Vec::new(), stdin: Vec::new() }
    }

    pub fn args(mut self, args: impl IntoIterator<Item: Into<OsString>>) -> Self {
        self.args.extend(args.into_iter().map(Into::into));
        self
    }

    pub fn env(mut self, name: &str, value: impl Into<OsString>) -> Self {
        self.env.push((name.into(), value.into()));
        self
    }

    pub fn stdin(mut self, input: impl AsRef<[u8]>) -> Self {
        self.stdin = input.as_ref().into();
        self
    }

    /// Its standard output, if it succeeds.
    pub async fn run(&self, args: impl IntoIterator<Item: AsRef<str>>) -> Result<String> {
        let (name, output) = self.finish(args).await?;
        ensure!(output.code == 0, "`{name}` ended with {}: {}{}", output.code, output.stderr, output.stdout);
        Ok(output.stdout)
    }

    /// Its standard error, if it fails.
    pub async fn fails(&self, args: impl IntoIterator<Item: AsRef<str>>) -> Result<String> {
        let (name, output) = self.finish(args).await?;
        ensure!(output.code != 0, "`{name}` should have failed, but printed: {}", output.stdout);
        Ok(output.stderr)
    }

    pub async fn output(&self, args: impl IntoIterator<Item: AsRef<str>>) -> Result<Output> {
        Ok(self.finish(args).await?.1)
    }

    /// Leaves it running until the result is dropped.
    pub fn spawn(&self, args: impl IntoIterator<Item: AsRef<str>>) -> Result<Running> {
        let (name, mut child) = self.launch(args, Stdio::inherit())?;
        let lines = BufReader::new(child.stdout.take().context("no pipe")?).lines();
        Ok(Running { name, child, lines })
    }

    async fn finish(&self, args: impl IntoIterator<Item: AsRef<str>>) -> Result<(String, Output)> {
        let (name, child) = self.launch(args, Stdio::piped())?;
        let output = with_timeout(&format!("the end of `{name}`"), child.wait_with_output()).await??;
        let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into();
        let code = output.status.code().unwrap_or(-1);
        Ok((name, Output { code, stdout: text(&output.stdout), stderr: text(&output.stderr) }))
    }

    fn launch(&self, args: impl IntoIterator<Item: AsRef<str>>, stderr: Stdio) -> Result<(String, Child)> {
        let args: Vec<String> = args.into_iter().map(|arg| arg.as_ref().into()).collect();
        // The leading arguments stay out of messages, since a token may be among them.
        let name = format!("{} {}", self.program.file_name().unwrap_or_default().display(), args.join(" "));
        let mut child = Command::from(reaper::command(&self.program))
            .args(&self.args)
            .args(args)
            .envs(self.env.clone())
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(stderr)
            .kill_on_drop(true)
            .spawn()
            .with_context(|| format!("cannot run {}", self.program.display()))?;
        let (mut pipe, input) = (child.stdin.take().context("no pipe")?, self.stdin.clone());
        tokio::spawn(async move { pipe.write_all(&input).await });
        Ok((name, child))
    }
}

pub struct Running {
    name: String,
    child: Child,
    lines: Lines<BufReader<ChildStdout>>,
}

impl Running {
    pub async fn next_line(&mut self) -> Result<String> {
        let line = with_timeout(&format!("a line from `{}`", self.name), self.lines.next_line()).await??;
        line.with_context(|| format!("`{}` ended", self.name))
    }

    pub async fn wait(&mut self) -> Result<ExitStatus> {
        Ok(with_timeout(&format!("the end of `{}`", self.name), self.child.wait()).await??)
    }
}
