//! One figure against another, on log axes.

use std::ops::Range;

use plotters::style::text_anchor::HPos;

use super::scale::Scale;
use super::{
    BEST, BODY, Caption, Drawing, FAINT, Font, GRID, HEADING, INK, LABEL_WIDTH, MARGIN, Mark, PALE, PLAIN,
    Pixel, SMALL, TICK, WIDTH,
};
use crate::report::units::Unit;

/// With more points than this, only the best trade-offs are named.
const MOST_NAMES: usize = 24;

/// What a point stands for. Earlier kinds are named first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    Compromise,
    Unbeaten,
    Source,
    Other,
}

/// One contestant.
pub struct Point<'a> {
    pub label: &'a str,
    /// Along x and y.
    pub at: [f64; 2],
    /// The confidence interval along each, where there is one.
    pub intervals: [Option<[f64; 2]>; 2],
    pub kind: Kind,
}

/// Named points, with a line through the best trade-offs.
pub struct Scatter<'a> {
    pub axes: [String; 2],
    pub units: [Unit; 2],
    pub points: Vec<Point<'a>>,
}

/// Left, top, right and bottom.
type Bounds = [i32; 4];

pub(super) fn overlap(a: Bounds, b: Bounds) -> bool {
    a[0] < b[2] && b[0] < a[2] && a[1] < b[3] && b[1] < a[3]
}

impl Kind {
    const LEGEND: [(Self, &str); 4] = [
        (Self::Compromise, "best compromise"),
        (Self::Unbeaten, "nothing is better at both"),
        (Self::Other, "other layouts"),
        (Self::Source, "the source file"),
    ];

    fn mark(self, at: Pixel) -> Mark {
        match self {
            Self::Compromise => Mark::Diamond { at, radius: 10, colour: BEST },
            Self::Unbeaten => Mark::Dot { at, radius: 6, colour: PLAIN },
            Self::Other => Mark::Dot { at, radius: 4, colour: PALE },
            Self::Source => {
                Mark::Rectangle { corners: [(at.0 - 4, at.1 - 4), (at.0 + 4, at.1 + 4)], colour: INK }
            }
        }
    }
}

impl Point<'_> {
    /// The ends of its interval along x, and of that along y. Without one, both ends are the point.
    fn bars(&self) -> [[[f64; 2]; 2]; 2] {
        let ([x, y], [across, up]) = (self.at, self.intervals);
        [across.unwrap_or([x; 2]).map(|x| [x, y]), up.unwrap_or([y; 2]).map(|y| [x, y])]
    }
}

impl Scatter<'_> {
    /// The plot. A name that finds no free place is left out.
    pub fn draw(mut self, caption: &Caption) -> Drawing {
        let mut drawing = Drawing::new(WIDTH, caption, "");
        let mut x = MARGIN + 10;
        for (kind, text) in
            Kind::LEGEND.into_iter().filter(|it| self.points.iter().any(|point| point.kind == it.0))
        {
            drawing.marks.push(kind.mark((x, drawing.height)));
            drawing.text(text, (x + 16, drawing.height), BODY, HPos::Left);
            x += BODY.width(text) + 50;
        }
        let top = drawing.height + 46;
        let (across, down) = (MARGIN + 60..WIDTH - MARGIN - 10, top..top + 500);
        let room = across.end - across.start;
        drawing.text(
            &HEADING.fit(&format!("↑ {}", self.axes[1]), room),
            (MARGIN, top - 14),
            HEADING,
            HPos::Left,
        );
        let title = HEADING.fit(&format!("{} →", self.axes[0]), room);
        drawing.text(&title, (across.end, down.end + 38), HEADING, HPos::Right);
        let bars: Vec<_> = self.points.iter().flat_map(Point::bars).collect();
        let place = frame(&mut drawing, bars.as_flattened(), self.units, &across, &down);
        bars.iter().for_each(|bar| drawing.line(bar.map(&place), FAINT, 1));

        let mut front: Vec<_> =
            self.points.iter().filter(|it| it.kind <= Kind::Unbeaten).map(|it| place(it.at)).collect();
        front.sort_unstable();
        let mut taken: Vec<_> = front.windows(2).flat_map(|pair| along(pair[0], pair[1])).collect();
        taken.extend(bars.iter().flat_map(|bar| along(place(bar[0]), place(bar[1]))));
        drawing.line(front, PLAIN, 1);
        self.points.sort_by_key(|point| point.kind);
        drawing.marks.extend(self.points.iter().rev().map(|point| point.kind.mark(place(point.at))));

        let around = |(x, y): Pixel| [x - 6, y - 6, x + 6, y + 6];
        taken.extend(self.points.iter().map(|point| around(place(point.at))));
        let mut names = Vec::new();
        let inside =
            |it: Bounds| it[0] > across.start && it[2] < across.end && it[1] > top && it[3] < down.end;
        for point in self.points.iter().filter(|it| it.kind < Kind::Other || self.points.len() <= MOST_NAMES)
        {
            let font = if point.kind == Kind::Compromise { HEADING } else { SMALL };
            let (label, at) = (font.fit(point.label, LABEL_WIDTH), place(point.at));
            let hits = |it: Bounds, others: &[Bounds]| others.iter().any(|other| overlap(it, *other));
            let free = |&(leader, bounds): &(Option<Pixel>, Bounds)| {
                inside(bounds)
                    && !hits(bounds, &taken)
                    && !hits(bounds, &names)
                    && !along(at, leader.unwrap_or(at)).any(|speck| hits(speck, &names))
            };
            let Some((leader, bounds)) = label_places(at, font.width(&label)).find(free) else { continue };
            if let Some(end) = leader {
                drawing.line([at, end], FAINT, 1);
                taken.extend(along(at, end));
            }
            drawing.text(&label, ((bounds[0] + bounds[2]) / 2, bounds[1] + 8), font, HPos::Center);
            names.push(bounds);
        }
        drawing.height = down.end + 44;
        drawing
    }
}

