//! Opens new sources as the store's own were opened: with its labels, reshaping and selection.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use super::Edit;
use crate::join::{Fit, Fitted, JoinOptions, Opener, Preparation};
use crate::model::{Array, Dataset, IndexRange, Selection, is_named};
use crate::source::Source;
use crate::transaction::ChangeKind;
use crate::transform::View;
use crate::transform::derived::Derived;
use crate::transform::provenance::Provenance;
use crate::{Error, Result};

/// The memory that holding files against a store takes for each of its arrays, besides the files' own descriptions.
const FIT_BYTES_PER_ARRAY: u64 = 4 << 10;

/// The files or stores that bring new values.
pub struct Sources {
    /// A path or URL for each, with patterns and folders expanded.
    pub locations: Vec<String>,
    pub open: Opener,
}

type Open = dyn Fn(&str) -> Result<Arc<dyn Source>> + Send + Sync;

/// The sources of which `--sel` leaves anything, each relabelled and reshaped when it is opened.
pub struct PreparedSources {
    locations: Vec<String>,
    open: Arc<Open>,
    preparation: Arc<Preparation>,
}

impl PreparedSources {
    /// The source, if there is just one.
    pub fn only(&self) -> Result<Option<Arc<dyn Source>>> {
        match &self.locations[..] {
            [only] => (self.open)(only).map(Some),
            _ => Ok(None),
        }
    }
}

/// The sources as one dataset in the store's encoding.
pub struct Incoming {
    pub fitted: Arc<Fitted>,
    /// The same arrays, rounded as the store's are.
    pub(super) values: Derived,
    pub(super) locations: Vec<String>,
}

