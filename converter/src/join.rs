//! Many files as one source: joined along one or more dimensions, and merged where they hold different variables.
//!
//! | Stage | Modules | Result |
//! |---|---|---|
//! | Prepare | `prepare`, `label`, `dates`, `labelled` | Each file reshaped, with its labels as coordinates |
//! | Survey | `facts`, `roles`, `survey`, `variable`, `attributes` | Every variable as it is in every file |
//! | Arrange | `frames`, `arrange`, `order`, `keys`, `axis`, `regular`, `ragged`, `rows` | The steps of each joined dimension, in order |
//! | Assemble | `assembly`, `varying`, `repeats`, `cover`, `place` | The file that gives each cell of each variable |
//! | Describe | `outputs`, `unify`, `computed`, `describe` | One encoding and one description for each array |
//! | Read | `array`, `placement`, `reader`, `files` | Any box of any array |
//!
//! `fit` runs the same stages for files that are added to a store. Every refusal comes before any read of the result.

mod advice;
mod arrange;
mod array;
mod assembly;
mod attributes;
mod axis;
mod compare;
mod computed;
mod cover;
mod dates;
mod describe;
mod dimension;
mod elements;
mod facts;
mod files;
mod fit;
mod frames;
mod gaps;
mod keys;
mod label;
mod labelled;
mod likelihood;
mod open;
mod order;
mod outputs;
mod place;
mod placement;
mod prepare;
mod ragged;
mod reader;
mod regular;
mod repeats;
mod roles;
mod rows;
mod runs;
mod saved;
mod stacked;
mod survey;
mod unify;
mod variable;
mod varying;

use std::sync::Arc;

use array::JoinedArray;
use assembly::Assembly;
pub use describe::is_about_blanks;
use files::Files;
pub use fit::{Fit, Fitted};
pub use frames::frame_dimension;
pub use likelihood::likeliest_dimension;
pub use open::{Opened, open_all};
use outputs::Output;
pub use prepare::Preparation;
use reader::JoinedReader;
use runs::Runs;
pub use saved::SavedSeries;
pub use stacked::options_of_one_file;
use survey::{Query, Survey};

use crate::Result;
use crate::layout::{Region, Written};
use crate::model::{Dataset, Finding, Group, Selection};
pub use crate::model::{JoinOptions, JoinWishes, Joining, Overlap, StackedFile};
pub use crate::source::Opener;
use crate::source::{Access, ArrayReader, ReadPath, Source, Stamp};

/// Files that were checked to make one dataset.
pub struct Series {
    joined: Arc<Joined>,
    /// The files that hold nothing that was asked for.
    unused: Vec<Stamp>,
    dataset: Dataset,
    joining: Joining,
    /// That of `--group`, which the preparation of each file depends on.
    group: Option<String>,
}

/// What the readers of a series share.
struct Joined {
    files: Files,
    /// For each joined dimension.
    runs: Vec<Runs>,
    arrays: Vec<JoinedArray>,
}

impl Series {
    /// Reads every header and makes every check. What `selection` leaves out is not compared; paths stay as they
    /// are in the files and no range is cut, so the caller applies the selection to the result.
    pub fn join(
        locations: &[String],
        open: Opener,
        selection: &Selection,
        options: &JoinOptions,
    ) -> Result<Self> {
        Self::join_shared(locations, &Arc::new(open), selection, options)
    }

    fn join_shared(
        locations: &[String],
        opener: &Arc<Opener>,
        selection: &Selection,
        options: &JoinOptions,
    ) -> Result<Self> {
        let (preparation, mut names) =
            (Preparation::new(options, selection.group.as_deref()), options.dimensions());
        let (shared, open) = (Arc::clone(&preparation), Arc::clone(opener));
        let open = Arc::new(move |location: &str| shared.prepare(location, open(location)?));
        let survey = Survey::take(locations, open, &Query { selection, optional: &[], joined: &names })?;
        preparation.require_used(&options.reshape)?;
        if survey.files.inputs.is_empty() {
            return Err(preparation.nothing_selected());
        }
        if let Some(options) = frames::options_for_frames(&survey, options)? {
            drop(survey);
            return Self::join_shared(locations, opener, selection, &options);
        }
        let likeliest =
            survey.likeliest_dimension().filter(|_| locations.len() > 1 || options.orders_steps());
        names.extend(likeliest.as_deref().filter(|_| options.concat.is_none()));
        let assembly = Assembly::new(&survey, options, &names, None)?;

        let mut notes = [&survey.notes[..], &assembly.notes, &assembly.losses].concat();
        notes.extend(assembly.axes.iter().flat_map(|it| it.notes(&survey)));
        let outputs = assembly.outputs(&(0..survey.variables.len()).collect::<Vec<_>>(), &mut notes)?;
        let mut joining = assembly.joining(&outputs);
        joining.options.infers_labels &= preparation.has_inferred_label();
        let mut format = survey.formats.iter().map(String::as_str).collect::<Vec<_>>().join(" and ");
        if joining.files > 1 || joining.dimension.is_some() {
            format = format!("{format}, {joining}");
        }
        survey.groups.iter().for_each(|(path, it)| describe::note_conflicts(path, it, &[], &mut notes));
        let mut dataset = Dataset { format, notes, ..survey.outline() };

        let runs = assembly.axes.into_iter().map(|it| it.steps.runs).collect();
        let Survey { files, variables, unused, .. } = survey;
        let mut arrays = Vec::new();
        for (variable, Output { array, placement, coding, .. }) in variables.into_values().zip(outputs) {
            arrays.push(JoinedArray { variable, placement, coding });
            dataset.arrays.push(array);
        }
        files.drop_readers(None);
        let joined = Arc::new(Joined { files, runs, arrays });
        Ok(Self { joined, unused, dataset, joining, group: selection.group.clone() })
    }
}

