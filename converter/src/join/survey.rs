//! Gathers the headers of all files, variable by variable.

use std::collections::HashSet;
use std::sync::Arc;

use indexmap::{IndexMap, IndexSet};

use super::attributes::MergedAttributes;
use super::facts::{ArrayFacts, array_facts, digest_of, files_at_once};
use super::files::{Files, InputFile};
use super::likelihood::DimensionScores;
use super::prepare::{Prepared, PreparedOpener};
use super::roles::{self, Roles};
use super::variable::{Content, Variable};
use crate::engine::in_order;
use crate::machine::{MetadataSize, budget};
use crate::model::coverage::is_coverage;
use crate::model::{Dataset, Finding, Selection};
use crate::source::{Source, Stamp, natural_order};
use crate::{Error, Result};

/// How much of the joined coordinates is remembered. The rest is read again when it is needed.
const KEPT_BYTES: u64 = 8 << 20;
/// Added for each file: room for a day of hourly times and their bounds.
const KEPT_BYTES_PER_FILE: u64 = 640;
/// Notes that quote a value can differ in every file.
const MOST_NOTES: usize = 200;

pub(super) struct Survey {
    pub files: Files,
    pub variables: IndexMap<String, Variable>,
    pub groups: IndexMap<String, MergedAttributes>,
    pub formats: IndexSet<String>,
    pub unsupported: IndexMap<String, String>,
    pub notes: Vec<Finding>,
    /// The files that hold nothing that was asked for.
    pub unused: Vec<Stamp>,
    /// The size of the largest file's description.
    pub description: MetadataSize,
    scores: DimensionScores,
    kept_bytes: u64,
}

/// What is asked of the files.
pub(super) struct Query<'a> {
    pub selection: &'a Selection,
    /// The names in the selection that no file need have.
    pub optional: &'a [String],
    /// The dimensions that the user named to join along.
    pub joined: &'a [&'a str],
}

/// One file, as far as it was read.
struct FileFacts {
    dataset: Dataset,
    stamps: Vec<Stamp>,
    roles: Roles,
    arrays: Vec<ArrayFacts>,
    /// Kept open only where all files can be.
    source: Option<Arc<dyn Source>>,
}

impl Survey {
    /// Files are numbered by name, so that nothing depends on the order of the arguments.
    pub fn take(locations: &[String], open: PreparedOpener, query: &Query<'_>) -> Result<Self> {
        let mut survey = Self {
            files: Files::new(Arc::clone(&open)),
            variables: IndexMap::new(),
            groups: IndexMap::new(),
            formats: IndexSet::new(),
            unsupported: IndexMap::new(),
            notes: Vec::new(),
            unused: Vec::new(),
            description: MetadataSize::default(),
            scores: DimensionScores::default(),
            kept_bytes: 0,
        };
        let (threads, stays_open) =
            (files_at_once(locations, survey.files.capacity), locations.len() <= survey.files.capacity);
        // `only` replaces the selection for files that have none of the selected data.
        let look =
            |argument: usize, only: Option<&HashSet<String>>| -> Result<Result<FileFacts, Vec<Stamp>>> {
                let source = match open(&locations[argument])? {
                    Prepared::Source(source) => source,
                    Prepared::Unselected(stamps) => return Ok(Err(stamps)),
                };
                let dataset = source.dataset().clone();
                let mut roles = Roles::new(&dataset, query.selection, query.joined)
                    .map_err(|error| error.about(&locations[argument]))?;
                if let Some(paths) = only {
                    roles.arrays = (0..dataset.arrays.len())
                        .filter(|&it| paths.contains(&dataset.arrays[it].path))
                        .collect();
                }
                let arrays = array_facts(&source, &roles, query.joined, locations.len() > 1)?;
                Ok(Ok(FileFacts {
                    dataset,
                    stamps: source.files(),
                    roles,
                    arrays,
                    source: stays_open.then_some(source),
                }))
            };

        let mut order: Vec<_> = (0..locations.len()).collect();
        order.sort_by(|&a, &b| natural_order(&locations[a], &locations[b]));
        let (mut all_paths, mut known_names) = (IndexSet::new(), IndexMap::new());
        // The data that the selection leaves out of files that have selected data.
        let mut companions = HashSet::new();
        let (mut without_data, mut path_lists) = (Vec::new(), IndexSet::<Vec<String>>::new());
        in_order(
            &order,
            threads,
            |&argument| look(argument, None),
            |&argument, facts| {
                let facts = match facts {
                    Ok(facts) => facts,
                    Err(stamps) => {
                        survey.unused.extend(stamps);
                        return Ok(());
                    }
                };
                if !(query.selection.vars.is_empty() && query.selection.drop.is_empty()) {
                    all_paths.extend(roles::paths(&facts.dataset).map(str::to_owned));
                }
                known_names.extend(facts.roles.known.iter().cloned());
                let unwanted: Vec<_> = facts.roles.unwanted(&facts.dataset).map(str::to_owned).collect();
                if facts.roles.has_data() || unwanted.is_empty() {
                    companions.extend(unwanted);
                    return survey.add(&locations[argument], argument, facts);
                }
                without_data.push((argument, path_lists.insert_full(unwanted).0, facts.stamps));
                Ok(())
            },
        )?;
        if survey.files.inputs.is_empty() && without_data.is_empty() {
            return Ok(survey);
        }
        for (flag, names) in [("--vars", &query.selection.vars), ("--drop", &query.selection.drop)] {
            let is_unknown =
                |name: &&String| !known_names.contains_key(*name) && !query.optional.contains(name);
            if let Some(name) = names.iter().find(is_unknown) {
                return Err(Error::unknown_name(
                    "variable",
                    name,
                    flag,
                    all_paths.iter().map(String::as_str),
                ));
            }
        }

        // A file without the selected data is a step at which that is absent, if it shares other data with the
        // files that have it. Otherwise it belongs to the series of another variable, and is not used.
        let wants_data = survey.variables.values().any(|it| it.is_data);
        let paths = wants_data.then(|| survey.variables.keys().cloned().collect());
        let mut steps = Vec::new();
        for (argument, list, stamps) in without_data {
            match wants_data && !path_lists[list].iter().any(|path| companions.contains(path)) {
                true => survey.unused.extend(stamps),
                false => steps.push(argument),
            }
        }
        in_order(
            &steps,
            threads,
            |&argument| look(argument, paths.as_ref()),
            |&argument, facts| {
                facts.map_or(Ok(()), |facts| survey.add(&locations[argument], argument, facts))
            },
        )?;

        survey.variables.retain(|path, _| !survey.unsupported.contains_key(path));
        // The selection is applied to the series once more, and must then find its names.
        for path in known_names.values() {
            if !survey.variables.contains_key(path) && !survey.groups.contains_key(path) {
                survey.unsupported.entry(path.clone()).or_insert_with(|| "left out by --drop".into());
            }
        }
        survey.variables.values_mut().for_each(|it| it.file_arrays.shrink_to_fit());
        survey.files.allow_more_if_small(survey.description.loaded_bytes());
        Ok(survey)
    }

