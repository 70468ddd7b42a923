//! HDF5 files, NetCDF-4 among them.
//!
//! NetCDF-4 is described from its HDF5 objects and not through netCDF-C, which hides the chunk index and
//! passes over variables that it does not understand.

mod allowed;
mod attributes;
mod dimensions;
mod direct;
mod element;
mod elsewhere;
mod ffi;
mod library;
mod open_files;
mod variable;
mod walk;

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use allowed::AllowedFolders;
use attributes::AttributeReader;
use dimensions::Hints;
use ffi::{Called, Kind, Object};
use variable::Variable;
use walk::Tree;

use super::{Access, ArrayReader, Reach, ReadPath, Source, Stamp, limits};
use crate::error::Place;
use crate::layout::Region;
use crate::model::block::{Scratch, Window};
use crate::model::{Array, Dataset, Finding, Group, Rounding, split_path};
use crate::{Error, Result};

/// Whose conventions a file follows.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Flavour {
    NetCdf,
    Plain,
}

/// Why a node cannot be described.
enum Failure {
    Damaged(String),
    LargeAttribute(String),
}

impl From<String> for Failure {
    fn from(problem: String) -> Self {
        Self::Damaged(problem)
    }
}

pub(super) struct Hdf5Source {
    path: PathBuf,
    /// The file's own, then those of the files that it takes data from.
    stamps: Vec<Stamp>,
    root: Arc<Object>,
    dataset: Dataset,
    variables: Vec<Variable>,
}

impl Hdf5Source {
    pub fn open(path: &Path, reach: Reach) -> Result<Self> {
        let (place, stamp) = (Place::file(path.display()), Stamp::of_file(path)?);
        let root = Object::open_file(path).map_err(|problem| refusal(&place, &problem))?;
        let allowed = AllowedFolders::around(path, reach);
        let mut tree = Tree::walk(&root, &allowed, &place)?;
        let flavour = flavour(&root, &tree).map_err(|problem| place.damaged(problem))?;
        let format = if flavour == Flavour::NetCdf { "NetCDF-4" } else { "HDF5" };
        let mut dataset = Dataset {
            format: format.into(),
            notes: std::mem::take(&mut tree.notes),
            unsupported: std::mem::take(&mut tree.unreachable),
            ..Dataset::default()
        };
        let mut files: BTreeSet<_> = tree.nodes.iter().map(|node| node.file.clone()).collect();
        let (mut variables, mut all_hints, mut scales, mut left_out) =
            (Vec::new(), Vec::new(), Vec::new(), Vec::new());
        for node in &tree.nodes {
            let mut describe = || -> Result<(), Failure> {
                let object = root.open(&node.link)?;
                let mut reader = AttributeReader { tree: &tree, node, flavour, notes: &mut dataset.notes };
                let mut attributes = reader.read_all(&object)?;
                if node.kind == Kind::Group {
                    dataset.groups.push(Group { path: node.path.clone(), attributes });
                    return Ok(());
                }
                let hints = Hints::take(&mut attributes, split_path(&node.path).1, flavour);
                let (extent, unlimited) = object.extent()?;
                scales.extend(hints.scale(&node.path, &extent, &unlimited));
                if hints.is_placeholder {
                    return Ok(());
                }
                let path = dimensions::variable_path(&node.path, flavour);
                match variable::describe(&object, node, path.clone(), flavour, &allowed)? {
                    Ok((mut array, variable)) => {
                        files.extend(variable.placement.other_files().cloned());
                        array.attributes.extend(attributes);
                        dataset.arrays.push(array);
                        variables.push(variable);
                        all_hints.push(hints);
                    }
                    Err(reason) => {
                        dataset.unsupported.push(Finding::new(&path, reason));
                        left_out.push((path, extent, hints));
                    }
                }
                Ok(())
            };
            describe().map_err(|failure| match failure {
                Failure::Damaged(problem) => place.damaged(format_args!("/{}: {problem}", node.path)),
                Failure::LargeAttribute(problem) => {
                    place.error(format_args!("/{}: {problem}", node.path), limits::ATTRIBUTE_REMEDY)
                }
            })?;
        }
        let groups: Vec<_> = dataset.groups.iter().map(|group| group.path.as_str()).collect();
        dimensions::name_axes(&mut dataset.arrays, &all_hints, &left_out, &scales, &groups, flavour);
        let rounding = if flavour == Flavour::NetCdf { Rounding::Exact } else { Rounding::Nearest };
        for (array, variable) in dataset.arrays.iter_mut().zip(&mut variables) {
            array.take_mask(rounding, &mut dataset.notes);
            if is_short(array, variable) && array.data_type.is_variable() {
                variable.beyond = array.mask.clone().unwrap_or_default();
                let size = &mut array.text_size;
                size.longest = size.longest.max(variable.beyond.len() as u64);
                size.total += crate::model::volume(&array.shape) * variable.beyond.len() as u64;
            }
        }
        let mut stamps = files.iter().map(|file| Stamp::of_file(file)).collect::<Result<Vec<_>>>()?;
        stamps.retain(|other| other.location != stamp.location);
        stamps.insert(0, stamp);
        Ok(Self { path: path.to_owned(), stamps, root: Arc::new(root), dataset, variables })
    }

