//! Puts the arrays of split datasets into a file's description, under names that nothing else has.

use std::collections::{HashMap, HashSet};

use super::split::{Leaf, Way};
use crate::model::{
    Array, Attribute, Dataset, FILL_VALUE, Finding, Group, Holds, Mapping, SOURCE_FILL_VALUE, ancestors,
    join_path, source_fill_value,
};
use crate::source::index::Variable;

/// The arrays of each split dataset, by the number of the array that stands for it.
pub type Splits = HashMap<usize, Vec<Leaf>>;

/// Replaces each array that stands for a split dataset, and whose axes have their names.
pub fn insert(mut splits: Splits, dataset: &mut Dataset, variables: &mut Vec<Variable>) {
    if splits.is_empty() {
        return;
    }
    let arrays = std::mem::take(&mut dataset.arrays);
    let others =
        dataset.groups.iter().map(|it| &it.path).chain(dataset.unsupported.iter().map(|it| &it.path));
    let paths: HashSet<_> = arrays.iter().map(|it| &it.path).chain(others).cloned().collect();
    let axes = arrays.iter().flat_map(Array::dimension_names);
    let dimensions = axes.chain(arrays.iter().map(|it| it.name().to_owned())).collect();
    let mut names = Names { paths, dimensions };
    for (number, (whole, stored)) in arrays.into_iter().zip(std::mem::take(variables)).enumerate() {
        let Some(leaves) = splits.remove(&number) else {
            dataset.arrays.push(whole);
            variables.push(stored);
            continue;
        };
        let mut namer = Namer { names: &mut names, whole, axes: HashMap::new() };
        namer.keep_fill_value(&leaves);
        if leaves.iter().any(|it| !it.way.fields.is_empty()) {
            dataset.groups.push(namer.group());
        }
        for leaf in leaves {
            let (array, variable) = namer.name(leaf, &mut dataset.notes);
            dataset.arrays.push(array);
            variables.push(Variable { file: stored.file, ..variable });
        }
    }
}

/// What is taken in a file.
struct Names {
    paths: HashSet<String>,
    /// The names of all dimensions and arrays. xarray wants a name to have one length in a group and those below it,
    /// and a join or a selection knows a dimension by its name alone.
    dimensions: HashSet<String>,
}

/// `name`, with as many underscores after it as make it new among `taken`.
fn claim(taken: &mut HashSet<String>, mut name: String) -> String {
    while !taken.insert(name.clone()) {
        name.push('_');
    }
    name
}

/// Names the arrays of one dataset.
struct Namer<'a> {
    names: &'a mut Names,
    whole: Array,
    /// The name of each new axis, by the fields before it and its word.
    axes: HashMap<(Vec<String>, String), String>,
}

