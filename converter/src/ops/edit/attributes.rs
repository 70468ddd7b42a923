//! Keeps the attributes true that say what a store covers and where it came from.

use super::keys::{KeyFormat, read_keys};
use super::patch::steps_of;
use super::{Delta, Edit, Incoming, Patch};
use crate::Result;
use crate::join::{Fitted, is_about_blanks};
use crate::model::coverage::{Quantity, date_like};
use crate::model::{Attribute, Attributes, RANGE_ATTRIBUTES, ancestors, join_path};
use crate::source::Source;

impl Edit<'_> {
    /// The path of a node at full resolution in each level of the store.
    fn in_every_level(&self, path: &str) -> Vec<String> {
        let Some(pyramid) = &self.provenance.pyramid else { return vec![path.to_owned()] };
        (0..pyramid.levels)
            .map(|it| join_path(&it.to_string(), path).trim_end_matches('/').to_owned())
            .collect()
    }

    /// Has the change give the nodes at `paths` the attributes `new` in place of `old`.
    fn set_attributes(&mut self, paths: &[String], old: &Attributes, new: &Attributes) {
        let removed = old.keys().filter(|name| !new.contains_key(*name)).map(|name| (name, None));
        let changed = new.iter().filter(|(name, it)| old.get(*name) != Some(it));
        for (name, attribute) in removed.chain(changed.map(|(name, it)| (name, Some(it)))) {
            let changes = paths.iter().map(|path| (path.clone(), name.clone(), attribute.cloned()));
            self.intent.amendments.attributes.extend(changes);
        }
    }

    /// Widens the coverage of each group by that of the sources, and adds their history.
    pub fn merge_group_attributes(&mut self, fitted: &Fitted) {
        for group in &self.base().dataset().groups {
            let paths = self.in_every_level(&group.path);
            self.set_attributes(&paths, &group.attributes, &fitted.group_attributes(group));
        }
    }

    /// Restates the ranges of the arrays that `deltas` change, so that no reader masks the new values.
    pub fn restate_ranges(&mut self, fitted: &Fitted, deltas: &[Delta]) {
        let (base, stored) = (self.base(), self.stored.clone());
        for delta in deltas {
            let Patch { array, from, .. } = delta.patch;
            if self.is_added(array) || !(delta.has_dirty_chunks() || self.has_unfinished_change()) {
                continue;
            }
            let (old, new) = (&base.dataset().arrays[array], &fitted.dataset().arrays[from].attributes);
            if *new == old.attributes {
                continue;
            }
            let paths = self.in_every_level(&old.path);
            // Sums and the coordinates of coarser levels have no ranges.
            let has_range =
                |attributes: &Attributes| RANGE_ATTRIBUTES.iter().any(|it| attributes.contains_key(*it));
            let twins = stored.dataset().arrays.iter().enumerate();
            let twins = twins.filter(|(_, it)| paths.contains(&it.path) && has_range(&it.attributes));
            let folders: Vec<_> = twins.map(|(twin, _)| stored.folder(twin).to_owned()).collect();
            self.set_attributes(&folders, &old.attributes, new);
            self.note(format!(
                "{}: its range attributes are restated or removed, to fit the new values",
                old.path
            ));
        }
    }

    /// Removes the conversion's notes on missing steps, if `deltas` fill any. They name dates, and would be taken for
    /// the store's present state.
    pub fn retire_notes(&mut self, deltas: &[Delta]) {
        if self.unfinished.is_some() || deltas.iter().any(|it| it.filled.count() > 0) {
            let outdated = self.stored.notes().iter().filter(|it| is_about_blanks(&it.reason));
            self.intent.amendments.outdated_notes = outdated.cloned().collect();
        }
    }

    /// Restates `time_coverage_start` and the like where `deltas` move an end of a time axis.
    pub fn restate_coverage(&mut self, incoming: &Incoming, deltas: &[Delta]) -> Result<()> {
        let (base, fitted) = (self.base(), &*incoming.fitted);
        for Delta { patch, .. } in deltas.iter().filter(|it| it.difference.is_some()) {
            let axis = &base.dataset().arrays[patch.array];
            let format = KeyFormat::of(axis);
            if !(axis.is_index_coordinate() && format.is_time()) {
                continue;
            }
            let old = read_keys(&*base, patch.array, 0..axis.shape[0])?;
            let mut new = old.clone();
            for it in patch.placements_in(&patch.region) {
                let keys = read_keys(fitted, patch.from, it.origin[0]..it.origin[0] + it.region.shape[0])?;
                steps_of(&it.region, Some(0)).zip(keys).for_each(|(step, key)| new[step as usize] = key);
            }
            let [old, new] = [&old, &new].map(|keys| {
                let dated = || keys.iter().filter_map(|key| Some((format.number(key)?, key)));
                let ends = [dated().min_by(|a, b| a.0.order(b.0)), dated().max_by(|a, b| a.0.order(b.0))];
                ends.map(|end| end.map(|(_, key)| format.show(key)))
            });
            for group in
                base.dataset().groups.iter().filter(|it| ancestors(axis.group()).any(|path| path == it.path))
            {
                // The sources' own statement is the better one, if they give the whole axis and have changed it too.
                let own = fitted.dataset().groups.iter().find(|it| it.path == group.path);
                let own = own.filter(|_| patch.region.shape == axis.shape).map(|it| &it.attributes);
                let restated = |name: &str, date: Option<&String>| -> Option<Attribute> {
                    let before = group.attributes.get(name)?;
                    own.and_then(|it| it.get(name))
                        .filter(|it| *it != before)
                        .cloned()
                        .or_else(|| date_like(before, date?))
                };
                let mut attributes = group.attributes.clone();
                for side in (0..2).filter(|&side| old[side] != new[side]) {
                    Quantity::Time.dependents()[side]
                        .iter()
                        .for_each(|name| _ = attributes.shift_remove(name));
                    for &name in Quantity::Time.limits()[side] {
                        match restated(name, new[side].as_ref()) {
                            Some(attribute) => _ = attributes.insert(name.into(), attribute),
                            None => _ = attributes.shift_remove(name),
                        }
                    }
                }
                self.set_attributes(&self.in_every_level(&group.path), &group.attributes, &attributes);
            }
        }
        Ok(())
    }
}
