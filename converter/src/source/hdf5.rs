//! HDF5 files, NetCDF-4 among them. All of this runs in worker processes.
//!
//! NetCDF-4 is described from its HDF5 objects and not through netCDF-C, which hides the chunk index and
//! passes over variables that it does not understand.

mod allowed;
mod attributes;
mod component;
mod dimensions;
mod element;
mod elsewhere;
mod estimate;
mod ffi;
mod open_files;
mod privacy;
mod read;
mod split;
mod split_names;
mod variable;
mod walk;

use std::path::{Path, PathBuf};

use allowed::AllowedFolders;
use attributes::AttributeReader;
pub use component::Component;
use dimensions::{Hints, Scale};
use estimate::Estimate;
use ffi::driver::{REMOTE_PATH, set_remote_size};
pub use ffi::release_free_lists;
use ffi::{Hdf5Result, Kind, Object};
use indexmap::IndexSet;
pub use read::{DatasetReader, Elements, OpenFile};
use split::Splitter;
use split_names::Splits;
use variable::Described;
use walk::{Node, Tree};

use super::index::{FileIndex, Flavour, Format, LinkedFile, Variable};
use super::workers::protocol::{Failure, FileAddress};
use super::{Reach, Stamp, watchdog};
use crate::machine::MetadataSize;
use crate::model::{Dataset, Finding, Group, Rounding, split_path, volume};

/// Why a variable of a remote or packed file cannot be converted.
const NOT_FETCHED: &str = "its data lies in another file, which is not fetched from a URL or an archive; download or unpack them all, and convert the local copy";

/// The path at which HDF5 opens `file`, until this is next called.
pub fn path_of(file: &FileAddress) -> &Path {
    match file {
        FileAddress::Path(path) => path.as_ref(),
        FileAddress::Remote { bytes, .. } => {
            set_remote_size(*bytes);
            REMOTE_PATH.as_ref()
        }
    }
}

fn is_remote(path: &Path) -> bool {
    path == Path::new(REMOTE_PATH)
}

/// The index of the file at `path`. Before each step that may take much memory, `tell` learns how much metadata the
/// file seems to have.
pub fn index(path: &Path, reach: Reach, tell: &mut dyn FnMut(MetadataSize)) -> Result<FileIndex, Failure> {
    let root = Object::open_file(path).map_err(open_failure)?;
    let (allowed, mut estimate) = (AllowedFolders::around(path, reach), Estimate::new(tell));
    let mut tree = Tree::walk(&root, &allowed, &mut estimate)?;
    // The target of the link may well lie beside the original, so leaving it out would lose data.
    let unfetched =
        tree.notes.extract_if(.., |it| reach == Reach::Nowhere && it.reason.contains("can't open file"));
    tree.unreachable.extend(unfetched.map(|it| Finding::new(&it.path, NOT_FETCHED)));
    let flavour = flavour(&root, &tree)?;
    let dataset = Dataset {
        format: if flavour == Flavour::NetCdf { "NetCDF-4" } else { "HDF5" }.into(),
        notes: std::mem::take(&mut tree.notes),
        unsupported: std::mem::take(&mut tree.unreachable),
        ..Dataset::default()
    };
    let mut builder = IndexBuilder {
        root: &root,
        tree: &tree,
        allowed,
        flavour,
        estimate,
        dataset,
        variables: Vec::new(),
        hints: Vec::new(),
        scales: Vec::new(),
        left_out: Vec::new(),
        splits: Splits::new(),
        files: IndexSet::new(),
    };
    for node in &tree.nodes {
        builder.add(node).map_err(|failure| failure.in_node(&node.path))?;
    }
    watchdog::exempt(|| builder.finish())
}

/// Collects the nodes of a file, one after the other.
struct IndexBuilder<'a> {
    root: &'a Object,
    tree: &'a Tree,
    allowed: AllowedFolders,
    flavour: Flavour,
    estimate: Estimate<'a>,
    dataset: Dataset,
    /// These two have an item for each array.
    variables: Vec<Variable>,
    hints: Vec<Hints>,
    scales: Vec<Scale>,
    /// The path, shape and hints of each variable that cannot be converted.
    left_out: Vec<(String, Vec<u64>, Hints)>,
    splits: Splits,
    /// The real path of every file that is read. The first is the indexed file's own.
    files: IndexSet<PathBuf>,
}

