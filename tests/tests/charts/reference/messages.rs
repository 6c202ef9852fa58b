//! The messages that the troubleshooting page quotes.

use std::{fs, path::Path};

use anyhow::{Result, ensure};
use spokegate_tests::tools;

use super::manual::prose;

/// The Rust source under `path`, without the tests that stand in files of their own.
fn source(path: &Path) -> Result<String> {
    match path.extension() {
        _ if path.file_stem().is_some_and(|stem| stem == "tests") => Ok(String::new()),
        _ if path.is_dir() => fs::read_dir(path)?.map(|entry| source(&entry?.path())).collect(),
        Some(extension) if extension == "rs" => Ok(fs::read_to_string(path)?),
        _ => Ok(String::new()),
    }
}

/// People search that page for the words on their screen, which the first column of each table quotes.
#[test]
fn what_the_troubleshooting_page_quotes_is_in_the_product() -> Result<()> {
    let page = fs::read_to_string(tools::root().join("docs/reference/troubleshooting.md"))?;
    let source = source(&tools::root().join("filter"))? + &source(&tools::root().join("sidecar"))?;
    let cells = prose(&page).filter_map(|line| line.strip_prefix("| ")?.split(" |").next());
    let quotes: Vec<&str> = cells.flat_map(|cell| cell.split('`').skip(1).step_by(2)).collect();
    let stale: Vec<_> = quotes.iter().filter(|quote| !source.contains(**quote)).collect();
    ensure!(!quotes.is_empty() && stale.is_empty(), "nothing says {stale:#?}");
    Ok(())
}
