//! The last release's source from git, and the changes that the changelog lists since.

use std::{fs, path::PathBuf};

use anyhow::{Context, Result, ensure};
use spokegate_tests::*;

pub struct Released {
    breaks: Vec<Break>,
    sandbox: Sandbox,
}

pub static RELEASED: SharedFleet<Released> = SharedFleet::with_setup(|| {
    Box::pin(async {
        let released = Released { breaks: Break::all()?, sandbox: Sandbox::new(None)? };
        unpack_last_release(&released.path("")).await?;
        Ok(released)
    })
});

impl Released {
    pub fn path(&self, file: &str) -> PathBuf {
        self.sandbox.path("released").join(file).components().collect()
    }

    pub fn read(&self, file: &str) -> Result<String> {
        fs::read_to_string(self.path(file)).with_context(|| format!("the last release has no {file}"))
    }

    /// The README and every page under `docs`.
    pub fn manual(&self) -> Result<Vec<String>> {
        let docs = fs::read_dir(self.path("docs"))?.flatten().map(|entry| entry.path());
        let pages = docs.filter(|path| path.extension().is_some_and(|extension| extension == "md"));
        pages.chain([self.path("README.md")]).map(|path| Ok(fs::read_to_string(path)?)).collect()
    }

    pub fn removed(&self) -> impl Iterator<Item = &str> {
        self.breaks.iter().flat_map(|each| &each.removed).map(String::as_str)
    }

    pub fn has_new_default(&self, name: &str) -> bool {
        self.breaks.iter().flat_map(|each| &each.new_defaults).any(|each| each == name)
    }

    /// Fails unless each of the released `names` is still there, or is listed as removed.
    pub fn check_kept<S: AsRef<str>>(
        &self,
        what: &str,
        names: impl IntoIterator<Item = S>,
        is_there: impl Fn(&str) -> bool,
    ) -> Result<()> {
        let names: Vec<S> = names.into_iter().collect();
        ensure!(!names.is_empty(), "found no {what} in the last release");
        let is_lost = |name: &&str| !is_there(name) && self.removed().all(|removed| removed != *name);
        let lost: Vec<&str> = names.iter().map(AsRef::as_ref).filter(is_lost).collect();
        ensure!(lost.is_empty(), "these {what} are gone, and CHANGELOG.md lists no such break: {lost:#?}");
        Ok(())
    }
}

/// The code spans in one column of the tables of `section`.
pub fn column(section: Markdown<'_>, index: usize) -> Vec<&str> {
    section.rows().iter().flat_map(|row| row[index].code_spans()).collect()
}
