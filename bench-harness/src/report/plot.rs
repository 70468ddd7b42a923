//! A plot is laid out once, as marks in pixels, and plotters draws those marks as SVG and as PNG.

pub mod cuts;
mod heatmap;
mod rows;
mod scale;
mod scatter;

use std::io;
use std::sync::LazyLock;

use plotters::coord::Shift;
use plotters::prelude::*;
use plotters::style::text_anchor::{HPos, Pos, VPos};
pub use rows::{Panel, Value, by_layout};
pub use scatter::{Kind, Point, Scatter, small_multiples};

/// Wide enough for a page, and the width of every plot that can wrap.
const WIDTH: i32 = 1000;
const MARGIN: i32 = 20;
/// A PNG has this many pixels along each pixel of the SVG.
const PNG_ZOOM: i32 = 2;
/// Longer names are shortened, so that they leave room for the data.
const LABEL_WIDTH: i32 = 330;

const INK: RGBColor = RGBColor(0x1d, 0x23, 0x2a);
const FAINT: RGBColor = RGBColor(0x59, 0x63, 0x6e);
const GRID: RGBColor = RGBColor(0xdd, 0xe1, 0xe6);
const STRIPE: RGBColor = RGBColor(0xf5, 0xf6, 0xf8);
// From Okabe and Ito's palette for colour-blind readers. Shapes repeat what the colours say.
const PLAIN: RGBColor = RGBColor(0x00, 0x72, 0xb2);
const PALE: RGBColor = RGBColor(0x56, 0xb4, 0xe9);
const BEST: RGBColor = RGBColor(0xd5, 0x5e, 0x00);

/// The family is a CSS list, so that a browser without DejaVu takes a font that is no wider.
static FAMILY: LazyLock<&str> = LazyLock::new(|| {
    let family = "DejaVu Sans, Verdana, sans-serif";
    for (style, bytes) in
        [(FontStyle::Normal, dejavu::sans::regular()), (FontStyle::Bold, dejavu::sans::bold())]
    {
        // Without the font, drawing the first text fails with an error of its own.
        let _ = plotters::style::register_font(family, style, bytes);
    }
    family
});

type Pixel = (i32, i32);

/// How text is set.
#[derive(Clone, Copy)]
struct Font {
    size: i32,
    style: FontStyle,
    colour: RGBColor,
}

const TITLE: Font = Font { size: 21, style: FontStyle::Bold, colour: INK };
const HEADING: Font = Font { size: 15, ..TITLE };
const BODY: Font = Font { size: 15, style: FontStyle::Normal, colour: INK };
const NOTE: Font = Font { colour: FAINT, ..BODY };
const SMALL: Font = Font { size: 13, ..BODY };
const TICK: Font = Font { colour: FAINT, ..SMALL };

impl Font {
    fn at(self, zoom: i32) -> FontDesc<'static> {
        FontDesc::new(FontFamily::Name(*FAMILY), f64::from(self.size * zoom), self.style)
    }

    fn width(self, text: &str) -> i32 {
        self.at(1).box_size(text).map_or(0, |(width, _)| width as i32)
    }

    /// `text`, with its middle left out if it is wider than `room`.
    fn fit(self, text: &str, room: i32) -> String {
        if self.width(text) <= room {
            return text.into();
        }
        let letters: Vec<_> = text.chars().collect();
        let shortened = |kept: usize| -> String {
            letters[..kept].iter().chain(&['…']).chain(&letters[letters.len() - kept..]).collect()
        };
        (0..letters.len() / 2)
            .map(shortened)
            .take_while(|it| self.width(it) <= room)
            .last()
            .unwrap_or_default()
    }
}

enum Mark {
    /// Placed by its vertical middle.
    Text {
        text: String,
        at: Pixel,
        font: Font,
        align: HPos,
    },
    Line {
        path: Vec<Pixel>,
        colour: RGBColor,
        width: i32,
    },
    Rectangle {
        corners: [Pixel; 2],
        colour: RGBColor,
    },
    Dot {
        at: Pixel,
        radius: i32,
        colour: RGBColor,
    },
    Diamond {
        at: Pixel,
        radius: i32,
        colour: RGBColor,
    },
}

/// A plot that is ready to be drawn.
pub struct Drawing {
    width: i32,
    /// Grows as parts are added at the bottom.
    height: i32,
    marks: Vec<Mark>,
}

/// The words above a plot.
pub struct Caption {
    pub title: String,
    pub note: String,
}

