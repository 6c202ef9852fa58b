//! Commands, flags, and the JSON that scripts read.

use anyhow::{Context, Result, ensure};
use serde_json::Value;
use spokegate_tests::*;

use crate::{fixture::FIXTURE, released::RELEASED};

/// The value of `[label: ...]` in a line of help.
fn annotation<'a>(help: &'a str, label: &str) -> Option<&'a str> {
    help.split_once(&format!("[{label}: "))?.1.split(']').next()
}

#[tokio::test]
async fn every_command_and_flag_is_there_with_its_default_and_choices() -> Result<()> {
    let released = RELEASED.get().await?;
    let page = released.read("docs/flags.md")?;
    for (command, section) in Markdown(&page).section("Flags")?.sections() {
        if released.removed().any(|removed| removed == command) {
            continue;
        }
        // Commands removed from the CLI have moved to the sidecar, with their flags.
        let has_moved = released.removed().any(|removed| removed.strip_prefix("spokegate ") == Some(command));
        let program = Tool::new(if has_moved { tools::sidecar()? } else { tools::spokegate()? });
        let help = program.run([command, "-h"].into_iter().filter(|word| *word != "Every command")).await?;
        for row in section.rows() {
            let (syntax, before) = (row[0].0.trim_matches('`'), row[1].0);
            // Users do not type the name of a positional argument or of a flag's value.
            let flags: Vec<&str> = syntax.split([' ', ',', '[']).filter(|word| word.starts_with('-')).collect();
            let Some(flag) = flags.last() else { continue };
            let declares = |line: &str, flag: &str| {
                line.trim_start().split("  ").next().unwrap_or_default().split([' ', ',', '[']).any(|it| it == flag)
            };
            let line_of = |flag: &str| {
                help.lines().filter(|line| line.trim_start().starts_with('-')).find(|line| declares(line, flag))
            };
            released.check_kept(&format!("flags of {command}"), &flags, |flag| line_of(flag).is_some())?;
            let Some(now) = line_of(flag) else { continue };
            for label in ["default", "env"] {
                let is_kept = annotation(before, label).is_none_or(|before| annotation(now, label) == Some(before));
                ensure!(is_kept || released.has_new_default(flag), "{command} {flag} had {before:?}, and has {now:?}");
            }
            if let Some(choices) = annotation(before, "possible values") {
                let now: Vec<&str> = annotation(now, "possible values").unwrap_or_default().split(", ").collect();
                released.check_kept(&format!("values of {flag}"), choices.split(", "), |it| now.contains(&it))?;
            }
        }
    }
    Ok(())
}

/// With `--help` at its end a command line is parsed, and not run.
#[tokio::test]
async fn every_command_line_of_the_manual_parses() -> Result<()> {
    let (released, program) = (RELEASED.get().await?, Tool::new(tools::spokegate()?));
    let mut parsed = 0;
    for page in released.manual()? {
        for (_, block) in Markdown(&page).blocks().filter(|(language, _)| ["sh", "console"].contains(language)) {
            for line in block.replace("\\\n", " ").lines() {
                let Some(line) = line.trim_start_matches([' ', '$']).strip_prefix("spokegate ") else { continue };
                let words: Vec<&str> = line.split(['|', '>', '#']).next().unwrap_or(line).split_whitespace().collect();
                if !released.removed().any(|removed| words.contains(&removed)) {
                    program.run(words.into_iter().chain(["--help"])).await?;
                    parsed += 1;
                }
            }
        }
    }
    ensure!(parsed > 0, "found no command line in the last release's manual");
    Ok(())
}

/// The JSON pointer of each scalar in `value`.
fn scalars(value: &Value, path: &str) -> Vec<String> {
    match value {
        Value::Object(fields) => fields.iter().flat_map(|(key, it)| scalars(it, &format!("{path}/{key}"))).collect(),
        Value::Array(items) if !items.is_empty() => scalars(&items[0], &format!("{path}/0")),
        _ => vec![path.into()],
    }
}

#[tokio::test]
async fn json_output_has_every_field_with_its_type() -> Result<()> {
    let (released, fleet) = (RELEASED.get().await?, &FIXTURE.get().await?.fleet);
    let samples: Value = serde_saphyr::from_str(include_str!("samples/cli-output.yaml"))?;
    for (line, sample) in samples.as_object().context("no mapping")? {
        let line = line.replace("$FILE", &fleet.path("merged.kubeconfig").to_string_lossy());
        let output = fleet.spokegate().args(["-o", "json"]).output(line.split(' ')).await?;
        let now: Value = serde_json::from_str(&output.stdout).with_context(|| format!("{line}: {output:?}"))?;
        let has_the_type = |path: &str| {
            now.pointer(path).map(std::mem::discriminant) == sample.pointer(path).map(std::mem::discriminant)
        };
        released
            .check_kept("JSON fields", scalars(sample, ""), has_the_type)
            .with_context(|| format!("{line}: {now}"))?;
    }
    Ok(())
}
