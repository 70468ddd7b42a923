//! Figures by layout: a row for each layout, and a panel with its own axis for each measure.

use plotters::style::text_anchor::HPos;

use super::scale::Scale;
use super::{
    BEST, Caption, Drawing, HEADING, LABEL_WIDTH, MARGIN, Mark, PALE, PLAIN, SMALL, STRIPE, WIDTH, heatmap,
};
use crate::report::units::Unit;

const PANEL_WIDTH: i32 = 240;
/// The column at a panel's right that holds the figures.
const FIGURE_WIDTH: i32 = 66;
/// Beyond this many rows in all, panels of one unit become the columns of a heat map.
const MOST_ROWS: usize = 100;
/// More rows than this are set closer, and have their axis at the top too.
const MANY_ROWS: usize = 30;

/// One measure of every layout.
pub struct Panel {
    pub title: String,
    pub unit: Unit,
    /// One for each layout.
    pub values: Vec<Option<Value>>,
}

/// A measured figure.
#[derive(Clone, Copy)]
pub struct Value {
    pub figure: f64,
    /// Its confidence interval, drawn as a whisker.
    pub interval: Option<[f64; 2]>,
}

impl Panel {
    /// The figures that exist.
    pub(super) fn figures(&self) -> impl Iterator<Item = f64> + '_ {
        self.values.iter().flatten().map(|value| value.figure)
    }

    /// Whether `value` is the lowest or its interval overlaps the lowest one's, and some figure is higher.
    pub(super) fn is_best(&self, value: Value) -> bool {
        let ends = |it: &Value| it.interval.unwrap_or([it.figure; 2]);
        self.values.iter().flatten().min_by(|a, b| a.figure.total_cmp(&b.figure)).is_some_and(|lowest| {
            ends(&value)[0] <= ends(lowest)[1] && self.figures().any(|other| other > lowest.figure)
        })
    }
}

/// Plots the `panels` that have figures, if any has. Panels of the same unit share their scale.
pub fn by_layout(caption: &Caption, layouts: &[&str], mut panels: Vec<Panel>) -> Option<Drawing> {
    panels.retain(|panel| panel.figures().next().is_some());
    let unit = panels.first()?.unit;
    let labels: Vec<_> = layouts.iter().map(|label| SMALL.fit(label, LABEL_WIDTH)).collect();
    let left = MARGIN + labels.iter().map(|label| SMALL.width(label)).max()? + 14;
    let bands = panels.len().div_ceil(((WIDTH - MARGIN - left) / PANEL_WIDTH) as usize);
    if bands > 1 && bands * labels.len() > MOST_ROWS && panels.iter().all(|panel| panel.unit == unit) {
        return Some(heatmap::draw(caption, &labels, left, &panels));
    }

    let values = || panels.iter().flat_map(|panel| panel.values.iter().flatten());
    let key = match values().any(|it| it.interval.is_some()) {
        true => "Log scale. Whiskers are 95% intervals; diamonds mark the lowest, and those tied with it.",
        false => "Log scale; a diamond marks the lowest.",
    };
    let mut drawing = Drawing::new(WIDTH, caption, key);
    let columns = panels.len().div_ceil(bands);
    let (width, is_tall) = ((WIDTH - MARGIN - left) / columns as i32, labels.len() > MANY_ROWS);
    let (pitch, head) = if is_tall { (16, 40) } else { (22, 22) };
    for band in panels.chunks(columns) {
        let down = drawing.height + head..drawing.height + head + pitch * labels.len() as i32;
        let middle = |row: usize| down.start + pitch * row as i32 + pitch / 2;
        for (row, label) in labels.iter().enumerate() {
            if row % 2 == 0 {
                let right = left + width * band.len() as i32;
                drawing
                    .rectangle([(MARGIN, middle(row) - pitch / 2), (right, middle(row) + pitch / 2)], STRIPE);
            }
            drawing.text(label, (left - 10, middle(row)), SMALL, HPos::Right);
        }
        for (column, panel) in band.iter().enumerate() {
            let start = left + width * column as i32;
            let across = start + 10..start + width - FIGURE_WIDTH - 8;
            let alike = panels.iter().filter(|other| other.unit == panel.unit);
            let values = alike.flat_map(|it| it.values.iter().flatten());
            let scale =
                Scale::around(values.flat_map(|it| it.interval.unwrap_or([it.figure; 2])), panel.unit);
            drawing.text(
                &HEADING.fit(&panel.title, width - 16),
                (across.start, drawing.height + 9),
                HEADING,
                HPos::Left,
            );
            scale.draw_across(&mut drawing, &across, &down);
            if is_tall {
                scale.label_across(&mut drawing, &across, down.start - 10);
            }
            for (row, value) in panel.values.iter().enumerate() {
                let Some(value @ Value { figure, interval }) = *value else { continue };
                let at = (scale.place(figure, &across), middle(row));
                drawing.line([(across.start, at.1), at], PALE, 1);
                if let Some(ends) = interval {
                    drawing.line(ends.map(|end| (scale.place(end, &across), at.1)), PLAIN, 3);
                }
                let (mark, font) = match panel.is_best(value) {
                    true => {
                        (Mark::Diamond { at, radius: 7, colour: BEST }, super::Font { size: 13, ..HEADING })
                    }
                    false => (Mark::Dot { at, radius: 4, colour: PLAIN }, SMALL),
                };
                drawing.marks.push(mark);
                drawing.text(&panel.unit.show(figure), (start + width - 10, at.1), font, HPos::Right);
            }
        }
        drawing.height = down.end + 34;
    }
    drawing.height -= 14;
    Some(drawing)
}