impl Drawing {
    /// An empty plot under its caption, to whose note `key` is added.
    fn new(width: i32, caption: &Caption, key: &str) -> Self {
        let mut drawing = Self { width, height: MARGIN + 10, marks: Vec::new() };
        let room = width - 2 * MARGIN;
        drawing.text(&TITLE.fit(&caption.title, room), (MARGIN, drawing.height), TITLE, HPos::Left);
        let mut lines: Vec<String> = Vec::new();
        for word in caption.note.split_whitespace().chain(key.split_whitespace()) {
            match lines.last_mut() {
                Some(line) if NOTE.width(&format!("{line} {word}")) <= room => *line += &format!(" {word}"),
                _ => lines.push(NOTE.fit(word, room)),
            }
        }
        drawing.height += 6;
        for line in lines {
            drawing.height += 19;
            drawing.text(&line, (MARGIN, drawing.height), NOTE, HPos::Left);
        }
        drawing.height += 24;
        drawing
    }

    fn text(&mut self, text: &str, at: Pixel, font: Font, align: HPos) {
        // XML cannot hold these, even escaped.
        let is_forbidden = |it: char| it.is_control() || ['\u{fffe}', '\u{ffff}'].contains(&it);
        self.marks.push(Mark::Text { text: text.replace(is_forbidden, " "), at, font, align });
    }

    fn line(&mut self, path: impl Into<Vec<Pixel>>, colour: RGBColor, width: i32) {
        self.marks.push(Mark::Line { path: path.into(), colour, width });
    }

    fn rectangle(&mut self, corners: [Pixel; 2], colour: RGBColor) {
        self.marks.push(Mark::Rectangle { corners, colour });
    }

    /// The plot as an SVG document.
    pub fn svg(&self) -> io::Result<String> {
        let mut svg = String::new();
        self.draw(&SVGBackend::with_string(&mut svg, self.size(1)).into_drawing_area(), 1)?;
        Ok(svg)
    }

    /// The plot as a PNG file.
    pub fn png(&self) -> io::Result<Vec<u8>> {
        let (width, height) = self.size(PNG_ZOOM);
        let mut pixels = vec![0; 3 * width as usize * height as usize];
        self.draw(&BitMapBackend::with_buffer(&mut pixels, (width, height)).into_drawing_area(), PNG_ZOOM)?;
        let mut file = Vec::new();
        let mut encoder = png::Encoder::new(&mut file, width, height);
        encoder.set_color(png::ColorType::Rgb);
        encoder.set_filter(png::Filter::NoFilter);
        let mut writer = encoder.write_header()?;
        writer.write_image_data(&pixels)?;
        writer.finish()?;
        Ok(file)
    }

    fn size(&self, zoom: i32) -> (u32, u32) {
        ((self.width * zoom) as u32, ((self.height + MARGIN) * zoom) as u32)
    }

    fn draw<B: DrawingBackend>(&self, area: &DrawingArea<B, Shift>, zoom: i32) -> io::Result<()> {
        let place = |(x, y): Pixel| (x * zoom, y * zoom);
        let draw = |mark: &Mark| match mark {
            Mark::Text { text, at, font, align } => {
                let style = font.at(zoom).color(&font.colour).pos(Pos::new(*align, VPos::Center));
                // plotters sets bitmap text higher than a browser sets the SVG's.
                let drop = if zoom == PNG_ZOOM { font.size * zoom / 8 } else { 0 };
                area.draw_text(text, &style, (at.0 * zoom, at.1 * zoom + drop))
            }
            Mark::Line { path, colour, width } => {
                let path: Vec<_> = path.iter().copied().map(place).collect();
                area.draw(&PathElement::new(path, colour.stroke_width((width * zoom) as u32)))
            }
            Mark::Rectangle { corners, colour } => {
                area.draw(&Rectangle::new(corners.map(place), colour.filled()))
            }
            Mark::Dot { at, radius, colour } => {
                area.draw(&Circle::new(place(*at), radius * zoom, colour.filled()))
            }
            Mark::Diamond { at: (x, y), radius, colour } => {
                let corners = [(x - radius, *y), (*x, y - radius), (x + radius, *y), (*x, y + radius)];
                area.draw(&Polygon::new(corners.map(place), colour.filled()))
            }
        };
        let drawn = area.fill(&WHITE).and_then(|()| self.marks.iter().try_for_each(draw));
        drawn.and_then(|()| area.present()).map_err(|error| io::Error::other(error.to_string()))
    }

    /// Each text that leaves the picture or runs into another.
    #[cfg(test)]
    pub fn illegible(&self) -> Vec<&str> {
        let mut boxes: Vec<[i32; 4]> = Vec::new();
        let mut found = Vec::new();
        for mark in &self.marks {
            let Mark::Text { text, at: (x, y), font, align } = mark else { continue };
            let width = font.width(text);
            let left = match align {
                HPos::Left => *x,
                HPos::Center => x - width / 2,
                HPos::Right => x - width,
            };
            let own = [left, y - font.size * 2 / 5, left + width, y + font.size * 2 / 5];
            let outside = own[0] < 0 || own[1] < 0 || own[2] > self.width || own[3] > self.height + MARGIN;
            if outside || boxes.iter().any(|other| scatter::overlap(own, *other)) {
                found.push(text.as_str());
            }
            boxes.push(own);
        }
        found
    }
}
