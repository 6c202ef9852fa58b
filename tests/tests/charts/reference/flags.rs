//! The flags page is made from the program's help.

use std::fmt::Write;

use anyhow::{Context, Result};
use spokegate_tests::{Tool, tools};

use super::{cell, check_generated};

/// The heading of the flags that every command takes.
const COMMON: &str = "Connection and output";

/// The entries under `heading`, each as what to type and what it does.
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

#[tokio::test]
async fn the_flags_page_says_what_the_help_does() -> Result<()> {
    let program = Tool::new(tools::spokegate()?);
    let (root, mut text) = (program.run(["-h"]).await?, "\n## Every command\n".to_owned());
    write_table(&mut text, &entries(&root, COMMON)?)?;
    for (command, purpose) in entries(&root, "Commands")? {
        let help = program.run([command, "-h"]).await?;
        writeln!(text, "\n## {command}\n\n{}.", purpose.trim())?;
        write_table(&mut text, &[entries(&help, "Arguments")?, entries(&help, "Options")?].concat())?;
    }
    check_generated("flags.md", &text)
}
