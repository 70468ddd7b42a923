//! An xarray dataset as a source. `zarrsmith._xarray` describes it and encodes its values.

use std::sync::{Arc, OnceLock};

use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::pybacked::PyBackedBytes;
use serde::Deserialize;
use serde_json::Value;
use zarrsmith_converter::internals::{
    Access, Array, ArrayReader, Attribute, Attributes, Cuts, DataType, Dataset, Dimension, Finding, Grid,
    Group, Place, Region, Rounding, Scalar, Scratch, Stamp, TextSize, Window, strides, volume,
};
use zarrsmith_converter::{ReadPath, Result, Source};

/// Python is asked for boxes of about this size, which repays the cost of a call.
const BOX_BYTES: u64 = 4 << 20;
/// How many copies of a box exist while xarray reads, decodes and encodes it.
const COPIES: u64 = 5;
/// What Python needs for a string besides its characters.
const STRING_OVERHEAD_BYTES: u64 = 64;
/// Nanoseconds for each byte: lazy values may have to be computed, and mostly by one thread at a time.
const LAZY_COST: f64 = 6.0;

#[derive(Deserialize)]
struct Description {
    attributes: Vec<NamedAttribute>,
    arrays: Vec<Variable>,
    unsupported: Vec<Finding>,
}

#[derive(Deserialize)]
struct NamedAttribute {
    name: String,
    value: Value,
    /// NumPy's kind and size of its numbers.
    scalar: Option<(char, usize)>,
}

#[derive(Deserialize)]
struct Variable {
    name: String,
    shape: Vec<u64>,
    dimensions: Vec<Dimension>,
    /// NumPy's kind and size of an encoded element.
    kind: char,
    size: usize,
    decoded_size: u64,
    text_size: TextSize,
    attributes: Vec<NamedAttribute>,
    /// Along each axis, the lengths of the pieces that cost as much to touch as to read. The last one repeats.
    chunks: Option<Vec<Vec<u64>>>,
}

fn attributes(named: &[NamedAttribute]) -> Attributes {
    let attribute = |it: &NamedAttribute| {
        let scalar = it.scalar.and_then(|(kind, size)| Scalar::at_least(kind, size));
        (it.name.clone(), Attribute { value: it.value.clone(), scalar })
    };
    named.iter().map(attribute).collect()
}

fn cuts(lengths: &[u64]) -> Cuts {
    match lengths {
        [] => Cuts::every(1),
        [first, .., last] if last > first || lengths[..lengths.len() - 1].iter().any(|it| it != first) => {
            let ends = lengths.iter().scan(0, |end, length| {
                *end += length;
                Some(*end)
            });
            Cuts::Listed([0].into_iter().chain(ends).collect())
        }
        [first, ..] => Cuts::every(*first),
    }
}

impl Variable {
    fn array(&self, notes: &mut Vec<Finding>) -> Option<Array> {
        let data_type = match self.kind {
            'U' => DataType::Text,
            'S' => DataType::FixedBytes(self.size),
            'c' => DataType::Complex(Scalar::at_least('f', self.size / 2)?),
            kind => DataType::Number(Scalar::at_least(kind, self.size)?),
        };
        let mut array = Array::new(self.name.clone(), self.shape.clone(), self.dimensions.clone(), data_type);
        (array.attributes, array.text_size) = (attributes(&self.attributes), self.text_size);
        array.storage.kind = "xarray";
        array.storage.chunks = self.chunks.as_ref().map(|_| self.grid().largest_cell());
        array.storage.no_copy = Some("its values come from xarray".into());
        array.take_mask(Rounding::Nearest, notes);
        Some(array)
    }

    fn grid(&self) -> Grid {
        match &self.chunks {
            Some(chunks) => Grid(chunks.iter().map(|lengths| cuts(lengths)).collect()),
            None => Grid::regular(&vec![1; self.shape.len()]),
        }
    }

    /// The most that an element takes in Python. Packing computes in doubles.
    fn element_bytes(&self) -> u64 {
        match self.kind {
            'U' => self.text_size.longest + STRING_OVERHEAD_BYTES,
            _ if self.decoded_size != self.size as u64 => self.decoded_size.max(8),
            _ => self.decoded_size.max(1),
        }
    }

    fn box_elements(&self) -> u64 {
        (BOX_BYTES / self.element_bytes()).max(1)
    }
}

/// The `DatasetSource` in Python.
struct Supplier {
    object: Py<PyAny>,
    /// The first exception that reading has raised.
    raised: OnceLock<PyErr>,
}

