//! The samples of a run, and the table and JSON made from them.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};

use crate::{
    percentile::percentile,
    route::Way,
    rows::{Base, Row, Verdict},
};

/// Three digits, or all before the point.
pub fn rounded(value: f64) -> String {
    let decimals = [100.0, 10.0].iter().filter(|&&bound| value < bound).count();
    format!("{value:.decimals$}")
}

/// A cell that failed once stays failed, so that no error counts as speed.
#[derive(Default)]
pub struct Figures(BTreeMap<Base, Result<Vec<f64>, String>>);

impl Figures {
    pub fn add(&mut self, cell: Base, sample: Result<f64, String>) {
        match (self.0.entry(cell).or_insert(Ok(Vec::new())), sample) {
            (Ok(samples), Ok(sample)) => samples.push(sample),
            (cell @ Ok(_), Err(error)) => *cell = Err(error),
            (Err(_), _) => {}
        }
    }

    pub fn failures(&self) -> impl Iterator<Item = (Base, &String)> {
        self.0.iter().filter_map(|(cell, samples)| Some((*cell, samples.as_ref().err()?)))
    }

    pub fn rows(&self) -> BTreeSet<Row> {
        self.0.keys().map(|(row, _)| *row).collect()
    }

    /// The least sample, the median and the greatest.
    pub fn spread(&self, cell: Base) -> Option<[f64; 3]> {
        let samples = self.0.get(&cell)?.as_ref().ok()?;
        Some([0.0, 50.0, 100.0].map(|percent| percentile(samples, percent)))
    }

    fn verdict(&self, row: Row) -> Option<Verdict> {
        row.verdict(|cell| self.0.get(&cell)?.clone().ok())
    }

    pub fn markdown(&self) -> String {
        let ways: BTreeSet<Way> = self.0.keys().map(|(_, way)| *way).collect();
        let line = |cells: Vec<String>| format!("| {} |\n", cells.join(" | "));
        let titles = ["Work"].into_iter().chain(ways.iter().map(|way| way.title())).chain(["Result", "Aim"]);
        let mut table = line(titles.map(String::from).collect()) + &line(vec!["---".into(); ways.len() + 3]);
        for row in self.rows() {
            let mut cells = vec![row.title().to_owned()];
            cells.extend(ways.iter().map(|&way| match self.spread((row, way)).map(|spread| spread.map(rounded)) {
                Some([least, median, greatest]) => format!("{median} ({least}–{greatest})"),
                None if self.0.contains_key(&(row, way)) => "failed".into(),
                None => String::new(),
            }));
            let verdict = self.verdict(row).unwrap_or_default();
            let outcome = if verdict.met == Some(true) { "met" } else { "**missed**" };
            cells.extend([verdict.result, verdict.aim.map(|aim| format!("{aim}: {outcome}")).unwrap_or_default()]);
            table += &line(cells);
        }
        table
    }

    pub fn json(&self) -> Value {
        let describe = |row: Row| {
            let cells = self.0.iter().filter(|((of, _), _)| *of == row).map(|(&(_, way), samples)| match samples {
                Ok(samples) => (way, json!({"median": percentile(samples, 50.0), "samples": samples})),
                Err(error) => (way, json!({"error": error})),
            });
            json!({"row": row, "title": row.title(), "ways": cells.collect::<BTreeMap<_, _>>(), "verdict": self.verdict(row)})
        };
        self.rows().into_iter().map(describe).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_table_gives_median_and_spread_and_no_figure_for_a_cell_that_failed_once() {
        let mut figures = Figures::default();
        for (direct, ours, peer) in
            [(2000.0, 9.0, Ok(5.0)), (1000.0, 1500.0, Err("503".into())), (9000.0, 1700.0, Ok(5.0))]
        {
            figures.add((Row::List, Way::Direct), Ok(direct));
            figures.add((Row::List, Way::Spokegate), Ok(ours));
            figures.add((Row::List, Way::Peer), peer);
        }
        let cells = "| 2000 (1000–9000) | 1500 (9.00–1700) | failed | 0.19 × direct | ≥ 0.8: **missed** |\n";
        assert!(figures.markdown().ends_with(cells), "{}", figures.markdown());
        assert_eq!(figures.json()[0]["ways"]["peer"], json!({"error": "503"}));
    }
}
