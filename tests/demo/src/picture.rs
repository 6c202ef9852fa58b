//! Draws a terminal session as SVG, for the README.

const COLUMNS: usize = 116;
const FONT_SIZE: usize = 13;
/// A little more than a character of the common monospace fonts at that size.
const CHARACTER_WIDTH: usize = 8;
const LINE_HEIGHT: usize = 18;
const MARGIN: usize = 16;

/// Lines that begin `# ` are captions, those that begin `$ ` commands, and all others output.
pub fn draw(session: &str) -> String {
    let mut rows = Vec::new();
    for line in session.trim_matches('\n').lines() {
        let colour = match line.get(..2) {
            Some("# ") => "#8b949e",
            Some("$ ") => "#7ee787",
            _ => "#e6edf3",
        };
        let characters: Vec<char> = line.chars().filter(|character| !character.is_control()).collect();
        rows.extend(characters.chunks(COLUMNS).map(|row| (colour, String::from_iter(row))));
        rows.extend(characters.is_empty().then(|| (colour, String::new())));
    }
    let (width, height) = (COLUMNS * CHARACTER_WIDTH + 2 * MARGIN, rows.len() * LINE_HEIGHT + 2 * MARGIN);
    let mut svg = format!(
        r##"<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" viewBox="0 0 {width} {height}" xml:space="preserve" font-family="ui-monospace, Menlo, Consolas, 'DejaVu Sans Mono', monospace" font-size="{FONT_SIZE}">
<rect width="100%" height="100%" rx="8" fill="#0d1117"/>
"##
    );
    for (index, (colour, row)) in rows.iter().enumerate().filter(|(_, (_, row))| !row.is_empty()) {
        let (y, text) = (MARGIN + FONT_SIZE + index * LINE_HEIGHT, row.replace('&', "&amp;").replace('<', "&lt;"));
        let text = text.replace('>', "&gt;");
        svg += &format!("<text x=\"{MARGIN}\" y=\"{y}\" fill=\"{colour}\" style=\"white-space:pre\">{text}</text>\n");
    }
    svg + "</svg>\n"
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn output_stays_text_and_long_lines_wrap() {
        let svg = draw(&format!("$ a && b\n<none>\x1b\n\n{}\n", "x".repeat(COLUMNS + 1)));
        assert!(svg.contains(">$ a &amp;&amp; b</text>") && svg.contains(">&lt;none&gt;</text>"), "{svg}");
        assert!(svg.contains(">x</text>") && svg.matches("<text").count() == 4, "{svg}");
    }
}
