//! Finds the steps that several files have for the same variables.

use std::collections::{BTreeMap, HashSet};

use indexmap::{IndexMap, IndexSet};

use super::advice;
use super::axis::Axis;
use super::compare::first_difference;
use super::cover::{Cover, box_in_file, show_cell};
use super::survey::Survey;
use super::varying::Span;
use crate::layout::Region;
use crate::model::geometry::boxes::hull;
use crate::{Error, Result};

/// The values of more pairs of files than these are not compared, and their repeats are refused.
const MOST_PAIRS: usize = 10_000;

/// Which joined data variables each file has.
pub(super) struct VariableSets {
    /// For each file, its entry in `sets`.
    of_file: Vec<usize>,
    sets: Vec<Vec<usize>>,
}

impl VariableSets {
    pub fn new(survey: &Survey, spans: &[Span]) -> Self {
        let mut lists = vec![Vec::new(); survey.files.inputs.len()];
        for (index, variable) in survey.variables.values().enumerate() {
            if variable.is_data && !spans[index].axes.is_empty() {
                variable.file_arrays.iter().for_each(|it| lists[it.file as usize].push(index));
            }
        }
        let mut sets = IndexSet::new();
        let of_file = lists.into_iter().map(|list| sets.insert_full(list).0).collect();
        Self { of_file, sets: sets.into_iter().collect() }
    }

    fn of(&self, file: u32) -> &[usize] {
        &self.sets[self.of_file[file as usize]]
    }

    /// Whether two files that share a step repeat each other, and do not bring different variables to it.
    pub fn are_repeats(&self, a: u32, b: u32) -> bool {
        let is_within =
            |a: &[usize], b: &[usize]| !a.is_empty() && a.iter().all(|it| b.binary_search(it).is_ok());
        let [a, b] = [a, b].map(|file| self.of(file));
        a == b || is_within(a, b) || is_within(b, a)
    }
}

/// Two files that repeat each other.
pub(super) struct Repeat {
    files: (u32, u32),
    /// The positions of the axes that they have, and the cells that they share along those.
    axes: Vec<usize>,
    cells: Vec<Region>,
}

pub(super) struct Repeats<'a> {
    survey: &'a Survey,
    axes: &'a [Axis],
    sets: &'a VariableSets,
    pairs: Vec<Repeat>,
    /// The files of each step that are repeats of each other, which a further label would have to tell apart.
    groups: IndexSet<Vec<u32>>,
    /// How many steps are repeated, and how many repeats of them there are.
    pub steps: u64,
    pub surplus: u64,
}

impl<'a> Repeats<'a> {
    pub fn find(survey: &'a Survey, axes: &'a [Axis], sets: &'a VariableSets, ranks: &[u32]) -> Result<Self> {
        let mut by_axes = BTreeMap::<Vec<usize>, Vec<u32>>::new();
        for file in 0..survey.files.inputs.len() as u32 {
            let own = (0..axes.len()).filter(|&it| axes[it].dimension.lengths[file as usize].is_some());
            by_axes.entry(own.collect()).or_default().push(file);
        }
        let (mut pairs, mut groups, mut steps, mut surplus) = (IndexMap::new(), IndexSet::new(), 0, 0);
        for (positions, files) in by_axes.iter().filter(|(positions, _)| !positions.is_empty()) {
            let cover =
                Cover::new(survey, &positions.iter().map(|&it| &axes[it]).collect::<Vec<_>>(), files, ranks)?;
            // The usual series has no step in two files, and is spared the groups.
            for (cell, sharers) in cover.iter().take(if cover.has_shared_cell() { usize::MAX } else { 0 }) {
                let (region, mut alike) = (cover.steps(cell), Vec::<Vec<u32>>::new());
                for file in sharers {
                    let Some(group) = alike.iter_mut().find(|it| sets.are_repeats(it[0], file)) else {
                        alike.push(vec![file]);
                        continue;
                    };
                    for &earlier in group.iter().take(if pairs.len() > MOST_PAIRS { 1 } else { usize::MAX }) {
                        let new =
                            || Repeat { files: (earlier, file), axes: positions.clone(), cells: Vec::new() };
                        if pairs.len() <= MOST_PAIRS || pairs.contains_key(&(earlier, file)) {
                            pairs.entry((earlier, file)).or_insert_with(new).cells.push(region.clone());
                        }
                    }
                    group.push(file);
                    surplus += region.volume();
                }
                steps += if alike.iter().any(|it| it.len() > 1) { region.volume() } else { 0 };
                groups.extend(alike);
            }
        }
        Ok(Self { survey, axes, sets, pairs: pairs.into_values().collect(), groups, steps, surplus })
    }

