//! The commands of the install page, run as they are written.

use anyhow::{Context, Result, ensure};

use crate::lab::Lab;

const PAGE: &str = include_str!("../../../docs/guides/install.md");

/// Runs each `sh` block under the heading in a shell of its own, and returns what they print.
pub async fn follow(lab: &Lab, heading: &str) -> Result<String> {
    let (_, rest) = PAGE.split_once(&format!("# {heading}\n")).with_context(|| format!("no heading {heading:?}"))?;
    let section = rest.split("\n##").next().unwrap_or(rest);
    let blocks: Vec<&str> = section.split("```sh\n").skip(1).filter_map(|block| block.split("```").next()).collect();
    ensure!(!blocks.is_empty(), "{heading:?} has no commands");
    let mut printed = String::new();
    for block in blocks {
        printed += &lab.run(block).await.with_context(|| format!("under {heading:?}"))?;
    }
    Ok(printed)
}
