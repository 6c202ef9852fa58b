//! Reads the manual's pages.

use std::{fs, path::PathBuf};

use anyhow::Result;
use spokegate_tests::tools;

/// The pages at the top of the repository and under `docs`, each with its text.
pub fn pages() -> Result<Vec<(PathBuf, String)>> {
    let folders = ["", "docs", "docs/guides", "docs/reference", "docs/design"];
    let folders: Vec<_> =
        folders.iter().map(|name| fs::read_dir(tools::root().join(name))).collect::<Result<_, _>>()?;
    let files = folders.into_iter().flatten().flatten().map(|entry| entry.path());
    let pages = files.filter(|path| path.extension().is_some_and(|extension| extension == "md"));
    pages.map(|path| Ok((path.clone(), fs::read_to_string(path)?))).collect()
}

/// The lines outside of code blocks.
pub fn prose(page: &str) -> impl Iterator<Item = &str> {
    page.split("```").step_by(2).flat_map(str::lines)
}