    fn axes_of(&self, repeat: &Repeat) -> Vec<&'a Axis> {
        repeat.axes.iter().map(|&it| &self.axes[it]).collect()
    }

    /// The first data variable in which two files differ at their shared steps.
    fn differing_variable(&self, repeat: &Repeat) -> Result<Option<&'a str>> {
        let (axes, (a, b)) = (self.axes_of(repeat), repeat.files);
        for variable in self.sets.of(a).iter().map(|&it| &self.survey.variables[it]) {
            let Some(both) = variable.in_file(a).zip(variable.in_file(b)) else { continue };
            for cell in &repeat.cells {
                let boxes =
                    [both.0, both.1].map(|it| (it, box_in_file(variable.header(it), it.file, &axes, cell)));
                if first_difference(&self.survey.files, variable, boxes, 0.0)?.is_some() {
                    return Ok(Some(variable.path()));
                }
            }
        }
        Ok(None)
    }

    /// Whether two files share all their steps.
    fn is_total(&self, repeat: &Repeat) -> bool {
        let steps = |file| self.axes_of(repeat).iter().map(|it| it.dimension.steps(file)).product::<u64>();
        let shared: u64 = repeat.cells.iter().map(Region::volume).sum();
        steps(repeat.files.0) == shared && steps(repeat.files.1) == shared
    }

    /// The pairs of files whose observations only happen to share times. Files with the very same times are versions
    /// of each other, whatever their values.
    pub fn coincidences(&self) -> Result<HashSet<(u32, u32)>> {
        let mut apart = HashSet::new();
        for repeat in self.pairs.iter().filter(|_| self.pairs.len() <= MOST_PAIRS) {
            let is_version =
                self.is_total(repeat) && repeat.cells.iter().map(Region::volume).sum::<u64>() > 1;
            if !is_version && self.differing_variable(repeat)?.is_some() {
                apart.insert((repeat.files.0.min(repeat.files.1), repeat.files.0.max(repeat.files.1)));
            }
        }
        Ok(apart)
    }

    /// Fails if any step repeats. `--overlap` is offered only where it would drop nothing but second copies.
    pub fn require_none(&self) -> Result<()> {
        let Some(first) = self.pairs.first() else { return Ok(()) };
        for repeat in &self.pairs {
            let Some(variable) = self.differing_variable(repeat)? else { continue };
            let remedy = match self.distinction(repeat) {
                Some(found) if found.is_in_file || self.is_total(repeat) => found.to_string(),
                _ if self.is_total(repeat) => "Give the files a --label that tells them apart, and add its name to --concat.".into(),
                // Nothing inside says that they are two series, and one continues the other, as after a restart.
                _ => "They are two versions of the same steps: pass --overlap first or --overlap last to keep one of each.".into(),
            };
            return Err(self.refusal(repeat, &format!("with other values of {variable}"), &remedy));
        }
        if let Some(found) = self.distinction(first).filter(|it| it.is_identity) {
            return Err(self.refusal(first, "with the same values", &found.to_string()));
        }
        let remedy = match self.pairs.len() <= MOST_PAIRS {
            true => "Pass --overlap first to keep one of each.",
            false => "Leave the copies out, or give the files a --label and add its name to --concat.",
        };
        Err(self.refusal(first, "with the same values", remedy))
    }

    /// What tells the two files of `repeat` apart, and the others that share steps too.
    fn distinction(&self, repeat: &Repeat) -> Option<advice::Distinction> {
        let is_own = |group: &&Vec<u32>| group.contains(&repeat.files.0) && group.contains(&repeat.files.1);
        let groups = self.groups.iter().filter(is_own).take(1).chain(&self.groups);
        advice::distinction(
            self.survey,
            groups.map(Vec::as_slice),
            &self.axes.iter().map(Axis::name).collect::<Vec<_>>(),
        )
    }

    fn refusal(&self, repeat: &Repeat, values: &str, remedy: &str) -> Error {
        let (files, axes) = (&self.survey.files, self.axes_of(repeat));
        let steps = hull(repeat.cells.iter().cloned())
            .map(|it| show_cell(self.survey, &axes, &it))
            .unwrap_or_default();
        let key =
            axes.last().and_then(|it| it.keys.variable()).map_or("", |it| self.survey.variables[it].path());
        let problem = format!("overlaps {}: both hold {steps}, {values}", files.name(repeat.files.0));
        files.place(repeat.files.1, key).error(problem, remedy)
    }
}
