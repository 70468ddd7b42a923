//! Keeps a store's record of how it was made true, so that `verify` of all its files agrees after a change.

use super::Edit;
use super::keys::KeyFormat;
use crate::join::{JoinOptions, StackedFile};
use crate::model::is_named;
use crate::transaction::ChangeKind;
use crate::transform::provenance::Provenance;

impl Edit<'_> {
    /// Has the change publish the store's record as `change` leaves it. Another tool's store gets none.
    pub(super) fn amend_provenance(&mut self, change: impl FnOnce(&mut Provenance)) {
        let before = self.provenance.clone();
        change(&mut self.provenance);
        if self.provenance != before && self.stored.provenance().is_some() {
            self.intent.amendments.provenance = Some(serde_json::json!(self.provenance));
        }
    }

    /// How the store's files were joined. For an append, a `--sel` along a time axis of the store has no end: it said
    /// where the first conversion stopped, and would leave every later day out.
    pub(super) fn recorded_join(&self) -> JoinOptions {
        let mut join = self.provenance.join.clone().unwrap_or_default();
        let arrays = &self.base.dataset().arrays;
        let growing = join.concat.clone().or_else(|| crate::join::likeliest_dimension(self.base.dataset()));
        let is_time = |name: &str| {
            let mut along =
                arrays.iter().filter(|it| is_named(&it.path, name) && KeyFormat::of(it).is_time());
            along.any(|it| growing.iter().flat_map(|it| it.split(',')).any(|name| it.axis_of(name).is_some()))
        };
        let ranges = &mut join.reshape.sel;
        if let Some(last) = ranges.iter_mut().rfind(|it| self.kind == ChangeKind::Append && is_time(&it.name))
        {
            last.to = None;
            if let Some(name) = last.from.is_none().then(|| last.name.clone()) {
                ranges.retain(|it| it.name != name);
            }
        }
        join
    }

    /// Whether the sources are labelled, reshaped and cut only as the store's record says.
    pub(super) fn follows_record(&self) -> bool {
        let (recorded, asked) = (self.recorded_join(), &self.options.selection);
        let join = self.options.join.over(Some(recorded.clone()));
        (join.reshape, join.label) == (recorded.reshape, recorded.label)
            && asked.ranges.is_empty()
            && asked.group.is_none()
    }

    /// Records what later appends and `verify` need to know of an append with the options `join`. Names and labels
    /// hold for later files too. An `--attr` or a `--sel` may be meant for these files alone, and is not recorded.
    pub fn record_append(&mut self, join: &JoinOptions, has_blanks: bool, stacked: Option<Vec<StackedFile>>) {
        let (recorded, dimension) = (self.recorded_join(), self.intent.dimension.clone());
        self.amend_provenance(|provenance| {
            let mut new = recorded.clone();
            new.reshape.rename.clone_from(&join.reshape.rename);
            if dimension.is_none() {
                new.reshape.sel = provenance.join.iter().flat_map(|it| it.reshape.sel.clone()).collect();
            }
            if new.label.is_empty() {
                new.label.clone_from(&join.label);
            }
            new.every = new.every.or(join.every);
            new.pad = if new.pad.is_empty() { join.pad.clone() } else { new.pad };
            new.fill_missing |= has_blanks;
            if new.label != recorded.label {
                new.concat = new.concat.or_else(|| join.concat.clone());
            }
            new.stacked = stacked.unwrap_or(new.stacked);
            if provenance.join.is_some() || new != JoinOptions::default() {
                provenance.join = Some(new);
            }
            // A `--select` along the dimension keeps its start and loses its end.
            let ranges = &mut provenance.selection.ranges;
            ranges.retain(|it| Some(&it.dimension) != dimension.as_ref() || it.start > Some(0));
            ranges
                .iter_mut()
                .filter(|it| Some(&it.dimension) == dimension.as_ref())
                .for_each(|it| it.stop = None);
        });
    }
}
