//! Links between the pages, and the paths of pages in code, charts and alerts.

use std::{fs, path::Path};

use anyhow::{Result, ensure};
use spokegate_tests::tools;

use super::manual::{pages, prose};

/// They read the last release's pages, at the paths that those had then.
const READERS_OF_THE_LAST_RELEASE: &str = "tests/tests/compatibility";

/// As GitHub makes it of a heading.
fn anchor(line: &str) -> Option<String> {
    let heading = line.strip_prefix('#')?.trim_start_matches('#').trim();
    Some(heading.to_lowercase().replace(' ', "-").replace(|c: char| !c.is_alphanumeric() && !"-_".contains(c), ""))
}

/// Whether `link` leads from the file `from` to a file, and to a heading if it names one.
fn resolves(from: &Path, link: &str) -> bool {
    let (file, fragment) = link.split_once('#').unwrap_or((link, ""));
    let target = if file.is_empty() { from.to_owned() } else { from.with_file_name(file) };
    let has_heading = |text: String| prose(&text).filter_map(anchor).any(|anchor| anchor == fragment);
    if fragment.is_empty() { target.exists() } else { fs::read_to_string(target).is_ok_and(has_heading) }
}

#[test]
fn every_link_and_anchor_resolves() -> Result<()> {
    let readme = tools::root().join("README.md");
    assert!(resolves(&readme, "#limits") && !resolves(&readme, "#none") && !resolves(&readme, "none.md"));
    let mut broken = Vec::new();
    for (page, text) in pages()? {
        let links = prose(&text).flat_map(|line| line.split("](").skip(1)).filter_map(|rest| rest.split(')').next());
        let links = links.filter(|link| !link.starts_with("https://") && !resolves(&page, link));
        broken.extend(links.map(|link| format!("{}: {link}", page.display())));
    }
    ensure!(broken.is_empty(), "these links lead nowhere: {broken:#?}");
    Ok(())
}

#[test]
fn the_index_lists_every_page() -> Result<()> {
    let docs = tools::root().join("docs");
    let index = fs::read_to_string(docs.join("README.md"))?;
    for (page, _) in pages()? {
        let Ok(name) = page.strip_prefix(&docs).map(|name| name.display().to_string()) else { continue };
        ensure!(name == "README.md" || index.contains(&format!("]({name})")), "docs/README.md has no link to {name}");
    }
    Ok(())
}

/// Adds each `docs/…` that a file under `path` names, with that file. A URL of another site does not count.
fn find_named_pages(path: &Path, found: &mut Vec<(String, String)>) -> Result<()> {
    if path.ends_with(READERS_OF_THE_LAST_RELEASE) || path.ends_with("target") {
        return Ok(());
    }
    if path.is_dir() {
        return fs::read_dir(path)?.try_for_each(|entry| find_named_pages(&entry?.path(), found));
    }
    let text = String::from_utf8_lossy(&fs::read(path)?).into_owned();
    for word in text.split(|c: char| !c.is_alphanumeric() && !"-_./#:".contains(c)) {
        let word = word.trim_end_matches(['.', ':']);
        let is_page = word.contains(".md") || word.ends_with(".svg");
        if let Some(start) = word.find("docs/").filter(|_| is_page && !word.contains("://")) {
            found.push((path.display().to_string(), word[start..].into()));
        }
    }
    Ok(())
}

#[test]
fn every_page_that_code_charts_and_alerts_name_exists() -> Result<()> {
    let mut named = Vec::new();
    for name in [
        ".ci",
        ".github",
        "Containerfile",
        "Makefile",
        "charts",
        "docs",
        "envoy",
        "filter",
        "release",
        "sidecar",
        "tests",
    ] {
        find_named_pages(&tools::root().join(name), &mut named)?;
    }
    ensure!(!named.is_empty(), "found no path of a page");
    named.retain(|(_, page)| !resolves(&tools::root().join("README.md"), page));
    ensure!(named.is_empty(), "these files name a page or a heading that does not exist: {named:#?}");
    Ok(())
}
