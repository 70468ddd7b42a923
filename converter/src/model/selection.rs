//! Which part of a dataset to take: a group, some variables, ranges of indices.

use std::collections::{HashMap, HashSet};
use std::ops::Range;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use super::references::{PLACING, is_count, is_index, meanings, named_in};
use super::{Array, Dataset, Finding, Group, ancestors, is_named, join_path, split_path};
use crate::{Error, Result};

/// What to take from a source. The default is everything.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Selection {
    /// The group that becomes the root.
    pub group: Option<String>,
    /// Variables or groups to keep, with the coordinates that they need. Empty means all.
    pub vars: Vec<String>,
    /// Variables or groups to leave out.
    pub drop: Vec<String>,
    pub ranges: Vec<IndexRange>,
    /// The paths of variables that a store lacks, since they could not be converted when it was made. They are left
    /// out, and the source need not have them.
    #[serde(skip)]
    pub skipped: Vec<String>,
}

/// A half-open range of indices along a dimension, as in Python: `time=0:24`, `time=-3:`, `time=7`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct IndexRange {
    pub dimension: String,
    pub start: Option<i64>,
    pub stop: Option<i64>,
}

/// Which array of the source a selected one is.
#[derive(Clone, Debug)]
pub struct SelectedArray {
    /// The index of the source's array.
    pub array: usize,
}

impl FromStr for IndexRange {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let bound =
            |text: &str| if text.trim().is_empty() { Some(None) } else { text.trim().parse().ok().map(Some) };
        let parse = || {
            let (dimension, range) = text.rsplit_once('=')?;
            let (start, stop) = match range.split_once(':') {
                Some((start, stop)) => (bound(start)?, bound(stop)?),
                None => {
                    let index: i64 = bound(range)??;
                    (Some(index), Some(index.checked_add(1)?).filter(|&stop| stop != 0))
                }
            };
            Some(Self { dimension: dimension.trim().to_owned(), start, stop })
        };
        parse().ok_or_else(|| {
            Error::Usage(
                "write DIMENSION=START:STOP with whole-number indices and no step, as in time=0:24. For values and dates there is --sel".into(),
            )
        })
    }
}

impl IndexRange {
    /// The indices along an axis of `length`, unless they are none or run past its end.
    pub fn resolve(&self, length: u64) -> Option<Range<u64>> {
        let place =
            |index: i64| if index < 0 { length.checked_add_signed(index) } else { Some(index as u64) };
        let range = self.start.map_or(Some(0), place)?..self.stop.map_or(Some(length), place)?;
        (range.start < range.end && range.end <= length).then_some(range)
    }
}

impl Selection {
    /// The description of the selected part, and where each of its arrays comes from. What follows from the values
    /// of ragged arrays is left to the view that reads them.
    pub fn apply(&self, source: &Dataset) -> Result<(Dataset, Vec<SelectedArray>)> {
        let root = self.group.as_deref().unwrap_or_default().trim_matches('/');
        if !source.groups.iter().any(|group| group.path == root) {
            let known = source.groups.iter().skip(1).map(|group| group.path.as_str());
            return Err(Error::unknown_name("group", root, "--group", known));
        }
        let chooser = Chooser { selection: self, root };
        chooser.check_names(source)?;

        let mut dataset = Dataset { format: source.format.clone(), ..Dataset::default() };
        let (mut origins, new_paths) = (Vec::new(), chooser.variables(source));
        for (index, array) in source.arrays.iter().enumerate() {
            let Some(&path) = new_paths.get(array.path.as_str()) else { continue };
            let array = Array { path: path.to_owned(), ..array.clone() };
            origins.push(SelectedArray { array: index });
            dataset.arrays.push(array);
        }
        let parents: HashSet<_> = dataset.arrays.iter().flat_map(|array| ancestors(array.group())).collect();
        let mut kept: HashSet<_> = parents.into_iter().map(str::to_owned).chain([String::new()]).collect();
        for path in
            source.groups.iter().filter_map(|it| chooser.relative(&it.path)).filter(|it| chooser.wants(it))
        {
            kept.extend(ancestors(path).map(str::to_owned));
        }
        for group in &source.groups {
            if let Some(path) = chooser.relative(&group.path).filter(|path| kept.contains(*path)) {
                dataset.groups.push(Group { path: path.to_owned(), attributes: group.attributes.clone() });
            }
        }
        let findings = |all: &[Finding]| {
            let moved = |it: &Finding| {
                let inside =
                    || chooser.relative(&it.path).filter(|path| chooser.wants(path) || kept.contains(*path));
                let mut moved = it.clone();
                moved.path = new_paths.get(it.path.as_str()).copied().or_else(inside)?.to_owned();
                Some(moved)
            };
            all.iter().filter_map(moved).collect()
        };
        (dataset.unsupported, dataset.notes) = (findings(&source.unsupported), findings(&source.notes));
        self.check_ranges(&dataset)?;
        for array in &mut dataset.arrays {
            for axis in 0..array.shape.len() {
                if let Some(indices) = self.indices(array, axis)? {
                    array.shape[axis] = indices.end - indices.start;
                }
            }
        }
        Ok((dataset, origins))
    }