impl Edit<'_> {
    /// The user's options for joining, and the store's where there are none.
    pub fn join_options(&self) -> JoinOptions {
        let mut join = self.options.join.over(Some(self.recorded_join()));
        join.concat = join.concat.or_else(|| crate::join::likeliest_dimension(self.base.dataset()));
        if self.kind == ChangeKind::Update {
            join.every = None;
        }
        join
    }

    /// The `--group` in which the store's root lies.
    fn group(&self) -> Option<String> {
        self.options.selection.group.clone().or_else(|| self.provenance.selection.group.clone())
    }

    /// Fails if `--sel` leaves nothing of any source.
    pub fn prepare_files(&mut self, sources: Sources, join: &JoinOptions) -> Result<PreparedSources> {
        let (preparation, count) = (Preparation::new(join, self.group().as_deref()), sources.locations.len());
        let locations = preparation.selected(&sources.open, sources.locations)?;
        if locations.is_empty() {
            return Err(preparation.nothing_selected());
        }
        let recorded = self.recorded_join().reshape.attr;
        if self.options.join.reshape.attr.iter().any(|it| !recorded.contains(it)) {
            self.note("--attr changes only how these files are read: it does not edit the store's attributes, and is not recorded".into());
        }
        if locations.len() < count {
            self.note(format!("--sel leaves nothing of {} of the {count} files", count - locations.len()));
        }
        Ok(PreparedSources { locations, open: preparation.opener(sources.open).into(), preparation })
    }

    /// The variables to take and to leave, by their paths in the store, and those of the names that no file need have.
    fn variables(&self) -> (Selection, Vec<String>) {
        let (asked, recorded) = (&self.options.selection, &self.provenance.selection);
        let root = format!("{}/", self.group().unwrap_or_default().trim_matches('/'));
        let inside = |lists: &[&Vec<String>]| -> Vec<_> {
            let names = lists.iter().copied().flatten();
            names.map(|it| it.trim_start_matches('/').strip_prefix(&root).unwrap_or(it).to_owned()).collect()
        };
        let vars = inside(&[if asked.vars.is_empty() { &recorded.vars } else { &asked.vars }]);
        // Asking for a variable that the conversion has dropped adds it.
        let dropped = recorded.drop.iter().filter(|it| !asked.vars.contains(it)).cloned().collect();
        let is_asked_for = |path: &&String| asked.vars.iter().any(|name| is_named(path, name));
        let skipped = recorded.skipped.iter().filter(|it| !is_asked_for(it)).cloned().collect();
        let names =
            Selection { vars, drop: inside(&[&asked.drop, &dropped]), skipped, ..Selection::default() };
        (names, inside(&[&recorded.vars, &recorded.drop]))
    }

    /// Opens a file with the index ranges that apply to it, and under the store's names.
    fn selecting_opener(&self, files: &PreparedSources, join: &JoinOptions) -> Result<Opener> {
        let asked = self.options.selection.ranges.clone();
        let is_joined = |range: &IndexRange| join.dimensions().contains(&range.dimension.as_str());
        if let Some(range) = asked.iter().find(|it| is_joined(it) && files.locations.len() > 1) {
            return Err(Error::Usage(format!(
                "--select can cut {} only in a single source. Name just the files that you need, or use --sel.",
                range.dimension
            )));
        }
        let is_replaced = |range: &IndexRange| asked.iter().any(|it| it.dimension == range.dimension);
        let recorded =
            self.provenance.selection.ranges.iter().filter(|it| !is_joined(it) && !is_replaced(it));
        let (recorded, base, group) = (recorded.cloned().collect::<Vec<_>>(), self.base(), self.group());
        let numbers: HashMap<_, _> =
            base.dataset().arrays.iter().map(|it| it.path.clone()).zip(0_usize..).collect();
        let (open, kind) = (files.open.clone(), self.kind);
        Ok(Box::new(move |location: &str| -> Result<Arc<dyn Source>> {
            let file = open(location)?;
            let applies = |range: &&IndexRange| cuts_to_size(range, file.dataset(), base.dataset());
            let ranges = recorded.iter().filter(applies).chain(&asked).cloned().collect();
            let mut view =
                View::new(file, &Selection { group: group.clone(), ranges, ..Selection::default() })?;
            view.describe_anew(|array| {
                if let Some(&twin) = numbers.get(&array.path) {
                    borrow_description(array, &base.dataset().arrays[twin], kind);
                }
            });
            Ok(Arc::new(view))
        }))
    }

    /// Reads every header, and joins the files if `join` names a dimension. Those of an update may lack arrays of
    /// the store, and those of an append may have others.
    pub fn incoming(&self, files: &PreparedSources, join: &JoinOptions) -> Result<Incoming> {
        self.require_room(self.size.nodes * FIT_BYTES_PER_ARRAY)?;
        let ((names, optional), open) = (self.variables(), self.selecting_opener(files, join)?);
        let is_partial = self.kind == ChangeKind::Update;
        let fit = Fit { store: self.base(), selection: &names, optional: &optional, join, is_partial };
        let fitted = fit.of(&files.locations, open)?;
        files.preparation.require_used(&self.options.join.reshape)?;
        let (fitted, rounding) = (Arc::new(fitted), Provenance { pyramid: None, ..self.provenance.clone() });
        Ok(Incoming {
            values: Derived::new(fitted.clone(), &rounding)?,
            fitted,
            locations: files.locations.clone(),
        })
    }

    /// Reports what joining the files has found, but for what the conversion has said and recorded already. A run that
    /// `is_change` warns of what it leaves out. Any other has only been given the same files again.
    pub fn report_findings(&mut self, incoming: &Incoming, is_change: bool) {
        let (fitted, dropped) = (&incoming.fitted, self.variables().0.drop);
        let skipped: HashSet<_> = self.stored.skipped().iter().map(|it| it.path.as_str()).collect();
        let is_expected =
            |path: &str| skipped.contains(path) || dropped.iter().any(|name| is_named(path, name));
        let unsupported = fitted.dataset().unsupported.iter().filter(|it| !is_expected(&it.path));
        self.report.warnings.extend(unsupported.map(|it| format!("left out {it}")));
        let recorded: HashSet<_> = self.stored.notes().iter().map(ToString::to_string).collect();
        let notes =
            fitted.dataset().notes.iter().filter(|it| !recorded.contains(&it.published().to_string()));
        for finding in fitted.losses().iter().chain(notes) {
            let is_warning = is_change && !finding.is_remark();
            (if is_warning { &mut self.report.warnings } else { &mut self.report.notes })
                .push(finding.to_string());
        }
    }
}

/// Whether a recorded range cuts a file to the store's length. If not, the file may be cut already.
fn cuts_to_size(range: &IndexRange, file: &Dataset, store: &Dataset) -> bool {
    let length = |dataset: &Dataset| dataset.arrays.iter().find_map(|it| it.length_along(&range.dimension));
    let cut = length(file).and_then(|length| range.resolve(length));
    cut.is_some_and(|cut| Some(cut.end - cut.start) == length(store))
}

/// Gives a file's array the store's names for the dimensions that it leaves unnamed. A file for an update also gets
/// the store's units if it has none, unless they are those of a time, which would mean nothing without the epoch.
fn borrow_description(array: &mut Array, twin: &Array, kind: ChangeKind) {
    if array.dimensions.len() == twin.dimensions.len() {
        for (own, other) in array.dimensions.iter_mut().zip(&twin.dimensions) {
            if own.name.starts_with("phony_dim_") {
                own.name.clone_from(&other.name);
            }
        }
    }
    let counts_time = twin.text_attribute("units").is_some_and(|units| units.contains(" since "));
    let lacks_units = kind == ChangeKind::Update && !counts_time && !array.attributes.contains_key("units");
    if let Some(units) = twin.attributes.get("units").filter(|_| lacks_units) {
        array.attributes.insert("units".into(), units.clone());
    }
}
