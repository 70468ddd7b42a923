//! A slice of the array, cut into its chunks and shards, with a query laid over it.

use std::ops::Range;

use plotters::style::RGBColor;
use plotters::style::text_anchor::HPos;
use zarrsmith_converter::internals::Cuts;

use super::{BEST, BODY, Caption, Drawing, FAINT, HEADING, INK, MARGIN, SMALL, STRIPE, TICK, WIDTH};

const HEIGHT: i32 = 210;
/// Lines closer than this many pixels would blur into one area.
const LEAST_PITCH: u64 = 3;
/// A query of one cell must still be seen.
const LEAST_QUERY: i32 = 3;
const TOUCHED: RGBColor = RGBColor(0xb5, 0xdc, 0xf4);
const CHUNK_LINE: RGBColor = RGBColor(0x9a, 0xa3, 0xad);

/// One of the two axes of a slice.
pub struct Axis {
    pub name: String,
    pub length: u64,
    pub chunks: Cuts,
    pub shards: Option<Cuts>,
    /// The indices that the query wants.
    pub query: Range<u64>,
}

/// One layout under one query.
pub struct Slice {
    pub title: String,
    pub remark: String,
    /// Across, then down.
    pub axes: [Axis; 2],
}

impl Axis {
    fn place(&self, index: u64, span: &Range<i32>) -> i32 {
        let share = index.min(self.length) as f64 / self.length.max(1) as f64;
        span.start + (share * f64::from(span.end - span.start)).round() as i32
    }

    /// The pixels of `indices`, widened to be visible.
    fn pixels(&self, indices: &Range<u64>, span: &Range<i32>) -> Range<i32> {
        let start = self.place(indices.start, span).min(span.end - LEAST_QUERY);
        start..self.place(indices.end, span).max(start + LEAST_QUERY)
    }

    /// The indices of the chunks that the query touches.
    fn touched(&self) -> Range<u64> {
        let cells = self.chunks.cells(&self.query);
        self.chunks.start_of(cells.start)..self.chunks.start_of(cells.end)
    }

    /// Where `cuts` fall inside `span`. None if they are too close to draw.
    fn lines(&self, cuts: &Cuts, span: &Range<i32>) -> Option<Vec<i32>> {
        let cells = cuts.cells(&(0..self.length));
        (cells.end.saturating_mul(LEAST_PITCH) <= (span.end - span.start) as u64)
            .then(|| cells.skip(1).map(|cell| self.place(cuts.start_of(cell), span)).collect())
    }

    fn label(&self, span: &Range<i32>) -> String {
        let count = self.chunks.cells(&(0..self.length)).end;
        let undrawn = if self.lines(&self.chunks, span).is_none() { " (not drawn)" } else { "" };
        format!("{}: {count} chunk{}{undrawn}", self.name, if count == 1 { "" } else { "s" })
    }
}

/// A row of the picture for each row of `slices`.
pub fn draw(caption: &Caption, slices: &[Vec<Slice>]) -> Drawing {
    let mut drawing = Drawing::new(WIDTH, caption, "");
    legend(&mut drawing);
    let width = (WIDTH - 2 * MARGIN) / 2;
    for row in slices {
        let top = drawing.height + 40;
        let down = top + 52..top + 52 + HEIGHT;
        for (column, slice) in row.iter().enumerate() {
            let left = MARGIN + width * column as i32;
            let across = left..left + width - 24;
            let room = across.end - left;
            drawing.text(&HEADING.fit(&slice.title, room), (left, top), HEADING, HPos::Left);
            drawing.text(&SMALL.fit(&slice.remark, room), (left, top + 19), SMALL, HPos::Left);
            let [x, y] = &slice.axes;
            drawing.text(
                &TICK.fit(&format!("↓ {}", y.label(&down)), room),
                (left, top + 40),
                TICK,
                HPos::Left,
            );
            let label = TICK.fit(&format!("{} →", x.label(&across)), room);
            drawing.text(&label, (across.end, down.end + 13), TICK, HPos::Right);
            cut(&mut drawing, slice, &across, &down);
        }
        drawing.height = down.end + 10;
    }
    drawing
}

fn legend(drawing: &mut Drawing) {
    let (mut x, y) = (MARGIN, drawing.height);
    for (colour, thickness, text) in [
        (BEST, 4, "the query"),
        (TOUCHED, 14, "chunks that it must decode"),
        (CHUNK_LINE, 1, "edge of a chunk"),
        (INK, 2, "edge of a shard"),
    ] {
        drawing.rectangle([(x, y - thickness / 2), (x + 22, y - thickness / 2 + thickness)], colour);
        drawing.text(text, (x + 28, y), BODY, HPos::Left);
        x += BODY.width(text) + 62;
    }
}

fn cut(drawing: &mut Drawing, slice: &Slice, across: &Range<i32>, down: &Range<i32>) {
    let [x, y] = &slice.axes;
    let corners = |x: Range<i32>, y: Range<i32>| [(x.start, y.start), (x.end, y.end)];
    drawing.rectangle(corners(across.clone(), down.clone()), STRIPE);
    drawing.rectangle(corners(x.pixels(&x.touched(), across), y.pixels(&y.touched(), down)), TOUCHED);
    let chunks = [Some(&x.chunks), Some(&y.chunks)];
    let shards = [x.shards.as_ref(), y.shards.as_ref()];
    for ([x_cuts, y_cuts], colour, width) in [(chunks, CHUNK_LINE, 1), (shards, INK, 2)] {
        for at in x_cuts.and_then(|cuts| x.lines(cuts, across)).unwrap_or_default() {
            drawing.line([(at, down.start), (at, down.end)], colour, width);
        }
        for at in y_cuts.and_then(|cuts| y.lines(cuts, down)).unwrap_or_default() {
            drawing.line([(across.start, at), (across.end, at)], colour, width);
        }
    }
    let [(left, top), (right, bottom)] = corners(across.clone(), down.clone());
    drawing.line([(left, top), (right, top), (right, bottom), (left, bottom), (left, top)], FAINT, 1);
    drawing.rectangle(corners(x.pixels(&x.query, across), y.pixels(&y.query, down)), BEST);
}