    /// The arrays that are dropped although they tie what is `selected` to other dimensions: the counts and indices of
    /// ragged arrays, and the lists of gathered ones. A cut of those dimensions must still follow them.
    pub(crate) fn dropped_links(
        &self,
        source: &Dataset,
        selected: &Dataset,
    ) -> Result<Vec<(Array, SelectedArray)>> {
        let is_list = |it: &Array| it.attributes.contains_key("compress") && it.shape.len() == 1;
        let is_link = |it: &Array| is_count(it) || is_index(it) || is_list(it);
        if self.drop.is_empty() || !source.arrays.iter().any(is_link) {
            return Ok(Vec::new());
        }
        let (all, origins) = Self { drop: Vec::new(), ranges: Vec::new(), ..self.clone() }.apply(source)?;
        let is_dropped = |it: &Array| is_link(it) && selected.arrays.iter().all(|kept| kept.path != it.path);
        let mut dropped: Vec<_> =
            all.arrays.into_iter().zip(origins).filter(|(it, _)| is_dropped(it)).collect();
        let mut links = Vec::<(Array, _)>::new();
        let ties = |link: &Array, array: &Array| match is_list(link) {
            true => array.axis_of(&link.dimensions[0].name).is_some(),
            false => is_needed_by(link, array),
        };
        while let Some(position) = dropped.iter().position(|(link, _)| {
            selected.arrays.iter().chain(links.iter().map(|it| &it.0)).any(|array| ties(link, array))
        }) {
            links.push(dropped.remove(position));
        }
        Ok(links)
    }

    /// Fails if a range names a dimension that `dataset` lacks, or one that another range names.
    pub(crate) fn check_ranges(&self, dataset: &Dataset) -> Result<()> {
        for (position, IndexRange { dimension, .. }) in self.ranges.iter().enumerate() {
            dataset.require_dimension(dimension, "--select")?;
            if self.ranges[..position].iter().any(|earlier| earlier.dimension == *dimension) {
                return Err(Error::Usage(format!(
                    "--select names {dimension} twice. Give one range for it."
                )));
            }
        }
        Ok(())
    }

    /// The indices to take along an axis of `array`, if there is a range for its dimension.
    pub(crate) fn indices(&self, array: &Array, axis: usize) -> Result<Option<Range<u64>>> {
        let (name, length) = (&array.dimensions[axis].name, array.shape[axis]);
        let Some(range) = self.ranges.iter().find(|it| it.dimension == *name) else { return Ok(None) };
        range.resolve(length).map(Some).ok_or_else(|| {
            Error::Usage(format!(
                "--select: the range of indices for {name} is empty or runs past the end of variable {}. Stay within {name}=0:{length}, or choose by value with --sel {name}=FROM..TO.",
                array.path
            ))
        })
    }
}

struct Chooser<'a> {
    selection: &'a Selection,
    root: &'a str,
}

