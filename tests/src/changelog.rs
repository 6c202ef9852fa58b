//! The breaking changes since the last release, as `CHANGELOG.md` lists them. `docs/design/testing.md` gives the format.

use std::fs;

use anyhow::{Context, Result, bail};
use serde_json::Value;

use crate::{Chart, Markdown, tools};

pub struct Break {
    pub title: String,
    /// Flags, values, fields and the like that are gone.
    pub removed: Vec<String>,
    /// Those whose default has changed.
    pub new_defaults: Vec<String>,
    pub steps: Vec<UpgradeStep>,
}

pub enum UpgradeStep {
    /// Commands to run while the last release still serves.
    Before(String),
    /// Values to add to a chart's `helm upgrade`; with `if_set`, only where the release sets that value.
    Values { chart: Chart, if_set: Option<String>, values: Value },
    /// Commands to run once the hub is upgraded.
    After(String),
}

impl Break {
    pub fn all() -> Result<Vec<Self>> {
        let text = fs::read_to_string(tools::root().join("CHANGELOG.md"))?;
        let breaks = Markdown(&text).section("Unreleased")?.section("Breaks")?;
        breaks.sections().into_iter().map(|(title, body)| Self::read(title, body)).collect()
    }

    fn read(title: &str, body: Markdown) -> Result<Self> {
        let names = |label: &str| {
            let lines = body.0.lines().filter_map(|line| line.strip_prefix(label));
            lines.flat_map(|line| Markdown(line).code_spans()).map(String::from).collect()
        };
        let step = |(language, text)| UpgradeStep::read(language, text).with_context(|| format!("under {title:?}"));
        Ok(Self {
            title: title.into(),
            removed: names("Removed: "),
            new_defaults: names("New default: "),
            steps: body.blocks().map(step).collect::<Result<_>>()?,
        })
    }
}

impl UpgradeStep {
    fn read(language: &str, text: &str) -> Result<Self> {
        let first_line = text.lines().next().unwrap_or_default();
        let (label, if_set) = match first_line.split_once(", if it sets ") {
            Some((label, name)) => (label, Some(name.into())),
            None => (first_line, None),
        };
        let chart = match (language, label) {
            ("sh", "# before the upgrade") if if_set.is_none() => return Ok(Self::Before(text.into())),
            ("sh", "# after the upgrade") if if_set.is_none() => return Ok(Self::After(text.into())),
            ("yaml", "# spokegate-hub") => Chart::Hub,
            ("yaml", "# spokegate-agent") => Chart::Agent,
            _ => bail!("{first_line:?} says neither when to run the block, nor whose values it holds"),
        };
        Ok(Self::Values { chart, if_set, values: serde_saphyr::from_str(text)? })
    }
}
