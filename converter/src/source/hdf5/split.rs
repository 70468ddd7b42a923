//! Splits a dataset whose type Zarr lacks into arrays of types that it has. docs/hdf5.md gives the forms.

use std::collections::{BTreeMap, BTreeSet};

use hdf5_sys::h5t::H5T_class_t::{H5T_ARRAY, H5T_COMPOUND, H5T_VLEN};

use super::allowed::AllowedFolders;
use super::component::{Component, ComponentReader};
use super::element::{ByteLayout, Element, Form};
use super::ffi::{Hdf5Result, Object, Type};
use super::open_files::require_spare_files;
use super::read::{self, Elements};
use super::variable::{self, Described, Supported};
use super::walk::{Node, Tree};
use crate::layout::Region;
use crate::model::{Array, Attribute, DataType, Dimension, Holds, Scalar, name_from_bytes, volume};
use crate::source::index::{Flavour, Placement, Variable};
use crate::source::library;
use crate::source::limits::MOST_STRINGS;

/// One array of a split dataset, which has neither its path nor the names of its axes yet.
pub struct Leaf {
    pub way: Way,
    pub holds: Holds,
    pub array: Array,
    pub variable: Variable,
    /// How many of its references lead to no group or dataset.
    pub lost_references: u64,
}

/// How an array's items are reached from the dataset's elements.
#[derive(Clone, Default)]
pub struct Way {
    pub fields: Vec<std::ffi::CString>,
    /// For each ragged row that is entered, how many of the fields come before it.
    pub rows: Vec<usize>,
    /// The axes that arrays add inside the innermost row: each length, and how many of the fields come before it.
    pub axes: Vec<(u64, usize)>,
}

impl Way {
    /// The names of the first `count` fields.
    pub fn names(&self, count: usize) -> Vec<String> {
        self.fields[..count].iter().map(|it| name_from_bytes(it.to_bytes())).collect()
    }
}

/// Whether a dataset can be converted, but not as one array of its own type.
pub fn is_needed(dataset: &Object, flavour: Flavour) -> Hdf5Result<bool> {
    Ok(Element::of(&dataset.datatype()?, flavour).is_ok_and(|it| it.form.flattened().0.data_type().is_none()))
}

/// An array that a type calls for.
struct Wanted {
    way: Way,
    holds: Holds,
    item: Form,
    opaque_tag: Option<String>,
}

fn list_arrays(stored: &Type, way: &Way, flavour: Flavour, all: &mut Vec<Wanted>) -> Hdf5Result<()> {
    let mut add =
        |way: &Way, holds, item, opaque_tag| all.push(Wanted { way: way.clone(), holds, item, opaque_tag });
    let (form, mut inside, fields) = (Element::of(stored, flavour)?.form, way.clone(), way.fields.len());
    match (stored.class(), &form) {
        (H5T_ARRAY, _) => {
            inside.axes.extend(stored.array_shape()?.into_iter().map(|length| (length, fields)));
            list_arrays(&stored.base()?, &inside, flavour, all)?;
        }
        (H5T_VLEN, _) => {
            add(way, Holds::Counts, Form::Number(Scalar::I64), None);
            inside.rows.push(fields);
            inside.axes.clear();
            list_arrays(&stored.base()?, &inside, flavour, all)?;
        }
        (H5T_COMPOUND, Form::Record(_)) if fields > 0 || form.data_type().is_none() => {
            for (position, name) in stored.member_names()?.into_iter().enumerate() {
                inside.fields.truncate(fields);
                inside.fields.push(name);
                list_arrays(&stored.field(position)?.1, &inside, flavour, all)?;
            }
        }
        (_, Form::Opaque(length)) => {
            inside.axes.push((*length as u64, fields));
            add(&inside, Holds::Bytes, Form::Number(Scalar::U8), Some(stored.opaque_tag()));
        }
        (_, Form::Address) => add(way, Holds::Targets, Form::String, None),
        (_, Form::Reference) => {
            add(way, Holds::Targets, Form::String, None);
            add(way, Holds::Selections, Form::String, None);
        }
        _ => add(way, Holds::Values, form, None),
    }
    Ok(())
}

/// One dataset that is to be split.
pub struct Splitter<'a> {
    pub dataset: &'a Object,
    pub node: &'a Node,
    pub tree: &'a Tree,
    pub flavour: Flavour,
    pub allowed: &'a AllowedFolders,
}