    fn is_parallel(&self, array: usize, preferred: ReadPath) -> bool {
        preferred == ReadPath::Parallel && self.variables[array].needs_library.is_none()
    }
}

fn refusal(place: &Place, problem: &str) -> Error {
    if problem.contains("truncated file") {
        place.error(format_args!("the file is cut off ({problem})"), "Download or copy it again.")
    } else if problem.contains("unable to lock") || problem.contains("already open for write") {
        let remedy = "Close the program that writes it. If none does, run `h5clear -s` on it, or set HDF5_USE_FILE_LOCKING=FALSE.";
        place.error(format_args!("the file is in use ({problem})"), remedy)
    } else {
        place.damaged(problem)
    }
}

/// Files from before netCDF-C 4.4.1 have no `_NCProperties`, and show by other marks.
fn flavour(root: &Object, tree: &Tree) -> Called<Flavour> {
    if root.has_attribute(c"_NCProperties") || root.has_attribute(c"_nc3_strict") {
        return Ok(Flavour::NetCdf);
    }
    // The oldest have no mark at all. But netCDF-C tracks every order, and attaches a scale to every axis.
    let (mut is_alike, mut has_scales) = (root.tracks_order()?, false);
    for node in tree.nodes.iter().filter(|node| node.kind == Kind::Dataset) {
        let dataset = root.open(&node.link)?;
        if [c"_Netcdf4Dimid", c"_Netcdf4Coordinates"].iter().any(|name| dataset.has_attribute(name)) {
            return Ok(Flavour::NetCdf);
        }
        if is_alike && dataset.has_attribute(c"DIMENSION_LIST") {
            (is_alike, has_scales) = (dataset.tracks_attribute_order()?, true);
        } else if is_alike {
            is_alike = dataset.has_attribute(c"CLASS") || dataset.extent()?.0.is_empty();
        }
    }
    Ok(if is_alike && has_scales { Flavour::NetCdf } else { Flavour::Plain })
}

fn is_short(array: &Array, variable: &Variable) -> bool {
    !array.shape.starts_with(&variable.extent)
}

impl Source for Hdf5Source {
    fn location(&self) -> String {
        self.path.display().to_string()
    }

    fn files(&self) -> Vec<Stamp> {
        self.stamps.clone()
    }

    fn dataset(&self) -> &Dataset {
        &self.dataset
    }

    fn access(&self, index: usize, preferred: ReadPath) -> Access {
        let access = if self.is_parallel(index, preferred) { direct::access } else { library::access };
        access(&self.dataset.arrays[index], &self.variables[index])
    }

    fn open(&self, index: usize, preferred: ReadPath, cache_bytes: u64) -> Result<Box<dyn ArrayReader>> {
        let (array, variable) = (&self.dataset.arrays[index], &self.variables[index]);
        let place = Place::file(self.location()).variable(&array.path);
        place.enter();
        let inner = match self.is_parallel(index, preferred) {
            true => direct::open(&self.root, array, variable, place)?,
            false => library::open(&self.root, array, variable, cache_bytes, place)?,
        };
        if !is_short(array, variable) {
            return Ok(inner);
        }
        let stored = Region::whole(&[&variable.extent[..], &variable.inner].concat());
        Ok(Box::new(Lengthened {
            inner,
            stored,
            beyond: variable.beyond.clone(),
            is_text: array.data_type.is_variable(),
        }))
    }
}

/// A NetCDF variable whose dataset is shorter than its unlimited dimension.
struct Lengthened {
    inner: Box<dyn ArrayReader>,
    stored: Region,
    beyond: Vec<u8>,
    is_text: bool,
}

impl ArrayReader for Lengthened {
    fn read(&self, window: &mut Window<'_>, scratch: &mut Scratch) -> Result<()> {
        let stored = window.region().intersect(&self.stored);
        if stored != *window.region() {
            let element =
                if self.is_text { window.heap().add(&self.beyond).to_vec() } else { self.beyond.clone() };
            window.fill(&element);
        }
        if stored.volume() == 0 { Ok(()) } else { self.inner.read(&mut window.part(&stored), scratch) }
    }
}
