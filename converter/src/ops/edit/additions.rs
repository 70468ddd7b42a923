//! New arrays in a store. Until the change is published they exist only in its record, so readers see them whole or
//! not at all.

use std::collections::HashSet;
use std::ops::ControlFlow;

use super::Edit;
use crate::Result;
use crate::layout::{Layout, LayoutOptions};
use crate::model::{Array, Dataset, Group, ancestors, is_named, join_path};
use crate::source::Source;
use crate::transaction::Amendments;
use crate::transform::derived::Derived;
use crate::transform::pyramid::{LevelCount, Pyramid, PyramidOptions};

impl Edit<'_> {
    /// Whether this change adds the array to the store.
    pub fn is_added(&self, array: usize) -> bool {
        self.intent.amendments.arrays.contains_key(self.stored.folder(array))
    }

    /// Goes on as if the store had these arrays at full resolution, without any chunk. They may lie in new `groups`.
    pub fn add_variables(&mut self, mut arrays: Vec<Array>, groups: &[Group]) -> Result<()> {
        if !self.stored.nodes().any(|(_, is_array)| !is_array) || self.stored.has_nczarr_records() {
            let problem = format!("{} cannot be added to a store of this kind", arrays[0].path);
            return Err(
                self.refusal(problem, "Leave it out with --drop, or convert the store to a new one first.")
            );
        }
        let paths: Vec<_> = arrays.iter().map(|it| it.path.clone()).collect();
        self.amend_provenance(|provenance| {
            let selection = &mut provenance.selection;
            selection.drop.retain(|name| !paths.iter().any(|path| is_named(path, name)));
            if !selection.vars.is_empty() {
                let group = selection.group.as_deref().unwrap_or_default().trim_matches('/');
                selection.vars.extend(paths.iter().map(|path| join_path(group, path)));
            }
        });
        let Some(pyramid) = self.provenance.pyramid.clone() else { return self.add_arrays(arrays, groups) };
        let in_level_0 = |path: &str| if path.is_empty() { "0".into() } else { join_path("0", path) };
        arrays.iter_mut().for_each(|array| array.path = in_level_0(&array.path));
        let groups: Vec<_> =
            groups.iter().map(|it| Group { path: in_level_0(&it.path), ..it.clone() }).collect();
        self.add_arrays(arrays, &groups)?;
        self.add_levels(pyramid, &paths)
    }

    /// Adds the coarser levels of the arrays at `paths`, with the methods that a conversion would choose.
    fn add_levels(&mut self, mut pyramid: Pyramid, paths: &[String]) -> Result<()> {
        let options =
            PyramidOptions { levels: LevelCount::Exactly(pyramid.levels), ..PyramidOptions::default() };
        let axes = format!("y={},x={}", pyramid.y, pyramid.x).parse()?;
        let chosen = options.resolve(&*self.base, &axes, &mut Vec::new())?;
        for path in paths {
            pyramid.methods.extend(chosen.methods.get(path).map(|method| (path.clone(), *method)));
            pyramid.circular.extend(chosen.circular.get(path).cloned());
            pyramid.apart.extend(chosen.apart.get(path).cloned());
        }
        self.amend_provenance(|provenance| provenance.pyramid = Some(pyramid));
        let levels = Derived::new(self.base(), &self.provenance)?;
        let is_wanted = |array: &&Array| {
            array
                .path
                .split_once('/')
                .is_some_and(|(level, path)| level != "0" && paths.iter().any(|it| it == path))
        };
        self.add_arrays(
            levels.dataset().arrays.iter().filter(is_wanted).cloned().collect(),
            &levels.dataset().groups,
        )
    }

    fn add_arrays(&mut self, arrays: Vec<Array>, groups: &[Group]) -> Result<()> {
        let stored = self.stored.clone();
        let mut present: HashSet<_> = stored.dataset().groups.iter().map(|it| it.path.clone()).collect();
        for array in arrays {
            let mut parents: Vec<_> =
                ancestors(array.group()).take_while(|it| !present.contains(*it)).collect();
            self.require_vacant(parents.last().unwrap_or(&&*array.path), &array.path)?;
            while let Some(path) = parents.pop() {
                let attributes = groups.iter().find(|it| it.path == path).map(|it| it.attributes.clone());
                self.intent
                    .amendments
                    .groups
                    .push(Group { path: path.into(), attributes: attributes.unwrap_or_default() });
                present.insert(path.into());
            }
            let layout = self.layout_for(&array)?;
            self.intent.amendments.arrays.insert(array.path.clone(), (array, layout));
        }
        self.reopen()
    }

    /// Refuses a `folder` that holds anything, unless a killed run was adding the same `array` there.
    fn require_vacant(&self, folder: &str, array: &str) -> Result<()> {
        if self.unfinished.as_ref().is_some_and(|(_, it)| it.amendments.arrays.contains_key(array)) {
            return Ok(());
        }
        let mut found = None;
        self.store.list_objects(folder, &mut |object| {
            found = Some(object.key.to_owned());
            ControlFlow::Break(())
        })?;
        found.map_or(Ok(()), |key| {
            let problem = format!("{array} cannot be added, since {key} is in its place");
            Err(self.refusal(
                problem,
                "Move that away, give the variable another name with --rename, or leave it out with --drop.",
            ))
        })
    }

    /// The layout of a stored array on the same grid, since xarray wants those to share their chunks. Without one,
    /// the layout that `auto` gives.
    fn layout_for(&mut self, array: &Array) -> Result<Layout> {
        let stored = self.stored.clone();
        let arrays = stored.dataset().arrays.iter().enumerate();
        let alike = arrays
            .filter(|(_, it)| it.shape == array.shape && it.dimension_names() == array.dimension_names());
        let layouts = alike.filter_map(|(number, it)| Some((it, stored.layout(number)?)));
        let unlikeness = |other: &Array| (other.group() != array.group(), other.data_type != array.data_type);
        if let Some((other, layout)) = layouts.min_by_key(|(other, _)| unlikeness(other)) {
            // Chunks of a month each must go on alike in both.
            self.amend_provenance(|provenance| {
                let level_0 = if provenance.pyramid.is_some() { "0/" } else { "" };
                let periods =
                    other.path.strip_prefix(level_0).and_then(|it| provenance.periods.get(it)).cloned();
                provenance.periods.extend(array.path.strip_prefix(level_0).map(str::to_owned).zip(periods));
            });
            return Ok(layout);
        }
        let options = LayoutOptions { format: self.stored.format(), ..LayoutOptions::default() };
        let alone =
            Dataset { groups: vec![Group::default()], arrays: vec![array.clone()], ..Dataset::default() };
        Ok(options.resolve(&alone)?.remove(0))
    }

    /// Deletes what a killed run has written of arrays that it never published.
    pub(super) fn remove_unpublished(&self, amendments: &Amendments) -> Result<()> {
        let published: HashSet<_> = self.stored.nodes().map(|(folder, _)| folder).collect();
        let mut keys = Vec::new();
        for folder in amendments.arrays.keys().filter(|it| !published.contains(it.as_str())) {
            self.store.list(folder, &mut |key, _| keys.push(key.to_owned()))?;
        }
        keys.iter().try_for_each(|key| self.store.delete(key))?;
        let folders = amendments.arrays.keys().chain(amendments.groups.iter().map(|it| &it.path));
        let mut folders = folders.filter(|it| !published.contains(it.as_str()));
        self.transaction.iter().try_for_each(|transaction| folders.try_for_each(|it| transaction.prune(it)))
    }
}
