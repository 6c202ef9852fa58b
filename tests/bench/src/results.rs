//! The samples of a run, and the table and JSON made from them.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use serde_json::{Value, json};

use crate::{
    percentile::percentile,
    route::Variant,
    rows::{Cell, Comparison, Row},
};

/// Three significant digits, or the whole integer part.
pub fn rounded(value: f64) -> String {
    let decimals = [100.0, 10.0].iter().filter(|&&bound| value < bound).count();
    format!("{value:.decimals$}")
}

/// A cell that failed once stays failed, so that no error counts as speed.
#[derive(Default)]
pub struct Results(BTreeMap<Cell, Result<Vec<f64>, Arc<anyhow::Error>>>);

impl Results {
    pub fn add(&mut self, cell: Cell, sample: Result<f64, Arc<anyhow::Error>>) {
        match (self.0.entry(cell).or_insert(Ok(Vec::new())), sample) {
            (Ok(samples), Ok(sample)) => samples.push(sample),
            (cell @ Ok(_), Err(error)) => *cell = Err(error),
            (Err(_), _) => {}
        }
    }

    pub fn failures(&self) -> impl Iterator<Item = (Cell, &Arc<anyhow::Error>)> {
        self.0.iter().filter_map(|(cell, samples)| Some((*cell, samples.as_ref().err()?)))
    }

    pub fn rows(&self) -> BTreeSet<Row> {
        self.0.keys().map(|(row, _)| *row).collect()
    }

    /// Minimum, median and maximum.
    pub fn spread(&self, cell: Cell) -> Option<[f64; 3]> {
        let samples = self.0.get(&cell)?.as_ref().ok()?;
        Some([0.0, 50.0, 100.0].map(|percent| percentile(samples, percent)))
    }

    fn comparison(&self, row: Row) -> Option<Comparison> {
        row.comparison(|cell| self.0.get(&cell)?.clone().ok())
    }

    pub fn markdown(&self) -> String {
        let variants: BTreeSet<Variant> = self.0.keys().map(|(_, variant)| *variant).collect();
        let line = |cells: Vec<String>| format!("| {} |\n", cells.join(" | "));
        let titles =
            ["Work"].into_iter().chain(variants.iter().map(|variant| variant.title())).chain(["Result", "Aim"]);
        let mut table = line(titles.map(String::from).collect()) + &line(vec!["---".into(); variants.len() + 3]);
        for row in self.rows() {
            let mut cells = vec![row.title().to_owned()];
            cells.extend(variants.iter().map(|&variant| {
                match self.spread((row, variant)).map(|spread| spread.map(rounded)) {
                    Some([min, median, max]) => format!("{median} ({min}–{max})"),
                    None if self.0.contains_key(&(row, variant)) => "failed".into(),
                    None => String::new(),
                }
            }));
            let comparison = self.comparison(row).unwrap_or_default();
            let outcome = if comparison.met == Some(true) { "met" } else { "**missed**" };
            cells
                .extend([comparison.result, comparison.aim.map(|aim| format!("{aim}: {outcome}")).unwrap_or_default()]);
            table += &line(cells);
        }
        table
    }

    pub fn json(&self) -> Value {
        let describe = |row: Row| {
            let cells =
                self.0.iter().filter(|((cell_row, _), _)| *cell_row == row).map(
                    |(&(_, variant), samples)| match samples {
                        Ok(samples) => (variant, json!({"median": percentile(samples, 50.0), "samples": samples})),
                        Err(error) => (variant, json!({"error": format!("{error:#}")})),
                    },
                );
            json!({"row": row, "title": row.title(), "ways": cells.collect::<BTreeMap<_, _>>(), "verdict": self.comparison(row)})
        };
        self.rows().into_iter().map(describe).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn table_shows_median_and_range_and_one_error_fails_a_cell() {
        let mut results = Results::default();
        for (bare, ours, peer) in
            [(2000.0, 9.0, Ok(5.0)), (1000.0, 1500.0, Err(Arc::new(anyhow::anyhow!("503")))), (9000.0, 1700.0, Ok(5.0))]
        {
            results.add((Row::List, Variant::BareEnvoys), Ok(bare));
            results.add((Row::List, Variant::Spokegate), Ok(ours));
            results.add((Row::List, Variant::Peer), peer);
        }
        let cells = "| 2000 (1000–9000) | 1500 (9.00–1700) | failed | 0.19 × two bare Envoys | ≥ 0.9: **missed** |\n";
        assert!(results.markdown().ends_with(cells), "{}", results.markdown());
        assert_eq!(results.json()[0]["ways"]["peer"], json!({"error": "503"}));
    }
}
