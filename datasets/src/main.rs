//! Generates realistic CF NetCDF-4 files, of any size and in little memory, for examples and studies.

mod catalogue;
mod fields;
mod file;
mod noise;

use std::num::{NonZeroUsize, ParseIntError};
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::str::FromStr;

use anyhow::{Context, Result, ensure};
use catalogue::{Axis, Name, Recipe};
use clap::{Parser, ValueEnum};
use file::OutputFile;

/// Several chunks are in memory at once on each core.
const MOST_CHUNK_VALUES: usize = 1 << 26;

/// Writes a synthetic dataset as NetCDF-4. The same arguments give the same values.
#[derive(Parser)]
#[command(version)]
struct Args {
    name: Name,
    /// The file to write, replacing any that is there; with --steps-per-file, a folder
    path: PathBuf,
    /// The length of each axis, as in 120x721x1440
    #[arg(long)]
    shape: Option<Lengths>,
    /// The file's chunks [default: one map, or tiles for the image and the raster]
    #[arg(long)]
    chunks: Option<Lengths>,
    /// The deflate level, with shuffle; 0 stores values as they are
    #[arg(long, default_value_t = 1, value_parser = clap::value_parser!(u8).range(0..=9))]
    deflate: u8,
    /// Another seed gives another world
    #[arg(long, default_value_t = 1)]
    seed: u64,
    /// Writes a series, NAME-0000.nc and so on, with this many time steps in each file
    #[arg(long, value_name = "N")]
    steps_per_file: Option<NonZeroUsize>,
}

#[derive(Clone)]
struct Lengths(Vec<usize>);

impl FromStr for Lengths {
    type Err = ParseIntError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        text.split(['x', ','])
            .map(|it| it.trim().parse().map(NonZeroUsize::get))
            .collect::<Result<_, _>>()
            .map(Self)
    }
}

impl Args {
    fn recipe(&self) -> Result<Recipe> {
        let mut recipe = self.name.recipe();
        let names: Vec<_> = recipe.axes.iter().map(|axis| axis.description().0).collect();
        for (flag, lengths) in [("--shape", &self.shape), ("--chunks", &self.chunks)] {
            let fits = lengths.as_ref().is_none_or(|it| it.0.len() == names.len());
            ensure!(fits, "{flag} needs one length for each of {}", names.join(", "));
        }
        recipe.shape = self.shape.clone().map_or(recipe.shape, |it| it.0);
        recipe.chunks = self.chunks.clone().map(|it| it.0).or(recipe.chunks);
        let chunk = recipe.chunks.as_deref().unwrap_or(&recipe.shape[names.len() - 2..]);
        let values = chunk.iter().fold(1_usize, |product, &length| product.saturating_mul(length));
        ensure!(
            values <= MOST_CHUNK_VALUES,
            "a chunk may hold {MOST_CHUNK_VALUES} values. Pass smaller --chunks"
        );
        Ok(recipe)
    }

    fn run(&self) -> Result<()> {
        let recipe = &self.recipe()?;
        let write = |file: &OutputFile<'_>, path: &Path| {
            file.write(&std::path::absolute(path)?)
                .with_context(|| format!("cannot write {}", path.display()))
        };
        let ranges = recipe.shape.iter().map(|&length| 0..length).collect();
        let mut file = OutputFile { recipe, ranges, seed: self.seed, deflate: self.deflate };
        let Some(steps) = self.steps_per_file.map(NonZeroUsize::get) else { return write(&file, &self.path) };
        let time = recipe.axes.iter().position(|axis| matches!(axis, Axis::Time { .. }));
        let time = time.context("--steps-per-file needs a dataset with a time axis")?;
        let name = self.name.to_possible_value().context("the dataset has no name")?;
        for (number, first) in (0..recipe.shape[time]).step_by(steps).enumerate() {
            file.ranges[time] = first..recipe.shape[time].min(first.saturating_add(steps));
            write(&file, &self.path.join(format!("{}-{number:04}.nc", name.get_name())))?;
        }
        Ok(())
    }
}

fn main() -> ExitCode {
    match Args::parse().run() {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The raw bytes of a variable, as netCDF-C reads them.
    fn read(path: &Path, variable: &str) -> Vec<u8> {
        netcdf::open(path).unwrap().variable(variable).unwrap().get_raw_values(..).unwrap()
    }

    fn generate(name: &str, path: &Path, options: &str) {
        let words =
            ["zarrsmith-datasets", name, path.to_str().unwrap()].into_iter().chain(options.split(' '));
        Args::parse_from(words).run().unwrap();
    }

    #[test]
    fn values_do_not_depend_on_chunks_filters_or_files() {
        let folder = tempfile::tempdir().unwrap();
        let [plain, tiled, series] = ["plain.nc", "tiled.nc", "series"].map(|name| folder.path().join(name));
        for (name, shape, chunks, variable) in [
            ("sample", "5x19x36", "2x7x10", "t2m"),
            ("glorys", "5x3x19x36", "2x2x7x10", "so"),
            ("ensemble", "3x5x19x36", "2x2x7x10", "t2m"),
        ] {
            generate(name, &plain, &format!("--shape {shape} --deflate 0"));
            generate(name, &tiled, &format!("--shape {shape} --chunks {chunks}"));
            assert_eq!(read(&plain, variable), read(&tiled, variable), "{name}");
        }
        generate("era5", &plain, "--shape 5x19x36");
        generate("era5", &series, "--shape 5x19x36 --steps-per-file 3");
        for variable in ["sst", "time"] {
            let parts = ["era5-0000.nc", "era5-0001.nc"].map(|name| read(&series.join(name), variable));
            assert_eq!(read(&plain, variable), parts.concat());
        }
    }
}
