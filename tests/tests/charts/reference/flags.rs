//! The flags page is generated from the help of both programs.

use std::fmt::Write;

use anyhow::{Context, Result};
use spokegate_tests::{Tool, tools};

use super::{cell, check_generated};

/// The entries under `heading`, each as its syntax and its description.
fn entries<'a>(help: &'a str, heading: &str) -> Result<Vec<(&'a str, &'a str)>> {
    let section = help.split("\n\n").find_map(|section| section.strip_prefix(&format!("{heading}:\n")));
    let lines = section.unwrap_or_default().lines().map(str::trim);
    (lines.filter(|line| !line.starts_with("help ") && !line.starts_with("-h, ")))
        .map(|line| line.split_once("  ").with_context(|| format!("{line} has no help")))
        .collect()
}

fn write_table(text: &mut String, entries: &[(&str, &str)]) -> Result<()> {
    writeln!(text, "\n| Argument | Meaning |\n|---|---|")?;
    for (syntax, meaning) in entries {
        writeln!(text, "| `{syntax}` | {} |", cell(meaning.trim()))?;
    }
    Ok(())
}

/// The flags that every command takes, which its help lists under `common`, and then each command.
async fn write_commands(text: &mut String, program: Tool, common: &str, prefix: &str) -> Result<()> {
    let root = program.run(["-h"]).await?;
    write_table(text, &entries(&root, common)?)?;
    for (command, purpose) in entries(&root, "Commands")? {
        let help = program.run([command, "-h"]).await?;
        writeln!(text, "\n## {prefix}{command}\n\n{}.", purpose.trim())?;
        let subcommands = entries(&help, "Commands")?;
        if subcommands.is_empty() {
            write_arguments(text, &help)?;
        }
        for (subcommand, purpose) in subcommands {
            writeln!(text, "\n### {prefix}{command} {subcommand}\n\n{}.", purpose.trim())?;
            write_arguments(text, &program.run([command, subcommand, "-h"]).await?)?;
        }
    }
    Ok(())
}

fn write_arguments(text: &mut String, help: &str) -> Result<()> {
    write_table(text, &[entries(help, "Arguments")?, entries(help, "Options")?].concat())
}

#[tokio::test]
async fn the_flags_page_matches_the_help() -> Result<()> {
    let mut text = "\n## Every command\n".to_owned();
    write_commands(&mut text, Tool::new(tools::spokegate()?), "Connection and output", "").await?;
    text.push_str("\n## Every command of spokegate-sidecar\n");
    write_commands(&mut text, Tool::new(tools::sidecar()?), "Connection", "spokegate-sidecar ").await?;
    check_generated("flags.md", &text)
}
