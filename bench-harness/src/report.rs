//! Turns [`Results`] into CSV files, plots and one self-contained page.

mod analysis;
mod answer;
mod figures;
mod idea;
mod page;
mod plot;
mod published;
mod tables;
#[cfg(test)]
mod tests;
pub mod units;

use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::{fs, io};

use plot::Drawing;
use published::Published;
use zarrsmith_converter::{Error, Result};

use crate::results::Results;

/// What a report puts in its folder.
pub(crate) const FILES: [&str; 6] =
    ["index.html", "reads.csv", "layouts.csv", "writes.csv", "correlations.csv", "plots"];

/// Fails unless `path` can be given to [`write`] as the published study's table.
pub fn check_published(path: &Path) -> Result<()> {
    Published::read(path).map(drop)
}

/// Writes the whole report into `out_dir`, and returns the path of its page.
///
/// With `published_csv`, the measurements of Nguyen et al. (2023), it also compares ours with theirs.
pub fn write(results: &Results, out_dir: &Path, published_csv: Option<&Path>) -> Result<PathBuf> {
    let plots = out_dir.join("plots");
    fs::create_dir_all(&plots).map_err(Error::io("write", plots.display()))?;
    remove_earlier(out_dir).map_err(Error::io("write", out_dir.display()))?;
    save(&out_dir.join("reads.csv"), tables::reads(results))?;
    save(&out_dir.join("layouts.csv"), tables::layouts(results))?;
    save(&out_dir.join("writes.csv"), tables::writes(results))?;

    let published = published_csv.map(Published::read).transpose()?;
    let mut stems = HashSet::new();
    let mut sections = Vec::new();
    for dataset in &results.datasets {
        let comparison = published.as_ref().and_then(|published| published.compare(dataset));
        let mut figures = Vec::new();
        for figure in figures::all(dataset, comparison.as_ref()) {
            let stem = unused_stem(&format!("{}-{}", dataset.name, figure.name), &mut stems);
            figures.push((figure.topic, save_plot(&figure.drawing, &plots.join(stem))?));
        }
        sections.push(page::Section { dataset, figures, comparison });
    }
    if published.is_some() {
        let comparisons = sections.iter().filter_map(|section| section.comparison.as_ref());
        save(&out_dir.join("correlations.csv"), tables::correlations(comparisons))?;
    }
    let index = out_dir.join("index.html");
    save(&index, Ok(page::render(results, &sections, published.is_some())))?;
    Ok(index)
}

/// Removes what an earlier report had and this one may lack: its correlations, and each plot, which has both forms.
fn remove_earlier(out_dir: &Path) -> io::Result<()> {
    let mut stale = vec![out_dir.join("correlations.csv")];
    for entry in fs::read_dir(out_dir.join("plots"))? {
        let path = entry?.path();
        let forms = ["svg", "png"].map(|it| path.with_extension(it));
        stale.extend((forms.contains(&path) && forms.iter().all(|it| it.exists())).then_some(path));
    }
    stale.iter().filter(|path| path.exists()).try_for_each(fs::remove_file)
}

fn save(path: &Path, content: io::Result<impl AsRef<[u8]>>) -> Result<()> {
    content.and_then(|content| fs::write(path, content)).map_err(Error::io("write", path.display()))
}

/// Saves both forms of a plot, and returns the SVG.
fn save_plot(drawing: &Drawing, stem: &Path) -> Result<String> {
    save(&stem.with_extension("png"), drawing.png())?;
    let path = stem.with_extension("svg");
    let svg = drawing.svg().map_err(Error::io("write", path.display()))?;
    save(&path, Ok(&svg))?;
    Ok(svg)
}

/// A file name for `name` that stays inside its folder, and that differs from all `taken` on any file system.
fn unused_stem(name: &str, taken: &mut HashSet<String>) -> String {
    let safe = |letter: char| if letter.is_ascii_alphanumeric() { letter.to_ascii_lowercase() } else { '-' };
    let stem: String = name.chars().map(safe).take(150).collect();
    let mut stem = stem.trim_start_matches('-').to_owned();
    while !taken.insert(stem.clone()) {
        stem = format!("{stem}-{}", taken.len());
    }
    stem
}
