//! Reads every header, one file at a time.

use std::collections::HashSet;
use std::sync::Arc;

use indexmap::{IndexMap, IndexSet};

use super::Opener;
use super::agreement::Agreement;
use super::choice::{self, Choice};
use super::column::{Column, Content};
use super::files::Files;
use super::likelihood::Likelihoods;
use crate::layout::Region;
use crate::model::{Array, Dataset, Encoding, Finding, Selection, volume};
use crate::source::natural_order;
use crate::source::{Source, Stamp, read_region};
use crate::{Error, Result};

/// Larger arrays are compared later, piece by piece.
const DIGEST_BYTES: u64 = 4 << 20;
/// How much of the joined coordinates is remembered. The rest is read again when it is needed.
const KEPT_BYTES: u64 = 8 << 20;
/// Added for each file: room for a day of hourly times and their bounds.
const KEPT_BYTES_PER_FILE: u64 = 640;
/// Notes that quote a value can differ in every file.
const MOST_NOTES: usize = 200;

pub(super) struct Survey {
    pub files: Files,
    pub columns: IndexMap<String, Column>,
    pub groups: IndexMap<String, Agreement>,
    pub formats: IndexSet<String>,
    pub unsupported: IndexMap<String, String>,
    pub notes: Vec<Finding>,
    /// The files that hold nothing that was asked for.
    pub unused: Vec<Stamp>,
    likelihoods: Likelihoods,
    /// The names in the selection that some file has, each with a path that it means.
    known: IndexMap<String, String>,
    concat: Option<String>,
    kept_bytes: u64,
}

impl Survey {
    /// Files are numbered by name, so that nothing depends on the order of the arguments. No file need have the
    /// `optional` names of the selection.
    pub fn take(
        locations: &[String],
        open: Opener,
        selection: &Selection,
        optional: &[String],
        concat: Option<&str>,
    ) -> Result<Self> {
        let mut survey = Self {
            files: Files::new(open),
            columns: IndexMap::new(),
            groups: IndexMap::new(),
            formats: IndexSet::new(),
            unsupported: IndexMap::new(),
            notes: Vec::new(),
            unused: Vec::new(),
            likelihoods: Likelihoods::default(),
            known: IndexMap::new(),
            concat: concat.map(str::to_owned),
            kept_bytes: 0,
        };
        let mut order: Vec<_> = (0..locations.len()).collect();
        order.sort_by(|&a, &b| natural_order(&locations[a], &locations[b]));
        let (mut all_paths, mut companions, mut waiting) = (IndexSet::new(), HashSet::new(), Vec::new());
        let mut kinds: IndexSet<Vec<String>> = IndexSet::new();
        for given in order {
            let (source, choice) = survey.open(&locations[given], selection)?;
            all_paths.extend(choice::paths(source.dataset()).map(str::to_owned));
            survey.known.extend(choice.known.iter().cloned());
            let unwanted: Vec<_> = choice.unwanted(source.dataset()).map(str::to_owned).collect();
            if choice.has_data() || unwanted.is_empty() {
                companions.extend(unwanted);
                survey.add(&locations[given], given, &source, &choice)?;
            } else {
                waiting.push((given, kinds.insert_full(unwanted).0, source.files()));
            }
        }
        for (flag, names) in [("--vars", &selection.vars), ("--drop", &selection.drop)] {
            if let Some(name) =
                names.iter().find(|name| !survey.known.contains_key(*name) && !optional.contains(name))
            {
                return Err(Error::unknown_name(
                    "variable",
                    name,
                    flag,
                    all_paths.iter().map(String::as_str),
                ));
            }
        }
        // A file without the wanted data is a step that lacks it if it is otherwise like the files that have it.
        // If it is not, it belongs to another variable's series, and has no say.
        let wants_data = survey.columns.values().any(|it| it.is_data);
        for (given, kind, stamps) in waiting {
            if wants_data && !kinds[kind].iter().any(|path| companions.contains(path)) {
                survey.unused.extend(stamps);
                continue;
            }
            let (source, mut choice) = survey.open(&locations[given], selection)?;
            if wants_data {
                let arrays = &source.dataset().arrays;
                choice.arrays =
                    (0..arrays.len()).filter(|&it| survey.columns.contains_key(&arrays[it].path)).collect();
            }
            survey.add(&locations[given], given, &source, &choice)?;
        }
        survey.columns.retain(|path, _| !survey.unsupported.contains_key(path));
        // The selection is applied to the series once more, and must then find its names.
        for path in survey
            .known
            .values()
            .filter(|&it| !survey.columns.contains_key(it) && !survey.groups.contains_key(it))
        {
            survey.unsupported.entry(path.clone()).or_insert_with(|| "left out by --drop".into());
        }
        Ok(survey)
    }