impl Chooser<'_> {
    /// A source's path as seen from the new root, unless it lies outside.
    fn relative<'p>(&self, path: &'p str) -> Option<&'p str> {
        let rest = path.strip_prefix(self.root)?;
        if self.root.is_empty() || rest.is_empty() { Some(rest) } else { rest.strip_prefix('/') }
    }

    fn means(&self, name: &str, path: &str) -> bool {
        is_named(path, name) || join_path(self.root, path) == name.trim_matches('/')
    }

    fn is_listed(&self, names: &[String], path: &str) -> bool {
        ancestors(path).any(|node| !node.is_empty() && names.iter().any(|name| self.means(name, node)))
    }

    fn wants(&self, path: &str) -> bool {
        self.wants_part(path, path)
    }

    /// Whether the array at `path` is wanted, which is also named by the path of the dataset that it is a part of.
    fn wants_part(&self, path: &str, whole: &str) -> bool {
        let vars = &self.selection.vars;
        (vars.is_empty() || [path, whole].iter().any(|it| self.is_listed(vars, it)))
            && !self.is_dropped(path)
            && (whole == path || !self.is_dropped(whole))
    }

    fn is_dropped(&self, path: &str) -> bool {
        let Selection { drop, skipped, .. } = self.selection;
        self.is_listed(drop, path) || ancestors(path).any(|node| skipped.iter().any(|it| it == node))
    }

    fn check_names(&self, source: &Dataset) -> Result<()> {
        let paths = (source.arrays.iter().map(|it| &it.path))
            .chain(source.unsupported.iter().map(|it| &it.path))
            .chain(source.groups.iter().map(|it| &it.path));
        let known: Vec<_> =
            paths.filter_map(|path| self.relative(path)).filter(|it| !it.is_empty()).collect();
        for (flag, names) in [("--vars", &self.selection.vars), ("--drop", &self.selection.drop)] {
            if let Some(name) = names.iter().find(|name| !known.iter().any(|path| self.means(name, path))) {
                return Err(Error::unknown_name("variable", name, flag, known));
            }
        }
        Ok(())
    }

    /// The new path of each wanted variable and of those that they refer to, supported or not, by the old one.
    fn variables<'s>(&self, source: &'s Dataset) -> HashMap<&'s str, &'s str> {
        let unsupported = source.unsupported.iter().map(|it| (it.path.as_str(), None));
        let all: HashMap<_, _> =
            source.arrays.iter().map(|it| (it.path.as_str(), Some(it))).chain(unsupported).collect();
        let nodes = all.keys().copied().chain(source.groups.iter().map(|it| it.path.as_str()));
        let mut taken: HashSet<_> = nodes.filter_map(|path| self.relative(path)).collect();
        let wanted = |path: &'s str| {
            let (inside, whole) = (self.relative(path)?, all[path].and_then(Array::split_from));
            let whole = whole.as_deref().and_then(|it| self.relative(it)).unwrap_or(inside);
            self.wants_part(inside, whole).then_some((path, inside))
        };
        let mut paths: HashMap<_, _> = all.keys().copied().filter_map(wanted).collect();
        let mut pending: Vec<_> = source.arrays.iter().filter(|it| paths.contains_key(&*it.path)).collect();
        let is_structural =
            |it: &&Array| is_count(it) || is_index(it) || it.attributes.contains_key("cf_role");
        let is_missing = |it: &&Array| !paths.contains_key(&*it.path);
        let ragged: Vec<_> = source.arrays.iter().filter(is_structural).filter(is_missing).collect();
        while let Some(array) = pending.pop() {
            let keys = PLACING.iter().chain(&["instance_dimension", "compress"]);
            let referred = keys.flat_map(|key| named_in(&array.attributes, key));
            let named = (array.dimensions.iter().map(|it| it.name.as_str()).chain(referred))
                .map(|name| meanings(array.group(), name).find_map(|it| all.get_key_value(it.as_str())));
            let linked = ragged.iter().filter(|it| is_needed_by(it, array));
            for found in named.chain(linked.map(|it| all.get_key_value(it.path.as_str()))) {
                let Some((&old_path, &other)) = found.filter(|(path, _)| !paths.contains_key(*path)) else {
                    continue;
                };
                if other.is_some_and(|other| !agree_in_lengths(array, other)) {
                    continue;
                }
                // A coordinate from above the new root moves into it.
                let inherited = || Some(split_path(old_path).1).filter(|name| taken.insert(name));
                let path = self.relative(old_path).or_else(inherited);
                if let Some(path) = path.filter(|it| !self.is_dropped(it)) {
                    paths.insert(old_path, path);
                    pending.extend(other);
                }
            }
        }
        paths
    }
}

/// Whether `array` is part of a ragged array, and `other` tells its stations or trajectories apart: as the count or
/// index variable of its samples, or as the identifier of the instances that `array` counts or points to.
fn is_needed_by(other: &Array, array: &Array) -> bool {
    let names = |it: &Array, key, dimension: &str| it.text_attribute(key).map(str::trim) == Some(dimension);
    let first = other.dimensions.first().map_or("", |it| it.name.as_str());
    let is_linked = match () {
        () if is_count(other) => array.dimensions.iter().any(|it| names(other, "sample_dimension", &it.name)),
        () if is_index(other) => array.axis_of(first).is_some(),
        () => {
            (is_count(array) && array.axis_of(first).is_some()) || names(array, "instance_dimension", first)
        }
    };
    is_linked && ancestors(array.group()).any(|group| group == other.group())
}

/// A group can have its own dimension with the name of one above it.
fn agree_in_lengths(array: &Array, other: &Array) -> bool {
    let mut axes = other.dimensions.iter().zip(&other.shape);
    axes.all(|(dimension, length)| array.length_along(&dimension.name).is_none_or(|own| own == *length))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ranges_read_as_in_python_but_never_clip() {
        let resolve = |text: &str| text.parse::<IndexRange>().unwrap().resolve(10);
        assert_eq!(resolve("t=2:5"), Some(2..5));
        assert_eq!(resolve("t = :4"), Some(0..4));
        assert_eq!(resolve("t=-3:"), Some(7..10));
        assert_eq!(resolve("t=-1"), Some(9..10));
        assert_eq!(resolve("t=0:11"), None);
        assert_eq!(resolve("t=5:5"), None);
        assert!("t=0:9:2".parse::<IndexRange>().is_err());
    }
}