impl Survey {
    /// The groups, and the variables that have no Zarr form.
    fn outline(&self) -> Dataset {
        Dataset {
            groups: self
                .groups
                .iter()
                .map(|(path, it)| Group { path: path.clone(), attributes: it.merged() })
                .collect(),
            unsupported: self.unsupported.iter().map(|(path, reason)| Finding::new(path, reason)).collect(),
            ..Dataset::default()
        }
    }
}

impl Assembly<'_> {
    /// What is reported and recorded of the join.
    fn joining(&self, outputs: &[Output]) -> Joining {
        let Survey { files, groups, variables, .. } = self.survey;
        let used = (0..self.own_axes).filter(|axis| self.spans.iter().any(|it| it.axes.contains(axis)));
        let names: Vec<_> = used.map(|it| self.axes[it].name()).collect();
        let nodes = groups.iter().chain(variables.iter().map(|(path, it)| (path, &it.attributes)));
        let differing = nodes.map(|(path, it)| (path.clone(), it.differing())).filter(|it| !it.1.is_empty());
        let stacked = stacked::stacked_files(files, &self.axes[..self.own_axes]);
        Joining {
            files: files.inputs.len(),
            dimension: (!names.is_empty()).then(|| names.join(",")),
            unpacked: outputs.iter().filter(|it| it.is_unpacked).map(|it| it.array.path.clone()).collect(),
            left_out_steps: self.left_out_steps,
            differing_attributes: differing.collect(),
            options: JoinOptions { stacked, varying: self.varying.clone(), ..self.options.clone() },
        }
    }
}

impl Source for Series {
    fn location(&self) -> String {
        self.joined.files.location()
    }

    fn files(&self) -> Vec<Stamp> {
        self.joined.files.inputs.iter().flat_map(|it| &it.stamps).chain(&self.unused).cloned().collect()
    }

    fn require_unchanged(&self) -> Result<()> {
        self.joined.files.require_unchanged()?;
        Stamp::require_all_unchanged(&self.unused)
    }

    fn settings(&self) -> String {
        // Along a new dimension, the order of the arguments can be that of the steps.
        let mut order = blake3::Hasher::new();
        self.joined
            .arrays
            .iter()
            .flat_map(JoinedArray::used)
            .for_each(|it| _ = order.update(&it.file.to_le_bytes()));
        format!("{} {}", serde_json::json!(self.joining.options), order.finalize())
    }

    fn joining(&self) -> Option<&Joining> {
        Some(&self.joining)
    }

    fn pieces(&self, array: usize) -> Vec<(Region, usize)> {
        self.joined.arrays[array].pieces()
    }

    fn stamps(&self, file: usize) -> &[Stamp] {
        &self.joined.files.inputs[file].stamps
    }

    fn seams(&self, array: usize, axis: usize) -> Vec<u64> {
        self.joined.arrays[array].seams(axis)
    }

    fn dataset(&self) -> &Dataset {
        &self.dataset
    }

    fn access(&self, array: usize, preferred: ReadPath) -> Access {
        let Joined { files, runs, arrays } = &*self.joined;
        Access { grid: arrays[array].grid(runs, preferred), ..arrays[array].access(files, preferred) }
    }

    fn written(&self, array: usize, path: ReadPath) -> Result<Option<Written>> {
        self.joined.arrays[array].written(&self.joined.files, &self.joined.runs, path)
    }

    fn open(&self, index: usize, path: ReadPath, cache_bytes: u64) -> Result<Box<dyn ArrayReader>> {
        Ok(Box::new(JoinedReader { joined: Arc::clone(&self.joined), index, path, cache_bytes }))
    }
}