    /// The dimension to join along: the user's, or else the one likeliest.
    pub fn dimension(&self) -> Option<String> {
        self.concat.clone().or_else(|| self.likelihoods.likeliest())
    }

    fn open(&self, location: &str, selection: &Selection) -> Result<(Arc<dyn Source>, Choice)> {
        let source = (self.files.open)(location)?;
        let choice = Choice::new(source.dataset(), selection).map_err(|error| error.about(location))?;
        Ok((source, choice))
    }

    fn add(&mut self, location: &str, given: usize, source: &Arc<dyn Source>, choice: &Choice) -> Result<()> {
        let (file, dataset) = (self.files.add(location, given as u32, Arc::clone(source)), source.dataset());
        self.add_tree(file, dataset);
        choice.arrays.iter().for_each(|&index| self.likelihoods.weigh(&dataset.arrays[index]));
        let dimension = self.dimension().unwrap_or_default();
        let has_dimension = |array: &Array| array.axis_of(&dimension).is_some();
        let stacks =
            self.concat.is_some() && !choice.arrays.iter().any(|&it| has_dimension(&dataset.arrays[it]));
        for &index in &choice.arrays {
            let (array, parent) =
                (&dataset.arrays[index], choice.parents[index].map(|it| &dataset.arrays[it]));
            let encoding = Encoding::of(array, parent);
            let is_joined = has_dimension(array) || (stacks && choice.is_data[index]);
            let is_time = encoding.as_ref().is_some_and(|it| it.time().is_some());
            let may_order = is_time || array.name() == dimension || array.shape.is_empty();
            let content = self.content(source.as_ref(), index, is_joined, may_order)?;
            let column =
                self.columns.entry(array.path.clone()).or_insert_with(|| Column::new(source.as_ref(), index));
            column.add(file, source.as_ref(), index, encoding, content);
            column.is_data &= choice.is_data[index];
            column.parent = column.parent.take().or_else(|| parent.map(|it| it.path.clone()));
        }
        Ok(())
    }

    fn add_tree(&mut self, file: u32, dataset: &Dataset) {
        self.formats.insert(dataset.format.clone());
        for group in &dataset.groups {
            self.groups.entry(group.path.clone()).or_default().add(file, &group.attributes);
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

    /// Whatever of the values will save opening the file again.
    fn content(
        &mut self,
        source: &dyn Source,
        index: usize,
        is_joined: bool,
        may_order: bool,
    ) -> Result<Content> {
        let array = &source.dataset().arrays[index];
        let is_small = array.shape.len() <= 2 && volume(&array.shape) <= 1 << 14;
        let room = KEPT_BYTES + KEPT_BYTES_PER_FILE * self.files.inputs.len() as u64;
        let keeps = may_order && is_small && self.kept_bytes + array.bytes() <= room;
        if array.data_type.is_variable() || array.bytes() > DIGEST_BYTES || (is_joined && !keeps) {
            return Ok(Content::Unread);
        }
        let bytes = read_region(source, index, &Region::whole(&array.shape))?;
        if keeps {
            self.kept_bytes += array.bytes();
            return Ok(Content::Bytes(bytes.into()));
        }
        let mut digest = [0; 16];
        blake3::Hasher::new().update(&bytes).finalize_xof().fill(&mut digest);
        Ok(Content::Digest(digest))
    }
}
