//! Names that a store cannot hold are replaced, so that none escapes it or collides.

use std::collections::{HashMap, HashSet};

use super::references::{self, NAMING_DIMENSIONS, meanings, naming_attributes};
use super::{Attribute, Attributes, Dataset, Finding, join_path, split_path};

/// The attribute in which a renamed node keeps the name that it had.
pub const ORIGINAL_NAME: &str = "zarrsmith_original_name";
const METADATA_KEYS: [&str; 5] = ["zarr.json", ".zarray", ".zgroup", ".zattrs", ".zmetadata"];
/// How the names of our own folder and temporary files start. A finished store is cleared of them.
const OWN_PREFIX: &str = ".zarrsmith";
/// What common file systems allow in one name.
const LONGEST_NAME: usize = 255;
/// zarr-python reads a backslash as a slash.
fn is_forbidden(character: char) -> bool {
    character == '\\' || character.is_control()
}

/// A name for `name` that every store can hold, or none if it needs no other.
fn replacement(name: &str) -> Option<String> {
    let reserved =
        name.chars().all(|it| it == '.') || METADATA_KEYS.iter().any(|it| it.eq_ignore_ascii_case(name));
    let stem = match reserved || name.to_lowercase().starts_with(OWN_PREFIX) {
        true => format!("renamed_{}", name.replace('.', "_")),
        false if name.len() > LONGEST_NAME || name.contains(is_forbidden) => name.to_owned(),
        false => return None,
    };
    let room_for_a_suffix = stem.floor_char_boundary(LONGEST_NAME - 15);
    Some(stem[..room_for_a_suffix].replace(is_forbidden, "_"))
}

struct Renamer {
    taken: HashSet<String>,
    /// From the source's path to the store's, for each node that moved.
    moved: HashMap<String, String>,
    folded: HashMap<String, String>,
    notes: Vec<Finding>,
}

impl Renamer {
    fn rename(&mut self, path: &mut String, attributes: &mut Attributes) {
        let (parent, name) = split_path(path);
        let new_parent = self.moved.get(parent).map_or(parent, String::as_str);
        let mut new_name = name.to_owned();
        if let Some(stem) = replacement(name) {
            new_name.clone_from(&stem);
            let mut attempt = 1;
            while !self.taken.insert(join_path(parent, &new_name).to_lowercase()) {
                attempt += 1;
                new_name = format!("{stem}_{attempt}");
            }
            let original = attributes.entry(ORIGINAL_NAME.into()).or_insert_with(|| Attribute::untyped(name));
            let reason = format!("renamed from {}, which a Zarr store cannot hold", original.value);
            self.notes.push(Finding::remark(&join_path(new_parent, &new_name), reason));
        }
        let new_path = join_path(new_parent, &new_name);
        if new_name.starts_with("__") {
            let reason =
                "Zarr v3 reserves names that start with __; kept, as AnnData and xarray look for them";
            self.notes.push(Finding::remark(&new_path, reason));
        }
        if let Some(twin) = self.folded.insert(new_path.to_lowercase(), new_path.clone()) {
            let reason =
                format!("differs from {twin} only in case: keep the store on a disk that tells cases apart");
            self.notes.push(Finding::new(&new_path, reason));
        }
        if new_path != *path {
            self.moved.insert(std::mem::replace(path, new_path.clone()), new_path);
        }
    }

    /// The new reference to the node that `name` meant inside `group`, if that node was renamed.
    fn new_name(&self, group: &str, name: &str) -> Option<String> {
        // A classic file can have a slash in a variable's name. Its path holds a backslash there.
        if let Some(path) = meanings(group, &name.replace('/', "\\")).find_map(|it| self.moved.get(&it)) {
            return Some(split_path(path).1.to_owned());
        }
        meanings(group, name).find_map(|it| self.moved.get(&it)).map(|path| format!("/{path}"))
    }
}

impl Dataset {
    /// Whether [`Self::make_names_safe`] has nothing to rename and nothing to note.
    pub(crate) fn has_safe_names(&self) -> bool {
        let mut folded = HashSet::new();
        let mut paths =
            self.groups.iter().skip(1).map(|it| &it.path).chain(self.arrays.iter().map(|it| &it.path));
        paths.all(|path| {
            let name = split_path(path).1;
            replacement(name).is_none() && !name.starts_with("__") && folded.insert(path.to_lowercase())
        })
    }

    /// Renames the nodes whose names a store cannot hold, recording each original in an attribute.
    /// Dimensions and CF references follow the variable that they name.
    pub fn make_names_safe(&mut self) {
        let paths = self.groups.iter().map(|it| &it.path).chain(self.arrays.iter().map(|it| &it.path));
        let taken = paths.map(|path| path.to_lowercase()).collect();
        let mut renamer = Renamer { taken, moved: HashMap::new(), folded: HashMap::new(), notes: Vec::new() };
        let old_groups: Vec<_> = self.arrays.iter().map(|array| array.group().to_owned()).collect();
        for group in self.groups.iter_mut().skip(1) {
            renamer.rename(&mut group.path, &mut group.attributes);
        }
        for array in &mut self.arrays {
            renamer.rename(&mut array.path, &mut array.attributes);
        }
        for (array, group) in self.arrays.iter_mut().zip(&old_groups).filter(|_| !renamer.moved.is_empty()) {
            let follow = |name: &str| renamer.new_name(group, name).unwrap_or_else(|| name.to_owned());
            for dimension in &mut array.dimensions {
                dimension.name = follow(&dimension.name);
            }
            for key in naming_attributes().chain(NAMING_DIMENSIONS) {
                references::rewrite(&mut array.attributes, key, |name| renamer.new_name(group, name));
            }
        }
        self.notes.append(&mut renamer.notes);
    }
}
