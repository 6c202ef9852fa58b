//! The rows that compare variants, as an SVG bar chart. Each row has a scale of its own.

use crate::{
    results::{Results, rounded},
    route::Variant,
};

const WIDTH: usize = 720;
const BARS_FROM: f64 = 130.0;
const LONGEST_BAR: f64 = 520.0;
const LINE: usize = 20;

pub fn svg(results: &Results) -> String {
    let (mut shapes, mut y) = (String::new(), 0);
    for row in results.rows() {
        let bars: Vec<_> =
            Variant::ALL.into_iter().filter_map(|variant| Some((variant, results.spread((row, variant))?))).collect();
        if bars.len() < 2 {
            continue;
        }
        let scale = LONGEST_BAR / bars.iter().map(|(_, [.., max])| *max).fold(f64::MIN_POSITIVE, f64::max);
        let better = if row.title().ends_with("/s") { "more" } else { "less" };
        y += LINE * 3 / 2;
        shapes += &format!("<text x='10' y='{y}' font-weight='bold'>{} ({better} is better)</text>\n", row.title());
        for (variant, spread) in bars {
            y += LINE;
            let [min, median, max] = spread.map(|value| BARS_FROM + value * scale);
            let (top, middle, width) = (y - 12, y - 5, median - BARS_FROM);
            let colour = if variant == Variant::Spokegate { "#2b6cb0" } else { "#b4bcc8" };
            shapes += &format!(
                "<text x='10' y='{y}'>{}</text>\
                 <rect x='{BARS_FROM}' y='{top}' width='{width:.1}' height='14' fill='{colour}'/>\
                 <path d='M{min:.1} {middle}H{max:.1}' stroke='#1a202c'/>\
                 <text x='{:.1}' y='{y}'>{}</text>\n",
                variant.title(),
                max + 6.0,
                rounded(spread[1]),
            );
        }
    }
    format!(
        "<svg xmlns='http://www.w3.org/2000/svg' width='{WIDTH}' height='{}' font-family='sans-serif' font-size='12'>\n\
         <title>Bars are medians; lines run from the least sample to the greatest</title>\n\
         <rect width='100%' height='100%' fill='white'/>\n{shapes}</svg>\n",
        y + LINE
    )
}
