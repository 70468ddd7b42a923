//! Many layouts by many workloads, as a table whose cells are coloured by how far they lag in their column.

use plotters::style::text_anchor::HPos;
use plotters::style::{RGBColor, WHITE};

use super::scale::Scale;
use super::{BEST, Caption, Drawing, Font, HEADING, INK, MARGIN, Panel, SMALL, TICK, Value, WIDTH};
use crate::report::units::Unit;

const CELL_WIDTH: i32 = 66;
const PITCH: i32 = 16;
const HEADER_LINES: usize = 4;
/// ColorBrewer's YlGnBu, by Cynthia Brewer: it darkens evenly, so it reads without colour vision.
const RAMP: [[f64; 3]; 5] = [
    [255.0, 255.0, 204.0],
    [161.0, 218.0, 180.0],
    [65.0, 182.0, 196.0],
    [44.0, 127.0, 184.0],
    [37.0, 52.0, 148.0],
];

/// A column for each of the `panels`, from `left` on.
pub fn draw(caption: &Caption, labels: &[String], left: i32, panels: &[Panel]) -> Drawing {
    let columns = panels.len() as i32;
    let width = ((WIDTH - MARGIN - left) / columns).max(CELL_WIDTH);
    let key = "Frames mark the lowest of each column and its ties. The colour gives the multiple of it, on a log scale.";
    let mut drawing = Drawing::new(left + width * columns + MARGIN, caption, key);
    // Workloads differ more than layouts do, so one scale of the figures themselves would hide the layouts.
    let lowest = |panel: &Panel| panel.figures().filter(|it| *it > 0.0).fold(f64::MAX, f64::min);
    let lags = panels.iter().map(|panel| panel.figures().fold(0.0, f64::max) / lowest(panel));
    let scale = Scale::from_one(lags.fold(10.0, f64::max), Unit::Times);

    let bar = left..left + 450;
    for x in bar.clone().step_by(5) {
        let colour = colour(f64::from(x - left) / f64::from(bar.end - left));
        drawing.rectangle([(x, drawing.height), (x + 6, drawing.height + 10)], colour);
    }
    for (x, label) in scale.ticks(&bar, 54) {
        drawing.line([(x, drawing.height), (x, drawing.height + 14)], INK, 1);
        drawing.text(&label, (x, drawing.height + 23), TICK, HPos::Center);
    }

    let headers: Vec<_> = panels.iter().map(|panel| header(&panel.title, width - 2)).collect();
    let top = drawing.height + 46 + 14 * headers.iter().map(Vec::len).max().unwrap_or_default() as i32;
    let row_top = |row: usize| top + PITCH * row as i32;
    for (row, label) in labels.iter().enumerate() {
        drawing.text(label, (left - 10, row_top(row) + PITCH / 2), SMALL, HPos::Right);
    }
    let mut frames = Vec::new();
    for (column, (panel, header)) in panels.iter().zip(&headers).enumerate() {
        let (x0, x1) = (left + width * column as i32, left + width * (column as i32 + 1) - 2);
        for (line, text) in header.iter().rev().enumerate() {
            drawing.text(text, ((x0 + x1) / 2, top - 11 - 14 * line as i32), SMALL, HPos::Center);
        }
        let lowest = lowest(panel);
        for (row, value) in panel.values.iter().enumerate() {
            let Some(value @ Value { figure, .. }) = *value else { continue };
            let (y0, y1, share) = (row_top(row), row_top(row + 1), scale.share(figure / lowest));
            drawing.rectangle([(x0, y0), (x1, y1)], colour(share));
            let mut font = Font { colour: if share > 0.68 { WHITE } else { INK }, ..SMALL };
            if panel.is_best(value) {
                font.style = HEADING.style;
                frames.push([(x0, y0), (x1, y0), (x1, y1), (x0, y1), (x0, y0)]);
            }
            drawing.text(&panel.unit.show(figure), (x1 - 4, y0 + PITCH / 2), font, HPos::Right);
        }
    }
    frames.into_iter().for_each(|frame| drawing.line(frame, BEST, 2));
    drawing.height = row_top(labels.len());
    drawing
}

/// A column's title, a word to a line.
fn header(title: &str, room: i32) -> Vec<String> {
    title.splitn(HEADER_LINES, ['_', ' ', '-', ':']).map(|word| SMALL.fit(word, room)).collect()
}

fn colour(share: f64) -> RGBColor {
    let position = share * (RAMP.len() - 1) as f64;
    let stop = (position as usize).min(RAMP.len() - 2);
    let channel =
        |it: usize| RAMP[stop][it] + (RAMP[stop + 1][it] - RAMP[stop][it]) * (position - stop as f64);
    RGBColor(channel(0) as u8, channel(1) as u8, channel(2) as u8)
}
