//! Checks the manual against the product. `UPDATE_DOCS=1` rewrites the generated parts.

mod crds;
mod flags;
mod links;
mod messages;
mod values;

use std::{fs, path::PathBuf};

use anyhow::{Context, Result, ensure};
use spokegate_tests::tools;

/// Begins the comment above the generated part of a page.
const START: &str = "<!-- Made from ";
/// Ends that part, unless the page does.
const END: &str = "\n<!-- End of the generated part -->\n";

/// Fails unless `wanted` is the generated part of `docs/reference/<name>`.
pub fn check_generated(name: &str, wanted: &str) -> Result<()> {
    let path = tools::root().join("docs/reference").join(name);
    let mut page = fs::read_to_string(&path)?;
    let comment = page.find(START).with_context(|| format!("{name} has no generated part"))?;
    let start = comment + page[comment..].find('\n').context("the comment has no end")? + 1;
    let part = start..page.find(END).unwrap_or(page.len());
    if std::env::var_os("UPDATE_DOCS").is_some() {
        page.replace_range(part, wanted);
        return Ok(fs::write(path, page)?);
    }
    let news: Vec<&str> = wanted.lines().filter(|line| !page.contains(line)).collect();
    ensure!(page[part] == *wanted, "{name} is out of date; run this test with UPDATE_DOCS=1. It lacks {news:#?}");
    Ok(())
}

/// Plain text as a cell of a table. Markdown would take `<cluster>` for a tag.
pub fn cell(text: &str) -> String {
    text.replace('\n', " ").replace('|', "\\|").replace('<', "\\<")
}

/// The pages at the top of the repository and under `docs`, each with its text.
fn pages() -> Result<Vec<(PathBuf, String)>> {
    let folders = ["", "docs", "docs/guides", "docs/reference", "docs/design"];
    let folders: Vec<_> =
        folders.iter().map(|name| fs::read_dir(tools::root().join(name))).collect::<Result<_, _>>()?;
    let files = folders.into_iter().flatten().flatten().map(|entry| entry.path());
    let pages = files.filter(|path| path.extension().is_some_and(|extension| extension == "md"));
    pages.map(|path| Ok((path.clone(), fs::read_to_string(path)?))).collect()
}

/// The lines outside of code blocks.
fn prose(page: &str) -> impl Iterator<Item = &str> {
    page.split("```").step_by(2).flat_map(str::lines)
}
