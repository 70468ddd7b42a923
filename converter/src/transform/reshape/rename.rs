//! `--rename`: all names change at once, so two can be swapped.

use std::collections::{HashMap, HashSet};

use serde_json::Value;

use super::Reshaper;
use crate::model::references::{self, Lookup, NAMING_DIMENSIONS, meanings, naming_attributes};
use crate::model::{Attribute, Attributes, Dataset, Rename, ancestors, join_path, split_path};
use crate::{Error, Result};

struct Renamer<'a> {
    renames: &'a [Rename],
    /// By old path, the new name of each variable. None if it keeps its name.
    variables: HashMap<String, Option<&'a str>>,
    /// The new name of a dimension whose coordinate was renamed by its path, by that path.
    dimensions: HashMap<String, &'a str>,
}

pub(super) fn apply(reshaper: &Reshaper, dataset: &mut Dataset) -> Result<()> {
    let renames = &reshaper.reshaping.rename[..];
    if renames.is_empty() {
        return Ok(());
    }
    let paths =
        || dataset.arrays.iter().map(|it| &it.path).chain(dataset.unsupported.iter().map(|it| &it.path));
    for rename in renames {
        let is_dimension = || dataset.arrays.iter().any(|it| it.axis_of(&rename.old).is_some());
        if paths().any(|path| reshaper.means(&rename.old, path)) || is_dimension() {
            reshaper.mark_used("--rename", rename);
        }
    }
    let new_name =
        |path: &str| renames.iter().rfind(|it| reshaper.means(&it.old, path)).map(|it| it.new.as_str());
    let variables: HashMap<_, _> = paths().map(|path| (path.clone(), new_name(path))).collect();
    let coordinates = dataset.arrays.iter().filter(|it| it.is_index_coordinate());
    let dimensions = coordinates.filter_map(|it| Some((it.path.clone(), new_name(&it.path)?))).collect();
    let renamer = Renamer { renames, variables, dimensions };
    renamer.check(dataset)?;

    for group in &mut dataset.groups {
        renamer.follow(&group.path, &mut group.attributes);
    }
    for array in &mut dataset.arrays {
        let group = array.group().to_owned();
        renamer.follow(&group, &mut array.attributes);
        for dimension in &mut array.dimensions {
            dimension.name = renamer.dimension(&group, &dimension.name).unwrap_or(&dimension.name).to_owned();
        }
        array.path = renamer.path(&array.path);
    }
    for finding in dataset.unsupported.iter_mut().chain(&mut dataset.notes) {
        finding.path = renamer.path(&finding.path);
    }
    Ok(())
}

impl<'a> Renamer<'a> {
    fn path(&self, old: &str) -> String {
        let name = self.variables.get(old).copied().flatten();
        name.map_or_else(|| old.to_owned(), |name| join_path(split_path(old).0, name))
    }

    fn bare(&self, name: &str) -> Option<&'a str> {
        self.renames.iter().rfind(|it| it.old == name).map(|it| it.new.as_str())
    }

    /// The new name of the dimension `name` of an array in `group`.
    fn dimension(&self, group: &str, name: &str) -> Option<&'a str> {
        let nearest =
            ancestors(group).map(|it| join_path(it, name)).find(|it| self.variables.contains_key(it));
        nearest.and_then(|path| self.dimensions.get(&path).copied()).or_else(|| self.bare(name))
    }

    /// The new form of a reference to a variable. One that this file lacks may be in another file of the series.
    fn reference(&self, group: &str, name: &str) -> Option<String> {
        let old = split_path(name).1;
        let new = meanings(group, name)
            .find_map(|it| self.variables.get(&it).copied())
            .unwrap_or(self.bare(old))?;
        Some(format!("{}{new}", &name[..name.len() - old.len()]))
    }

    /// Rewrites the attributes of a node in `group` that name variables or dimensions.
    fn follow(&self, group: &str, attributes: &mut Attributes) {
        let dimension = |name: &str| self.dimension(group, name).map(str::to_owned);
        for key in naming_attributes().chain(["external_variables", "quantization"]) {
            references::rewrite(attributes, key, |name| self.reference(group, name));
        }
        for key in NAMING_DIMENSIONS.into_iter().chain(["cell_methods"]) {
            references::rewrite(attributes, key, dimension);
        }
        if let Some(Value::Array(old)) = attributes.get("spatial:dimensions").map(|it| &it.value) {
            let follow =
                |name: &Value| name.as_str().and_then(dimension).map_or_else(|| name.clone(), Value::from);
            let new: Vec<_> = old.iter().map(follow).collect();
            attributes.insert("spatial:dimensions".into(), Attribute::untyped(new));
        }
    }

    /// Fails if two nodes, or two dimensions that cannot be one, would share a name.
    fn check(&self, dataset: &Dataset) -> Result<()> {
        let collision = |what: String| {
            Err(Error::Usage(format!("--rename: {what}. Choose another name, or rename that one too.")))
        };
        let mut taken: HashSet<_> = dataset.groups.iter().map(|it| it.path.clone()).collect();
        taken.extend(self.variables.iter().filter(|(_, new)| new.is_none()).map(|(path, _)| path.clone()));
        let paths =
            dataset.arrays.iter().map(|it| &it.path).chain(dataset.unsupported.iter().map(|it| &it.path));
        for old in paths.filter(|it| self.variables[*it].is_some()) {
            if !taken.insert(self.path(old)) {
                return collision(format!(
                    "{old} cannot become {}, as the file has that already",
                    self.path(old)
                ));
            }
        }
        let (lookup, mut known) = (Lookup::new(dataset), HashMap::new());
        for array in &dataset.arrays {
            let mut own = HashMap::new();
            for (axis, old) in array.dimensions.iter().map(|it| it.name.as_str()).enumerate() {
                let new = self.dimension(array.group(), old).unwrap_or(old);
                let (other, length) = *known.entry((array.group(), new)).or_insert((old, array.shape[axis]));
                let is_repeated = *own.entry(new).or_insert(old) != old;
                let has_coordinate = |name| lookup.find(array.group(), name).is_some();
                if other != old
                    && (is_repeated
                        || length != array.shape[axis]
                        || [old, other].into_iter().all(has_coordinate))
                {
                    return collision(format!(
                        "the dimensions {old} and {other} differ, and would both be {new}"
                    ));
                }
            }
        }
        Ok(())
    }
}
