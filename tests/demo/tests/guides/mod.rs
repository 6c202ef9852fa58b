//! Runs the `console` blocks of a guide on the demo, and compares each command's output with the page's.

use std::fs;

use anyhow::{Result, ensure};
use regex::Regex;
use spokegate_tests::{Markdown, ShownCommand, Tool, eventually, tools};

/// Each leaves the demo's policies, labels and Locks as it found them.
pub const ON_THE_DEMO: [&str; 8] =
    ["sign-in", "team-access", "temporary-access", "offboard", "fleet-query", "dashboard", "audit", "backup"];

/// In a guide, the suffix that the API server generates for a name.
const GENERATED: &str = "x7k2q";

/// What differs from run to run. Where a page's output matches one of these, so must the real output.
const VARYING: [&str; 6] = [
    r"\d{4}-\d\d-\d\dT[\d:.]+Z",
    r"\b\d+(?:\.\d+){3}(?::\d+)?",
    r"\bv?\d+\.\d+\.\d+",
    r"\b\d+/TCP",
    r"\b(?:\d+[smhd])+\b",
    r"\b[0-9a-f]{32}\.localhost:\d+",
];

/// Columns may have any width, and `…` stands for any text.
fn pattern(shown: &str) -> Result<Regex> {
    let mut parts: Vec<(&str, &str)> = VARYING.iter().map(|varying| (*varying, *varying)).collect();
    parts.extend([(r"\s*…\s*", "(?s:.*)"), (r"\s+", r"\s+"), (GENERATED, "([a-z0-9]{5})")]);
    let any_part = Regex::new(&parts.iter().map(|(part, _)| format!("({part})")).collect::<Vec<_>>().join("|"))?;
    let (shown, mut pattern, mut end) = (shown.trim(), String::from(r"^\s*"), 0);
    for found in any_part.captures_iter(shown) {
        for (part, (_, replacement)) in found.iter().skip(1).zip(&parts) {
            let Some(part) = part else { continue };
            pattern += &(regex::escape(&shown[end..part.start()]) + replacement);
            end = part.end();
        }
    }
    Ok(Regex::new(&(pattern + &regex::escape(&shown[end..]) + r"\s*$"))?)
}

/// A command that the page ends with `^C` runs until it has printed the lines before that.
async fn run(shell: &Tool, prelude: &str, command: &str, shown: &str) -> Result<String> {
    let Some(shown) = shown.strip_suffix("^C\n") else {
        return Ok(shell.output([format!("{prelude}\n{command}")]).await?.stdout);
    };
    let (mut running, mut printed) = (shell.spawn([format!("{prelude}\nexec {command}")])?, String::new());
    for _ in shown.lines() {
        printed += &(running.next_line().await? + "\n");
    }
    Ok(printed + "^C\n")
}

/// `shell` takes a script, and has the demo's folder in `$CHECKOUT`.
pub async fn follow(shell: &Tool, name: &str) -> Result<()> {
    let page = fs::read_to_string(tools::root().join(format!("docs/guides/{name}.md")))?;
    let commands = Markdown(&page).shown_commands();
    ensure!(!commands.is_empty(), "the guide {name} has no commands");
    // No guide depends on the files, contexts or tokens that another has left.
    let home = tempfile::tempdir()?;
    let shell = shell.clone().env("HOME", home.path()).env("KUBECONFIG", home.path().join("config"));
    let prelude = r#". "$CHECKOUT/.run/demo.env"; cd; exec 2>&1"#;
    shell.run([format!(r#"{prelude}; cp "$DEMO_KUBECONFIG" "$KUBECONFIG""#)]).await?;

    let (mut suffix, mut jobs) = (GENERATED.to_owned(), Vec::new());
    for ShownCommand { command, output } in commands {
        // A background job runs until the guide ends.
        if let Some(job) = command.strip_suffix(" &\n") {
            jobs.push(shell.spawn([format!("{prelude}\nexec {job}")])?);
            continue;
        }
        let (command, wanted) = (command.replace(GENERATED, &suffix), pattern(&output)?);
        // A change takes a moment to reach the gateway, so a command is repeated until it shows.
        let printed = eventually(&format!("in the guide {name}, {command}prints\n{output}"), || async {
            let printed = run(&shell, prelude, &command, &output).await?;
            ensure!(wanted.is_match(&printed), "it printed\n{printed}");
            Ok(printed)
        })
        .await?;
        if let Some(generated) = wanted.captures(&printed).and_then(|found| found.get(1)) {
            suffix = generated.as_str().into();
        }
    }
    Ok(())
}

#[test]
fn output_may_differ_only_in_what_varies_from_run_to_run() -> Result<()> {
    let wanted = pattern("NAME  AGE\nweb-x7k2q  5s 127.0.0.1:80 (a) …\n1 of 2 on cluster1\n")?;
    assert!(wanted.is_match("NAME    AGE\nweb-bcdfg 2m3s 127.3.4.1:9092 (a) b\nc\n1 of 2 on cluster1\n"));
    for other in [
        "NAME AGE\nweb-bcdfg 5s 127.0.0.1:80 (a)\n2 of 2 on cluster1",
        "NAME AGE\nweb-bcdfg 5s 127.0.0.1:80 (a)\n1 of 2 on cluster2",
        "NAME AGE\nweb-bcdfg 5s 127.0.0.1:80 (a)\n1 of 2 on cluster1\nerror",
        "NAME AGE\nweb-bcdfg never 127.0.0.1:80 (a)\n1 of 2 on cluster1",
    ] {
        assert!(!wanted.is_match(other), "{other}");
    }
    assert!(pattern("")?.is_match("\n") && !pattern("")?.is_match("error"));
    Ok(())
}
