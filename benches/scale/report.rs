//! The figures against their targets, as a Markdown table and a chart.

use std::fmt::Write;

#[derive(Default)]
pub struct Report {
    figures: Vec<Figure>,
    /// What is printed after the table.
    pub appendix: String,
}

struct Figure {
    measure: String,
    /// The share of its target that it uses: above 1 is a miss.
    load: f64,
}

pub enum Target {
    AtMost(f64),
    AtLeast(f64),
}

impl Report {
    pub fn start() -> Self {
        println!("| Measure | Result | Target | Detail |\n|---|---|---|---|");
        Self::default()
    }

    pub fn add(&mut self, measure: &str, value: f64, target: Target, detail: impl std::fmt::Display) {
        let (load, bound) = match target {
            Target::AtMost(0.0) => (value * 2.0, "0".to_owned()),
            Target::AtMost(most) => (value / most, format!("≤ {most}")),
            Target::AtLeast(least) => (least / value, format!("≥ {least}")),
        };
        let shown = if value.fract() == 0.0 || value >= 100.0 {
            format!("{value:.0}")
        } else {
            format!("{value:.2}")
        };
        println!(
            "| {measure} | {shown}{} | {bound} | {detail} |",
            if load > 1.0 { " **missed**" } else { "" }
        );
        self.figures.push(Figure { measure: format!("{measure}: {shown} ({bound})"), load });
    }

    pub fn chart(&self) -> String {
        const ROW: usize = 24;
        const LEFT: f64 = 520.0;
        const TARGET_WIDTH: f64 = 220.0;
        let (height, line) = (ROW * self.figures.len() + 44, LEFT + TARGET_WIDTH);
        let mut svg = format!(
            r##"<svg xmlns="http://www.w3.org/2000/svg" width="900" height="{height}" font-family="sans-serif" font-size="13">
<rect width="100%" height="100%" fill="#fff"/>
<text x="{line}" y="18" text-anchor="middle">target (shorter is better)</text>
"##
        );
        for (index, Figure { measure, load }) in self.figures.iter().enumerate() {
            let (y, width) = (30 + ROW * index, load.min(1.7) * TARGET_WIDTH);
            let colour = if *load > 1.0 { "#d1495b" } else { "#2e86ab" };
            _ = writeln!(
                svg,
                r#"<text x="{}" y="{}" text-anchor="end">{measure}</text>"#,
                LEFT - 10.0,
                y + 13
            );
            _ = writeln!(svg, r#"<rect x="{LEFT}" y="{y}" width="{width:.0}" height="17" fill="{colour}"/>"#);
        }
        svg + &format!(
            "<path d=\"M{line} 24V{}\" stroke=\"#333\" stroke-dasharray=\"4 3\"/>\n</svg>\n",
            height - 10
        )
    }
}
