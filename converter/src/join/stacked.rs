//! The record of files that have their place in a series only from their order.

use std::collections::HashSet;
use std::path::{Component, Path};

use super::axis::Axis;
use super::files::Files;
use super::likelihood::likeliest_dimension;
use crate::model::{Array, JoinOptions, StackedFile, without_query};
use crate::source::Source;

/// The last `count` names in a path or a URL.
pub(super) fn tail(location: &str, count: usize) -> String {
    let name = |it| {
        if let Component::Normal(name) = it { Some(std::ffi::OsStr::to_string_lossy(name)) } else { None }
    };
    let mut names: Vec<_> =
        Path::new(without_query(location)).components().rev().map_while(name).take(count).collect();
    names.reverse();
    names.join("/")
}

/// The files along an axis that has no coordinate, in order. Empty if they are merged and not stacked.
pub(super) fn stacked_files(files: &Files, axes: &[Axis]) -> Vec<StackedFile> {
    let [axis] = axes else { return Vec::new() };
    let mut runs = axis.steps.runs.all().to_vec();
    if axis.keys.variable().is_some() || runs.iter().map(|it| it.length).sum::<u64>() != axis.steps.length {
        return Vec::new();
    }
    runs.sort_by_key(|it| it.start);
    let locations = || runs.iter().map(|it| &*files.inputs[it.file as usize].location);
    let distinct = |count| locations().map(|it| tail(it, count)).collect::<HashSet<_>>().len();
    let most = distinct(usize::MAX);
    let count = (1..usize::MAX).find(|&count| distinct(count) == most).unwrap_or(1);
    locations()
        .zip(&runs)
        .map(|(location, run)| StackedFile { name: tail(location, count), steps: run.length })
        .collect()
}

/// What a store that is made of one `file` records of it, if its likeliest dimension has no coordinate.
pub fn options_of_one_file(file: &dyn Source) -> Option<JoinOptions> {
    let (dataset, name) = (file.dataset(), likeliest_dimension(file.dataset())?);
    let labels_steps = |array: &Array| array.axis_of(&name) == Some(0) && array.name() == name;
    let steps = dataset.arrays.iter().find_map(|it| it.length_along(&name))?;
    let stacked = vec![StackedFile { name: tail(&file.location(), 1), steps }];
    (!dataset.arrays.iter().any(labels_steps)).then(|| JoinOptions { stacked, ..JoinOptions::default() })
}