    /// The unlimited or time dimension, if one stands out.
    pub fn likeliest_dimension(&self) -> Option<String> {
        self.scores.likeliest()
    }

    /// Fails unless `bytes` more fit the memory budget.
    pub fn require_memory(&self, bytes: u64) -> Result<()> {
        // Eight arrays of files take about what the description of one node does.
        let nodes = self.description.nodes + (self.files.inputs.len() * self.variables.len() / 8) as u64;
        budget::require(&self.files.location(), bytes, &MetadataSize { nodes, ..self.description })
    }

    fn add(&mut self, location: &str, argument: usize, facts: FileFacts) -> Result<()> {
        let FileFacts { dataset, stamps, roles, arrays, source } = facts;
        let input = InputFile { location: location.into(), stamps: stamps.into(), argument: argument as u32 };
        let file = self.files.add(input, source);
        self.add_groups(file, &dataset, arrays.iter().any(|it| it.is_joined));
        let room = KEPT_BYTES + KEPT_BYTES_PER_FILE * self.files.inputs.len() as u64;
        for ArrayFacts { index, accesses, encoding, mut content, is_joined } in arrays {
            let array = &dataset.arrays[index];
            self.scores.weigh(array);
            let variable =
                self.variables.entry(array.path.clone()).or_insert_with(|| Variable::new(array, &accesses));
            if let (Content::Kept(elements), false) = (&content, variable.has_content(&content)) {
                if self.kept_bytes + array.bytes() <= room {
                    self.kept_bytes += array.bytes();
                } else {
                    content = if is_joined { Content::Unread } else { digest_of(elements) };
                }
            }
            variable.add((file, index), array, accesses, encoding, content);
            variable.is_data &= roles.is_data[index];
            if variable.parent.is_none() {
                variable.parent = roles.parents[index].map(|it| dataset.arrays[it].path.clone());
            }
        }
        let size = MetadataSize::of(&dataset);
        if size.loaded_bytes() > self.description.loaded_bytes() {
            self.description = size;
        }
        self.require_memory(0)
    }

    fn add_groups(&mut self, file: u32, dataset: &Dataset, has_steps: bool) {
        self.formats.insert(dataset.format.clone());
        for group in &dataset.groups {
            let merged = self.groups.entry(group.path.clone()).or_default();
            merged.add(file, &group.attributes);
            if has_steps || group.attributes.keys().any(|name| is_coverage(name)) {
                merged.add_coverage(&group.attributes);
            }
        }
        for Finding { path, reason, .. } in &dataset.unsupported {
            self.unsupported.entry(path.clone()).or_insert_with(|| reason.clone());
        }
        for note in &dataset.notes {
            if (file == 0 || self.notes.len() < MOST_NOTES) && !self.notes.contains(note) {
                self.notes.push(note.clone());
            }
        }
    }
}
