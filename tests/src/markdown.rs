//! Reading the manual and the changelog, so that tests run what they print.

use anyhow::{Context, Result};

/// A page, or a part of one.
#[derive(Clone, Copy)]
pub struct Markdown<'a>(pub &'a str);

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
