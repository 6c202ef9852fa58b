//! What can be checked of the written pages: their links, and the messages that they quote.

use std::{fs, path::Path};

use anyhow::{Context, Result, ensure};
use spokegate_tests::tools;

use super::pages;

/// The lines outside of code blocks.
fn prose(page: &str) -> impl Iterator<Item = &str> {
    page.split("```").step_by(2).flat_map(str::lines)
}

/// The Rust source under `path`, without separate test files.
fn anchor(line: &str) -> Option<String> {
    let heading = line.strip_prefix('#')?.trim_start_matches('#').trim();
    Some(heading.to_lowercase().replace(' ', "-").replace(|c: char| !c.is_alphanumeric() && !"-_".contains(c), ""))
}

#[test]
fn every_link_resolves_and_the_readme_lists_every_page() -> Result<()> {
    let readme = fs::read_to_string(tools::root().join("README.md"))?;
    for (page, text) in pages()? {
        let name = page.strip_prefix(tools::root())?.display().to_string();
        ensure!(name == "README.md" || readme.contains(&format!("]({name})")), "the README has no link to {name}");
        let links = prose(&text).flat_map(|line| line.split("](").skip(1)).filter_map(|rest| rest.split(')').next());
        for link in links.filter(|link| !link.starts_with("https://")) {
            let (file, fragment) = link.split_once('#').unwrap_or((link, ""));
            let target = if file.is_empty() { page.clone() } else { page.with_file_name(file) };
            let target = fs::read_to_string(target).with_context(|| format!("{name} links to {link}"))?;
            let is_there = fragment.is_empty() || prose(&target).filter_map(anchor).any(|anchor| anchor == fragment);
            ensure!(is_there, "{name} links to {link}, and there is no such heading");
        }
    }
    Ok(())
}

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