/// A `Dataset` or a `DataArray`.
pub struct XarraySource {
    location: String,
    dataset: Dataset,
    variables: Vec<Variable>,
    supplier: Arc<Supplier>,
}

impl XarraySource {
    /// Takes a `zarrsmith._xarray.DatasetSource`.
    pub fn new(object: &Bound<'_, PyAny>) -> PyResult<Self> {
        let text: String = object.getattr("description")?.extract()?;
        let Description { attributes: named, arrays: variables, unsupported } =
            serde_json::from_str(&text)
                .map_err(|it| PyValueError::new_err(format!("cannot describe the dataset: {it}")))?;
        let mut notes = Vec::new();
        let arrays = variables.iter().map(|it| it.array(&mut notes)).collect::<Option<_>>();
        let dataset = Dataset {
            format: "xarray".into(),
            groups: vec![Group { path: String::new(), attributes: attributes(&named) }],
            arrays: arrays
                .ok_or_else(|| PyValueError::new_err("a variable has a type without a Zarr form"))?,
            unsupported,
            notes,
        };
        let supplier = Arc::new(Supplier { object: object.clone().unbind(), raised: OnceLock::new() });
        Ok(Self { location: object.getattr("location")?.extract()?, dataset, variables, supplier })
    }

    /// The exception that has made a read fail.
    pub fn raised(&self) -> Option<&PyErr> {
        self.supplier.raised.get()
    }
}

impl Source for XarraySource {
    fn location(&self) -> String {
        self.location.clone()
    }

    fn files(&self) -> Vec<Stamp> {
        Vec::new()
    }

    fn dataset(&self) -> &Dataset {
        &self.dataset
    }

    fn access(&self, array: usize, _preferred: ReadPath) -> Access {
        let variable = &self.variables[array];
        let grid = variable.grid();
        let elements = volume(&grid.largest_cell()).max(variable.box_elements()).min(volume(&variable.shape));
        Access {
            path: ReadPath::Parallel,
            reason: None,
            grid,
            cost: if variable.chunks.is_some() { LAZY_COST } else { Access::DECODE_COST },
            scratch_bytes: elements.saturating_mul(COPIES * variable.element_bytes()),
            index_bytes: 0,
            cached_chunk_bytes: None,
        }
    }

    fn open(&self, array: usize, _preferred: ReadPath, _cache_bytes: u64) -> Result<Box<dyn ArrayReader>> {
        let variable = &self.variables[array];
        Ok(Box::new(XarrayReader {
            supplier: self.supplier.clone(),
            array,
            place: Place::file(&self.location).variable(&variable.name),
            grid: variable.grid(),
            box_elements: variable.box_elements(),
            is_text: variable.kind == 'U',
        }))
    }
}

struct XarrayReader {
    supplier: Arc<Supplier>,
    array: usize,
    place: Place,
    grid: Grid,
    box_elements: u64,
    is_text: bool,
}

impl XarrayReader {
    fn read_box(&self, py: Python<'_>, window: &mut Window<'_>) -> PyResult<()> {
        let Region { start, shape } = window.region().clone();
        let values = self.supplier.object.bind(py).call_method1("read", (self.array, &start, &shape))?;
        let (size, heap) = (window.element_size(), window.heap());
        let mut copy = |bytes: &[u8]| {
            if bytes.len() as u64 != volume(&shape) * size as u64 {
                return Err(PyValueError::new_err("its values do not have the shape that it has announced"));
            }
            window.copy_strided(bytes, &strides(&shape, size), None);
            Ok(())
        };
        if self.is_text {
            let strings: Vec<PyBackedBytes> = values.extract()?;
            copy(&strings.iter().flat_map(|text| heap.add(text)).collect::<Vec<_>>())
        } else {
            copy(&values.extract::<PyBackedBytes>()?)
        }
    }
}

impl ArrayReader for XarrayReader {
    fn read(&self, window: &mut Window<'_>, _: &mut Scratch) -> Result<()> {
        let boxes = self.grid.batches(window.region(), self.box_elements);
        (0..boxes.count()).try_for_each(|position| {
            Python::attach(|py| {
                self.read_box(py, &mut window.part(&boxes.region(position))).map_err(|raised| {
                    let remedy = "Check that xarray can load it, or leave it out with --drop.";
                    let error = self.place.error(format_args!("xarray raised {raised}"), remedy);
                    let _ = self.supplier.raised.set(raised);
                    error
                })
            })
        })
    }
}