impl IndexBuilder<'_> {
    fn add(&mut self, node: &Node) -> Result<(), Failure> {
        let Self { tree, flavour, .. } = *self;
        let object = node.open(self.root)?;
        let linked_file = if node.file == tree.nodes[0].file && !self.files.is_empty() {
            None
        } else {
            self.add_file(&node.file)?.checked_sub(1)
        };
        let mut reader = AttributeReader { tree, node, flavour, notes: &mut self.dataset.notes };
        let mut attributes = reader.read_all(&object, &mut self.estimate)?;
        self.estimate.add_node(&attributes, tree.nodes.len());
        if node.kind == Kind::Group {
            self.dataset.groups.push(Group { path: node.path.clone(), attributes });
            return Ok(());
        }
        let mut hints = Hints::take(&mut attributes, split_path(&node.path).1, flavour);
        let (extent, unlimited) = object.extent()?;
        self.scales.extend(hints.scale(&node.path, &extent, &unlimited));
        if hints.is_placeholder {
            return Ok(());
        }
        let path = dimensions::variable_path(&node.path, flavour);
        hints.is_split = split::is_needed(&object, flavour)?;
        let described = if hints.is_split {
            let splitter = Splitter { dataset: &object, node, tree, flavour, allowed: &self.allowed };
            let split = self.estimate.while_measuring_strings(&node.file, || splitter.split(path.clone()))?;
            split.map(|(whole, leaves)| {
                self.splits.insert(self.variables.len(), leaves);
                whole
            })
        } else {
            variable::describe(&object, node, path.clone(), flavour, &self.allowed)?
        };
        match described {
            Ok(Described { mut array, variable, memory, data_files }) => {
                if array.data_type.is_variable() {
                    let measure = || read::measure_strings(&object, &memory, &variable, &mut array);
                    self.estimate.while_measuring_strings(&node.file, measure)?;
                }
                for file in &data_files {
                    self.add_file(file)?;
                }
                array.attributes.extend(attributes);
                self.dataset.arrays.push(array);
                self.variables.push(Variable { file: linked_file, ..variable });
                self.hints.push(hints);
            }
            Err(reason) => {
                self.dataset.unsupported.push(Finding::new(&path, reason));
                self.left_out.push((path, extent, hints));
            }
        }
        Ok(())
    }

    /// The number of a file among `files`.
    fn add_file(&mut self, path: &Path) -> Result<usize, Failure> {
        let real = if is_remote(path) { Ok(path.into()) } else { path.canonicalize() };
        let real = real.map_err(|error| vanished(path, error))?;
        Ok(self.files.insert_full(real).0)
    }

    fn finish(self) -> Result<FileIndex, Failure> {
        let Self { mut dataset, mut variables, flavour, .. } = self;
        let groups: Vec<_> = dataset.groups.iter().map(|group| group.path.as_str()).collect();
        dimensions::name_axes(
            &mut dataset.arrays,
            &self.hints,
            &self.left_out,
            &self.scales,
            &groups,
            flavour,
        );
        split_names::insert(self.splits, &mut dataset, &mut variables);
        let rounding = if flavour == Flavour::NetCdf { Rounding::Exact } else { Rounding::Nearest };
        for (array, variable) in dataset.arrays.iter_mut().zip(&mut variables) {
            array.take_mask(rounding, &mut dataset.notes);
            if flavour == Flavour::NetCdf {
                array.assume_netcdf_fill();
            }
            if variable.is_padded(array) && array.data_type.is_variable() {
                variable.padding = array.mask.clone().unwrap_or_default();
                let (length, size) = (variable.padding.len() as u64, &mut array.text_size);
                size.longest = size.longest.max(length);
                size.total = size.total.saturating_add(volume(&array.shape).saturating_mul(length));
            }
        }
        let linked = |path: PathBuf| {
            let stamp = Stamp::of_file(&path).map_err(|error| vanished(&path, error))?;
            Ok(LinkedFile { path: path.into(), bytes: stamp.bytes, version: stamp.version.clone() })
        };
        let linked_files = self.files.into_iter().skip(1).map(linked).collect::<Result<_, Failure>>()?;
        Ok(FileIndex { format: Format::Hdf5(flavour), dataset, variables, linked_files })
    }
}

fn vanished(path: &Path, cause: impl std::fmt::Display) -> Failure {
    Failure::new(format!("{} vanished while it was read ({cause})", path.display()), "Run the command again.")
}

/// From HDF5's reason for not opening a file.
fn open_failure(problem: String) -> Failure {
    if problem.contains("truncated file") {
        Failure::new(format!("the file is cut off ({problem})"), "Download or copy it again.")
    } else if problem.contains("unable to lock") || problem.contains("already open for write") {
        let remedy = "Close the program that writes it. If none does, run `h5clear -s` on it, or set HDF5_USE_FILE_LOCKING=FALSE.";
        Failure::new(format!("the file is in use ({problem})"), remedy)
    } else if problem.contains("No such file") {
        Failure::new("it vanished while it was read", "Run the command again once it is back.")
    } else {
        problem.into()
    }
}

/// Files from before netCDF-C 4.4.1 have no `_NCProperties`, and are known by other attributes.
fn flavour(root: &Object, tree: &Tree) -> Hdf5Result<Flavour> {
    if root.has_attribute(c"_NCProperties") || root.has_attribute(c"_nc3_strict") {
        return Ok(Flavour::NetCdf);
    }
    // The oldest have none of those. But netCDF-C tracks the order of links and attributes, and attaches a scale to
    // every axis.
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
