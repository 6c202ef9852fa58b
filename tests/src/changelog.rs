//! The breaks since the last release, as `CHANGELOG.md` lists them. `docs/testing.md` gives the format.

use std::fs;

use anyhow::{Result, bail};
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
    /// Values to add to a chart's `helm upgrade`.
    Values(Chart, Value),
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
        let step = |(language, text): (&str, &str)| match (language, text.lines().next()) {
            ("sh", Some("# before the upgrade")) => Ok(UpgradeStep::Before(text.into())),
            ("sh", Some("# after the upgrade")) => Ok(UpgradeStep::After(text.into())),
            ("yaml", Some("# spokegate-hub")) => Ok(UpgradeStep::Values(Chart::Hub, serde_saphyr::from_str(text)?)),
            ("yaml", Some("# spokegate-agent")) => Ok(UpgradeStep::Values(Chart::Agent, serde_saphyr::from_str(text)?)),
            _ => bail!("a block under {title:?} does not say when to run it, or whose values it holds"),
        };
        Ok(Self {
            title: title.into(),
            removed: names("Removed: "),
            new_defaults: names("New default: "),
            steps: body.blocks().map(step).collect::<Result<_>>()?,
        })
    }
}
