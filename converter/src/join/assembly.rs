//! Decides where the steps of every file go, and refuses files that do not make one dataset.

use std::collections::BTreeMap;

use super::arrange::{Arrangement, Arranger};
use super::axis::{Axis, Ties};
use super::compare::{check_attributes, check_headers};
use super::ragged::{self, Link};
use super::repeats::{Repeats, VariableSets};
use super::rows;
use super::survey::Survey;
use super::varying::{Span, Varying};
use crate::model::{Finding, JoinOptions, Overlap};
use crate::source::Source;
use crate::{Error, Result};

/// About what ordering takes for each file, and placing for each of its arrays.
const BYTES_PER_FILE: usize = 300;
const BYTES_PER_FILE_ARRAY: usize = 48;

pub(super) struct Assembly<'a> {
    pub survey: &'a Survey,
    pub options: &'a JoinOptions,
    /// The store that the files are added to, if any.
    pub store: Option<&'a dyn Source>,
    pub axes: Vec<Axis>,
    /// How many of them the files are joined along. The rest count the samples of HDF5's ragged rows.
    pub own_axes: usize,
    /// With a store: the axis that holds only the files' steps. The others are the store's.
    pub growing: Option<usize>,
    /// Whether the steps are observations, which may share a time without being repeats.
    pub has_observations: bool,
    /// Not empty if the files are joined as ragged arrays.
    pub links: Vec<Link>,
    /// For each variable.
    pub spans: Vec<Span>,
    pub sets: VariableSets,
    /// Each file's place in the series: by its first step, then its last, then its name.
    pub ranks: Vec<u32>,
    /// For [`JoinOptions::varying`].
    pub varying: BTreeMap<String, Vec<String>>,
    pub left_out_steps: u64,
    /// What is left out, and what else the user is told, but for gaps.
    pub losses: Vec<Finding>,
    pub notes: Vec<Finding>,
}

impl<'a> Assembly<'a> {
    /// Joins along the dimensions of these `names`. Without any, the files are only merged.
    pub fn new(
        survey: &'a Survey,
        options: &'a JoinOptions,
        names: &[&str],
        store: Option<&'a dyn Source>,
    ) -> Result<Self> {
        let arrays: usize = survey.variables.values().map(|it| it.file_arrays.len()).sum();
        survey.require_memory(
            (BYTES_PER_FILE * survey.files.inputs.len() + BYTES_PER_FILE_ARRAY * arrays) as u64,
        )?;
        let (arranger, mut notes) = (Arranger { survey, options, store }, Vec::new());
        let mut links =
            if store.is_none() && survey.files.inputs.len() > 1 { ragged::links(survey) } else { Vec::new() };
        let linked = ragged::dimension_names(&links);
        let dimensions = match names.iter().filter(|it| linked.contains(it)).count() {
            _ if linked.is_empty() => arranger.dimensions(names)?,
            count
                if count == names.len() && options.overlap == Overlap::Refuse && options.every.is_none() =>
            {
                arranger.dimensions(&linked)?
            }
            0 if !names.is_empty() => {
                links.clear();
                arranger.dimensions(names)?
            }
            _ => {
                return Err(Error::Usage(format!(
                    "the files are ragged arrays along {}, all of whose samples are kept. Leave out --overlap, --every and other names in --concat.",
                    linked.join(" and ")
                )));
            }
        };
        for name in options.pad.iter().filter(|_| store.is_none()) {
            if dimensions.iter().any(|it| it.name == *name) {
                return Err(Error::Usage(format!(
                    "--pad names {name}, along which the files are joined. Name another with --concat."
                )));
            }
            if !survey.variables.values().any(|it| it.has_dimension(name)) {
                let known =
                    survey.variables.values().flat_map(|it| &it.array.dimensions).map(|it| it.name.as_str());
                return Err(Error::unknown_name("dimension", name, "--pad", known));
            }
        }
        let rows = rows::find(survey, options, names)?;
        let free: Vec<_> = dimensions.iter().chain(rows.iter().map(|it| &it.samples)).collect();
        for variable in survey.variables.values() {
            check_attributes(&survey.files, variable)?;
            check_headers(&survey.files, variable, &free, &options.pad)?;
        }

        let (Arrangement { axes, growing, observations }, (mut spans, varying)) = if links.is_empty() {
            let arrangement = arranger.arrange(dimensions, &mut notes)?;
            let spans = Varying { survey, axes: &arrangement.axes, options, store }.spans()?;
            (arrangement, spans)
        } else {
            let axes = ragged::arrange(survey, &mut links, dimensions, &mut notes)?;
            let spans = survey.variables.values().map(|it| Span::own(it, &axes)).collect();
            (Arrangement { axes, ..Arrangement::default() }, (spans, BTreeMap::new()))
        };
        rows::pass_spans_to_counts(&rows, &mut spans);
        let (sets, ranks) = (VariableSets::new(survey, &spans), ranks(survey, &axes));
        let losses = Vec::new();
        let mut assembly = Self {
            survey,
            options,
            store,
            own_axes: axes.len(),
            axes,
            growing,
            has_observations: observations.is_some(),
            links,
            spans,
            sets,
            ranks,
            varying,
            left_out_steps: 0,
            losses,
            notes,
        };
        // Where grids differ, they are the cause of whatever else does.
        for (index, variable) in survey.variables.values().enumerate() {
            let is_sample = || rows.iter().any(|it| it.members.contains(&index));
            if !variable.is_data && assembly.spans[index].axes.is_empty() && !is_sample() {
                assembly.choose_files(index)?;
                assembly.spans[index].is_constant = true;
            }
        }
        if let Some(extents) = &observations {
            let apart =
                Repeats::find(survey, &assembly.axes, &assembly.sets, &assembly.ranks)?.coincidences()?;
            if !apart.is_empty() {
                let (axis, ties) = (&mut assembly.axes[0], Ties { apart, ..Ties::default() });
                axis.steps =
                    extents.order(survey, &axis.dimension, &axis.keys, axis.regular.as_ref(), &ties)?;
                let reason =
                    format!("files have different observations at the same {}; all are kept", axis.name());
                assembly.notes.push(Finding::remark("", reason));
            }
        }
        if assembly.links.is_empty() {
            assembly.settle_repeats()?;
        }
        if store.is_none() && survey.files.inputs.len() == 1 {
            ragged::require_same_order(survey, &assembly.axes)?;
        }
        rows.into_iter().try_for_each(|it| assembly.follow_rows(it))?;
        Ok(assembly)
    }

