//! Bar charts, one under another.

use std::fmt::Write;

use crate::{report::rounded, work::OURS};

/// A title and its bars.
pub type Panel = (&'static str, Vec<(&'static str, f64)>);

const ROW: usize = 22;
const LABELS: f64 = 220.0;
const BARS: f64 = 430.0;

pub fn draw(panels: &[Panel]) -> String {
    let (mut body, mut y) = (String::new(), 4);
    for (title, bars) in panels {
        y += ROW;
        writeln!(body, r#"<text x="12" y="{y}" font-weight="bold">{title}</text>"#).unwrap();
        let mut bars = bars.clone();
        bars.sort_by(|a, b| a.1.total_cmp(&b.1));
        let longest = bars.last().map_or(1.0, |bar| bar.1);
        for (name, value) in bars {
            y += ROW;
            let (width, top) = (BARS * value / longest, y - 13);
            let colour = if name == OURS { "#1a7f37" } else { "#afb8c1" };
            writeln!(
                body,
                r#"<text x="{}" y="{y}" text-anchor="end">{name}</text><rect x="{LABELS}" y="{top}" width="{width:.1}" height="16" fill="{colour}"/><text x="{:.1}" y="{y}">{}</text>"#,
                LABELS - 8.0,
                LABELS + width + 6.0,
                rounded(value),
            )
            .unwrap();
        }
        y += ROW / 2;
    }
    format!(
        r##"<svg xmlns="http://www.w3.org/2000/svg" width="720" height="{}" font-family="sans-serif" font-size="13" fill="#1f2328">
<rect width="100%" height="100%" fill="#fff"/>
{body}</svg>
"##,
        y + 4
    )
}