impl Namer<'_> {
    /// Only a plain `_FillValue` can mask the values of ragged rows. One of the dataset's own type is kept as text.
    fn keep_fill_value(&mut self, leaves: &[Leaf]) {
        let has_values = leaves.iter().any(|it| it.holds == Holds::Values && it.way.fields.is_empty());
        let attributes = &mut self.whole.attributes;
        if attributes.get(FILL_VALUE).is_some_and(|it| it.scalar.is_none() || !has_values) {
            let fill = attributes.shift_remove(FILL_VALUE);
            attributes.extend(fill.map(|it| (SOURCE_FILL_VALUE.into(), source_fill_value(it))));
        }
    }

    fn mapping(&self, fields: Vec<String>, holds: Holds) -> Mapping {
        Mapping { dataset: self.whole.name().to_owned(), fields, holds }
    }

    /// The group that stands for a record.
    fn group(&self) -> Group {
        let mut attributes = self.whole.attributes.clone();
        self.mapping(Vec::new(), Holds::Fields).record_in(&mut attributes);
        Group { path: self.whole.path.clone(), attributes }
    }

    fn name(&mut self, leaf: Leaf, notes: &mut Vec<Finding>) -> (Array, Variable) {
        let Leaf { way, holds, mut array, variable, lost_references } = leaf;
        let fields = way.names(way.fields.len());
        let suffix = match holds {
            Holds::Counts => format!("_{}", numbered("count", &way.rows, fields.len())),
            Holds::Selections => "_selection".into(),
            _ => String::new(),
        };
        if fields.is_empty() && suffix.is_empty() {
            array.path.clone_from(&self.whole.path);
            array.attributes.extend(self.whole.attributes.clone());
        } else {
            array.path = self.path(&fields, &suffix, notes);
        }

        let outer = array.shape.len() - way.axes.len();
        match way.rows.split_last() {
            Some((&before, rows)) => array.dimensions[0].name = self.samples(&way, rows, before),
            None => {
                array.shape[..outer].copy_from_slice(&self.whole.shape);
                array.dimensions[..outer].clone_from_slice(&self.whole.dimensions);
            }
        }
        for (position, &(_, before)) in way.axes.iter().enumerate() {
            let is_last = position + 1 == way.axes.len();
            let word = match holds == Holds::Bytes && is_last {
                true => "byte".into(),
                false => format!("dim_{}", way.axes[..position].iter().filter(|it| it.1 == before).count()),
            };
            // An array of rows of arrays has axes of the same field on both sides of the row.
            let is_in_row = way.rows.last().is_some_and(|it| *it == before) && word != "byte";
            let row = is_in_row.then(|| numbered("sample", &way.rows[..way.rows.len() - 1], before) + "_");
            array.dimensions[outer + position].name =
                self.axis(way.names(before), row.unwrap_or_default() + &word);
        }
        if holds == Holds::Counts {
            let samples = self.samples(&way, &way.rows, fields.len());
            array.attributes.insert("sample_dimension".into(), Attribute::untyped(samples));
        }
        if lost_references > 0 {
            let reason = format!(
                "references that lead to no group or dataset, as when their target was deleted: {lost_references}; they are empty in the store"
            );
            notes.push(Finding::new(&array.path, reason));
        }
        self.mapping(fields, holds).record_in(&mut array.attributes);
        (array, variable)
    }

    fn path(&mut self, fields: &[String], suffix: &str, notes: &mut Vec<Finding>) -> String {
        // A backslash stands for a slash until names are made safe.
        let name = fields.join(".").replace('/', "\\") + suffix;
        let wanted = match fields.is_empty() {
            true => format!("{}{suffix}", self.whole.path),
            false => join_path(&self.whole.path, &name),
        };
        // xarray would take the field for a second coordinate of its dimension, and refuse to align the two.
        let is_above = |group| self.names.paths.contains(&join_path(group, &name));
        if !fields.is_empty()
            && self.whole.axis_of(&name).is_some()
            && ancestors(self.whole.group()).any(is_above)
        {
            self.names.paths.insert(wanted.clone());
        }
        let path = claim(&mut self.names.paths, wanted.clone());
        if path != wanted {
            notes.push(Finding::remark(
                &path,
                format!("has this name because {wanted} would clash with another"),
            ));
        }
        path
    }

    /// The dimension of the samples in a row that lies inside `rows`, and after the first `before` fields of `way`.
    fn samples(&mut self, way: &Way, rows: &[usize], before: usize) -> String {
        self.axis(way.names(before), numbered("sample", rows, before))
    }

    fn axis(&mut self, fields: Vec<String>, word: String) -> String {
        let Self { names, whole, axes } = self;
        let new = |(fields, word): &(Vec<String>, String)| {
            let parts = [&whole.path].into_iter().chain(fields).chain([word]);
            let name = parts.map(String::as_str).collect::<Vec<_>>().join("_");
            claim(&mut names.dimensions, name.replace(|it: char| !it.is_alphanumeric(), "_"))
        };
        axes.entry((fields, word)).or_insert_with_key(new).clone()
    }
}

/// `word` for the outermost row of a field, and `word2` and so on for those inside it.
fn numbered(word: &str, rows: &[usize], fields: usize) -> String {
    match rows.iter().filter(|it| **it == fields).count() {
        0 => word.into(),
        outer => format!("{word}{}", outer + 1),
    }
}
