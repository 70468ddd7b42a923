//! Columns and quantities for summaries.

use std::fmt::Display;

use zarrsmith_converter::shape_label;

const MOST_SHOWN: usize = 20;

/// Rows as aligned columns.
pub fn table(rows: &[Vec<String>]) -> String {
    let width =
        |column: usize| rows.iter().filter_map(|row| row.get(column)).map(|cell| cell.chars().count()).max();
    let widths: Vec<_> = (0..).map_while(width).collect();
    let line = |row: &Vec<String>| {
        let cells: Vec<_> =
            row.iter().zip(&widths).map(|(cell, width)| format!("{cell:0$}", (*width).min(200))).collect();
        cells.join("  ").trim_end().to_owned() + "\n"
    };
    rows.iter().map(line).collect()
}

/// A row of headings.
pub fn headings(names: &[&str]) -> Vec<String> {
    names.iter().map(|&name| name.into()).collect()
}

/// A size such as `3.4 MB`.
pub fn size(bytes: u64) -> String {
    bytesize::ByteSize(bytes).display().si().to_string()
}

/// A shape such as `20x10x10`, or a dash.
pub fn shape(lengths: Option<&Vec<u64>>) -> String {
    lengths.filter(|it| !it.is_empty()).map_or("-".into(), |it| shape_label(it))
}

/// `1 array`, `2 arrays`.
pub fn counted(count: u64, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

/// The first few of `items`, a line each.
pub fn listed(items: impl ExactSizeIterator<Item = impl Display>) -> String {
    let more = items.len().saturating_sub(MOST_SHOWN);
    let more = (more > 0).then(|| format!("  and {more} more, which --json lists\n"));
    items.take(MOST_SHOWN).map(|it| format!("  {it}\n")).chain(more).collect()
}
