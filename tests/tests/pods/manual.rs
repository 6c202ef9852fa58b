//! The commands of the guides that install Spokegate, run as they are written.

use anyhow::{Context, Result, ensure};
use spokegate_tests::Markdown;

use crate::lab::Lab;

const PAGES: [&str; 5] = [
    include_str!("../../../docs/guides/install.md"),
    include_str!("../../../docs/guides/add-cluster.md"),
    include_str!("../../../docs/guides/dashboard.md"),
    include_str!("../../../docs/guides/upgrade.md"),
    include_str!("../../../docs/guides/audit.md"),
];

/// Each block of commands under the heading.
pub fn scripts(heading: &str) -> Result<Vec<String>> {
    let section = PAGES.iter().find_map(|page| Markdown(page).section(heading).ok());
    let scripts = section.with_context(|| format!("no heading {heading:?}"))?.introduction().scripts();
    ensure!(!scripts.is_empty(), "{heading:?} has no commands");
    Ok(scripts)
}

/// Runs each block of commands under the heading in a shell of its own, and returns what they print.
pub async fn follow(lab: &Lab, heading: &str) -> Result<String> {
    let mut printed = String::new();
    for script in scripts(heading)? {
        printed += &lab.run(&script).await.with_context(|| format!("under {heading:?}"))?;
    }
    Ok(printed)
}