/// Specks along a line, which keep labels off it.
fn along(from: Pixel, to: Pixel) -> impl Iterator<Item = Bounds> {
    let steps = (to.0 - from.0).abs().max((to.1 - from.1).abs()) / 4 + 1;
    let speck =
        move |step| (from.0 + (to.0 - from.0) * step / steps, from.1 + (to.1 - from.1) * step / steps);
    (0..steps).map(speck).map(|(x, y)| [x, y, x + 1, y + 1])
}

/// Places for a label of `width` near a point, nearest first, each with the end of its leader line if it needs one.
fn label_places((x, y): Pixel, width: i32) -> impl Iterator<Item = (Option<Pixel>, Bounds)> {
    // Down and to the left comes first, since that side of the best trade-offs is empty.
    const DIRECTIONS: [Pixel; 8] = [(-1, 0), (-1, 1), (1, 0), (1, -1), (0, 1), (0, -1), (1, 1), (-1, -1)];
    [10, 24, 38, 52, 70, 90].into_iter().flat_map(move |reach| {
        DIRECTIONS.map(|(dx, dy)| {
            let end = (x + dx * reach, y + dy * (reach * 3 / 4 + 6));
            let (left, top) = (end.0 + (dx - 1) * (width + 4) / 2, end.1 + (dy - 1) * 8);
            ((reach > 10 || dy != 0).then_some(end), [left, top, left + width + 4, top + 16])
        })
    })
}

/// Draws two axes that hold `points`, and returns where a point falls.
fn frame(
    drawing: &mut Drawing,
    points: &[[f64; 2]],
    units: [Unit; 2],
    across: &Range<i32>,
    down: &Range<i32>,
) -> impl Fn([f64; 2]) -> Pixel + use<> {
    let [x_scale, y_scale] = [0, 1].map(|axis| Scale::around(points.iter().map(|it| it[axis]), units[axis]));
    let (across, up) = (across.clone(), down.end..down.start);
    x_scale.draw_across(drawing, &across, down);
    for (y, label) in y_scale.ticks(&up, 30) {
        drawing.line([(across.start - 3, y), (across.end, y)], GRID, 1);
        drawing.text(&label, (across.start - 6, y), TICK, HPos::Right);
    }
    drawing.line([(across.start, down.start), (across.start, down.end), (across.end, down.end)], FAINT, 1);
    move |[x, y]| (x_scale.place(x, &across), y_scale.place(y, &up))
}

/// A small scatter plot for each title, remark and set of points.
pub fn small_multiples(caption: &Caption, panels: &[(&str, String, &[[f64; 2]])]) -> Drawing {
    const COLUMNS: usize = 4;
    let mut drawing = Drawing::new(WIDTH, caption, "");
    let width = (WIDTH - 2 * MARGIN) / COLUMNS.min(panels.len()) as i32;
    for band in panels.chunks(COLUMNS) {
        let down = drawing.height + 34..drawing.height + 34 + (width * 2 / 3).min(400);
        for (column, (title, remark, points)) in band.iter().enumerate() {
            let left = MARGIN + width * column as i32;
            let font = Font { size: 14, ..HEADING };
            drawing.text(&font.fit(title, width - 6), (left, down.start - 32), font, HPos::Left);
            drawing.text(remark, (left, down.start - 16), SMALL, HPos::Left);
            let place =
                frame(&mut drawing, points, [Unit::Milliseconds; 2], &(left + 52..left + width - 22), &down);
            drawing.marks.extend(points.iter().map(|&it| Mark::Dot {
                at: place(it),
                radius: 3,
                colour: PLAIN,
            }));
        }
        drawing.height = down.end + 44;
    }
    drawing.height -= 24;
    drawing
}
