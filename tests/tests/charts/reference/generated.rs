//! The generated part of a reference page.

use std::fs;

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
