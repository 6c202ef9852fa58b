//! Reading the manual and the changelog, so that tests run what they print.

use anyhow::{Context, Result};

/// A page, or a part of one.
#[derive(Clone, Copy)]
pub struct Markdown<'a>(pub &'a str);

/// A command of a `console` block, with the output that the page shows for it.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct ShownCommand {
    pub command: String,
    pub output: String,
}

impl ShownCommand {
    /// A command begins with `$ `. It goes on after a trailing `\` or `|`, and to the end of a here-document.
    fn read_all(block: &str) -> Vec<Self> {
        let mut all: Vec<Self> = Vec::new();
        for line in block.split_inclusive('\n') {
            match (all.last_mut(), line.strip_prefix("$ ")) {
                (Some(last), _) if last.is_unfinished() => last.command += line,
                (_, Some(command)) => all.push(Self { command: command.into(), ..Self::default() }),
                (Some(last), None) => last.output += line,
                (None, None) => {}
            }
        }
        all
    }

    fn is_unfinished(&self) -> bool {
        let has_document = self.command.contains("<<EOF") || self.command.contains("<<'EOF'");
        self.command.trim_end().ends_with(['\\', '|']) || has_document && !self.command.ends_with("\nEOF\n")
    }
}

impl<'a> Markdown<'a> {
    /// Each heading of any level, with all that is under it.
    pub fn sections(self) -> Vec<(&'a str, Self)> {
        let (mut headings, mut in_code, mut offset) = (Vec::new(), false, 0);
        for line in self.0.split_inclusive('\n') {
            in_code ^= line.trim_start().starts_with("```");
            let title = line.trim_start_matches('#');
            if !in_code && title.len() < line.len() {
                headings.push((line.len() - title.len(), title.trim(), offset..offset + line.len()));
            }
            offset += line.len();
        }
        let sections = headings.iter().enumerate().map(|(index, (level, title, line))| {
            let next = headings[index + 1..].iter().find(|(other, ..)| other <= level);
            (*title, Self(&self.0[line.end..next.map_or(self.0.len(), |(.., line)| line.start)]))
        });
        sections.collect()
    }

    pub fn section(self, title: &str) -> Result<Self> {
        let found = self.sections().into_iter().find(|(each, _)| *each == title);
        Ok(found.with_context(|| format!("there is no heading {title:?}"))?.1)
    }

    /// The language and the text of each fenced block.
    pub fn blocks(self) -> impl Iterator<Item = (&'a str, &'a str)> {
        self.0.split("```").skip(1).step_by(2).filter_map(|block| block.split_once('\n'))
    }

    /// The commands of its `console` blocks.
    pub fn shown_commands(self) -> Vec<ShownCommand> {
        let blocks = self.blocks().filter(|(language, _)| *language == "console");
        blocks.flat_map(|(_, block)| ShownCommand::read_all(block)).collect()
    }

    /// A script for each `sh` or `console` block.
    pub fn scripts(self) -> Vec<String> {
        let script = |(language, block): (&str, &str)| match language {
            "sh" => Some(block.to_owned()),
            "console" => Some(ShownCommand::read_all(block).into_iter().map(|shown| shown.command).collect()),
            _ => None,
        };
        self.blocks().filter_map(script).collect()
    }

    /// What comes before the first heading.
    pub fn introduction(self) -> Self {
        Self(self.0.split("\n##").next().unwrap_or(self.0))
    }

    /// The cells of each row of its tables, without the header rows.
    pub fn rows(self) -> Vec<Vec<Self>> {
        let mut rows = Vec::new();
        for line in self.0.lines() {
            if line.starts_with("|-") {
                rows.pop();
            } else if let Some(row) = line.strip_prefix("| ") {
                rows.push(row.split(" |").map(|cell| Self(cell.trim())).collect());
            }
        }
        rows
    }

    /// The inline code spans, in text that has no fenced block.
    pub fn code_spans(self) -> impl Iterator<Item = &'a str> {
        self.0.split('`').skip(1).step_by(2)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_console_block_is_split_into_commands_and_their_output() {
        let page =
            Markdown("```console\n$ a |\n  b \\\n  c\nout\n$ d <<'EOF'\n$ text\nEOF\n$ e\n1\n2\n```\n```sh\nf\n```");
        let shown = page.shown_commands();
        let shown: Vec<_> = shown.iter().map(|it| (&*it.command, &*it.output)).collect();
        assert_eq!(shown, [("a |\n  b \\\n  c\n", "out\n"), ("d <<'EOF'\n$ text\nEOF\n", ""), ("e\n", "1\n2\n")]);
        assert_eq!(page.scripts(), ["a |\n  b \\\n  c\nd <<'EOF'\n$ text\nEOF\ne\n", "f\n"]);
    }
}
