//! The values page is generated from the charts, and the manual's examples render.

use std::{fmt::Write, fs};

use anyhow::{Context, Result, ensure};
use spokegate_tests::Chart;

use super::{check_generated, manual::pages};
use crate::{CHARTS, folder, read_yaml, render, role};

/// A row for each key that has a comment above it. A comment also covers the key's children.
fn table(chart: Chart) -> Result<String> {
    let file = folder(chart).join("values.yaml");
    let (text, defaults) = (fs::read_to_string(&file)?, read_yaml(file)?);
    let mut table = format!("\n## spokegate-{}\n\n| Value | Default | Meaning |\n|---|---|---|\n", role(chart));
    let (mut path, mut comment, mut described) = (Vec::new(), None, usize::MAX);
    for line in text.lines().filter(|line| !line.is_empty()) {
        let (depth, line) = ((line.len() - line.trim_start().len()) / 2, line.trim_start());
        if let Some(words) = line.strip_prefix("# ") {
            comment = Some(words);
        } else if depth <= described {
            let (key, value) = line.split_once(':').with_context(|| format!("no key in {line:?}"))?;
            path.truncate(depth);
            path.push(key);
            described = usize::MAX;
            if let Some(meaning) = comment.take() {
                let default = path.iter().fold(&defaults, |values, key| &values[key]);
                writeln!(table, "| `{}` | `{default}` | {meaning} |", path.join("."))?;
                described = depth;
            } else {
                ensure!(value.is_empty(), "{} needs a comment", path.join("."));
            }
        }
    }
    Ok(table)
}

#[test]
fn the_values_page_matches_the_charts() -> Result<()> {
    check_generated("values.md", &(table(Chart::Hub)? + &table(Chart::Agent)?))
}

/// An example names its chart in its first line, as `# spokegate-hub`.
#[tokio::test]
async fn the_manuals_examples_of_values_are_accepted() -> Result<()> {
    let mut examples = 0;
    // The changelog's values are parts of a release's, which `make test-upgrade` applies.
    for (page, text) in pages()?.into_iter().filter(|(page, _)| !page.ends_with("CHANGELOG.md")) {
        for chart in CHARTS {
            for rest in text.split(&format!("```yaml\n# spokegate-{}\n", role(chart))).skip(1) {
                let values = serde_saphyr::from_str(rest.split("```").next().unwrap_or(rest))?;
                render(chart, values).await.with_context(|| page.display().to_string())?;
                examples += 1;
            }
        }
    }
    ensure!(examples > 0, "the examples have lost their first lines");
    Ok(())
}