impl Splitter<'_> {
    /// An array that stands for the dataset until its axes have names, and the arrays that then replace it.
    pub fn split(&self, path: String) -> Supported<(Described, Vec<Leaf>)> {
        let (stored, (extent, unlimited)) = (self.dataset.datatype()?, self.dataset.extent()?);
        let (mut wanted, mut leaves, mut data_files) = (Vec::new(), Vec::new(), BTreeSet::new());
        list_arrays(&stored, &Way::default(), self.flavour, &mut wanted)?;
        for wanted in wanted {
            match self.leaf(wanted, &mut data_files)? {
                Ok(leaf) => leaves.push(leaf),
                Err(reason) => return Ok(Err(reason)),
            }
        }
        // Reading a count loads the rows, which only the components inside them have measured.
        let longest =
            leaves.iter().filter_map(|it| Some(it.variable.component.as_ref()?.longest_bytes)).max();
        let count = leaves.len() as u64;
        for Leaf { array, variable, holds, .. } in &mut leaves {
            array.storage.stored_bytes /= count;
            if let Some(component) = variable.component.as_mut().filter(|_| *holds == Holds::Counts) {
                component.longest_bytes = longest.unwrap_or(0);
            }
        }
        let dimensions = unlimited.into_iter().map(|unlimited| Dimension { name: String::new(), unlimited });
        let array = Array::new(path, extent, dimensions.collect(), DataType::Number(Scalar::U8));
        Ok(Ok((Described { array, variable: Variable::default(), memory: stored, data_files }, leaves)))
    }

    fn leaf(&self, wanted: Wanted, all_files: &mut BTreeSet<std::path::PathBuf>) -> Supported<Leaf> {
        let Wanted { way, holds, item, opaque_tag } = wanted;
        let mut component = Component {
            fields: way.fields.clone(),
            depth: way.rows.len(),
            holds,
            batches: Vec::new(),
            targets: BTreeMap::new(),
            longest_bytes: 0,
            chunk_bytes: 0,
        };
        // Opaque elements on their own are only bytes, which the parallel path reads.
        let is_whole = holds == Holds::Bytes && component.fields.is_empty() && component.depth == 0;
        let element = Element {
            form: Form::Array(way.axes.iter().map(|it| it.0).collect(), item.into()),
            memory: ComponentReader::new(self.dataset, &component, self.flavour)?.memory,
            layout: if is_whole { ByteLayout::Same } else { ByteLayout::Other },
        };
        let Described { mut array, variable, data_files, .. } =
            match variable::describe_as(element, self.dataset, self.node, String::new(), self.allowed)? {
                Ok(described) => described,
                Err(reason) => return Ok(Err(reason)),
            };
        all_files.extend(data_files);
        let tag = opaque_tag.filter(|it| !it.is_empty());
        array.attributes.extend(tag.map(|it| ("opaque_tag".into(), Attribute::untyped(it))));
        let mut leaf = Leaf { way, holds, array, variable, lost_references: 0 };
        // netCDF-C has default fill values only for plain numbers.
        leaf.variable.padding.clone_from(&leaf.variable.fill);
        if is_whole {
            return Ok(Ok(leaf));
        }
        if holds == Holds::Targets && matches!(leaf.variable.placement, Placement::Virtual(_)) {
            return Ok(Err("it is a virtual dataset of references, which lose their targets in HDF5".into()));
        }
        component.chunk_bytes = library::batching(&leaf.array, &leaf.variable).chunk_bytes;
        if (component.depth > 0 || leaf.array.data_type.is_variable())
            && let Err(reason) = self.measure(&mut component, &mut leaf)?
        {
            return Ok(Err(reason));
        }
        let Leaf { array, variable, .. } = &mut leaf;
        if component.depth > 0 {
            run_along_samples(array, variable, component.batches.last().map_or(0, |it| it.1));
        }
        // Rows that were never written read as the dataset's fill value, which may be a row of any length.
        variable.has_mixed_fill |= component.depth > 0 || holds == Holds::Counts;
        let reason = "a type that is split into several arrays";
        (variable.needs_library, array.storage.no_copy) =
            (Some(reason.into()), Some(format!("it has {reason}")));
        variable.component = Some(component);
        Ok(Ok(leaf))
    }

    /// Reads a component once, to count its samples, to measure its strings and to find its references' targets.
    fn measure(&self, component: &mut Component, leaf: &mut Leaf) -> Supported<()> {
        let Leaf { array, variable, lost_references, .. } = leaf;
        let whole = Region::whole(&variable.extent);
        if whole.volume() > MOST_STRINGS {
            return Ok(Err(format!("it is past the limit of {MOST_STRINGS} ragged rows")));
        }
        let (mut reader, batching) = (
            ComponentReader::new(self.dataset, component, self.flavour)?,
            library::batching(array, variable),
        );
        reader.keep_to(&batching);
        let (mut samples, mut leads_elsewhere, is_in_rows) = (0, false, component.depth > 0);
        let mut take = |region: &Region, items: &super::component::Items| {
            leads_elsewhere |= items.leads_elsewhere;
            if is_in_rows && items.count > 0 {
                samples += items.count;
                component.batches.push((region.clone(), samples));
            }
            for address in
                items.addresses().filter(|_| component.holds == Holds::Targets).filter(|it| *it != 0)
            {
                if !component.targets.contains_key(&address) {
                    let path = self.tree.referent(self.node, address);
                    *lost_references += u64::from(path.is_none());
                    component.targets.extend(path.map(|it| (address, it)));
                }
            }
            if let Elements::Strings(strings) = items.elements(component, 0, items.count) {
                strings.for_each(|text| read::allow_for_string(array, text));
            }
        };
        match is_in_rows {
            true => reader.read(self.dataset, &whole, &mut take)?,
            false => batching.over(&whole).try_for_each(|it| reader.read(self.dataset, &it, &mut take))?,
        }
        component.longest_bytes = reader.longest_bytes;
        if let Placement::Virtual(_) = variable.placement {
            require_spare_files()?;
        }
        Ok(if leads_elsewhere { Err("it has references into other files".into()) } else { Ok(()) })
    }
}

/// Replaces the dataset's axes by one that counts the `samples` of all its rows.
fn run_along_samples(array: &mut Array, variable: &mut Variable, samples: u64) {
    let rank = variable.extent.len();
    array.shape.splice(..rank, [samples]);
    array.dimensions.splice(..rank, [Dimension { name: String::new(), unlimited: false }]);
    (array.unwritten, array.storage.chunks, array.storage.codec) = (None, None, None);
    variable.extent = vec![samples];
    if let Placement::Chunked(chunking, table) = &mut variable.placement {
        let elements = volume(&chunking.shape[..rank]);
        chunking.shape.splice(..rank, [elements]);
        *table = None;
    }
}