    /// Refuses steps that repeat, or counts those that `--overlap` leaves out.
    fn settle_repeats(&mut self) -> Result<()> {
        let repeats = Repeats::find(self.survey, &self.axes, &self.sets, &self.ranks)?;
        let key = self.axes.last().and_then(|it| it.keys.variable());
        let (path, overlap) = (key.map_or("", |it| self.survey.variables[it].path()), self.options.overlap);
        if overlap == Overlap::Refuse {
            repeats.require_none()?;
        }
        let mut inner: u64 = self.axes.iter().map(|it| it.steps.inner_repeats).sum();
        if inner > 0 && (self.has_observations || overlap == Overlap::Refuse) {
            let reason = format!(
                "has values that repeat inside a file: {inner} in all; their steps are kept, unless you pass --overlap"
            );
            self.notes.extend((!self.has_observations).then(|| Finding::remark(path, reason)));
            inner = 0;
        }
        self.left_out_steps = repeats.surplus + inner;
        if self.left_out_steps > 0 {
            let kept = if overlap == Overlap::First { "first" } else { "last" };
            let (steps, surplus) = (repeats.steps + inner, self.left_out_steps);
            let reason = format!(
                "has steps that repeat: {steps} in all; by --overlap the {kept} of each is kept, and {surplus} left out"
            );
            self.losses.push(Finding::new(path, reason));
        }
        Ok(())
    }

    /// The axes of a variable.
    pub fn axes_of(&self, index: usize) -> Vec<&Axis> {
        self.spans[index].axes.iter().map(|&it| &self.axes[it]).collect()
    }

    /// Whether a variable's values order the steps of an axis.
    pub fn is_key(&self, index: usize) -> bool {
        self.axes.iter().any(|it| it.keys.variable() == Some(index))
    }

    /// The link that a variable is.
    pub fn link(&self, index: usize) -> Option<&Link> {
        self.links.iter().find(|it| it.variable == index)
    }
}

fn ranks(survey: &Survey, axes: &[Axis]) -> Vec<u32> {
    let mut order: Vec<_> = (0..survey.files.inputs.len() as u32).collect();
    let extent =
        |axis: &Axis, file| axis.steps.runs.extent(file).map_or((u64::MAX, 0), |it| (it.start, it.end));
    order.sort_by_cached_key(|&file| axes.iter().map(|axis| extent(axis, file)).collect::<Vec<_>>());
    let mut ranks = vec![0; order.len()];
    order.into_iter().zip(0..).for_each(|(file, rank)| ranks[file as usize] = rank);
    ranks
}
