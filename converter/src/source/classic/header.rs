//! The header of a classic file, after the grammar in the NetCDF User's Guide, "File Format Specifications".
//!
//! netCDF-C tells neither where a variable starts nor whether the file is long enough to hold it.

use std::collections::HashSet;
use std::io::Read;

use crate::Result;
use crate::error::Place;
use crate::machine::{MetadataSize, budget};
use crate::model::block::strides;
use crate::model::{
    Array, Attribute, Attributes, DataType, Dataset, Dimension, Finding, Group, ORIGINAL_NAME, Rounding,
    Scalar, Storage, name_from_bytes, volume,
};
use crate::source::index::{FileIndex, Format, Placement, Variable};
use crate::source::limits::{self, HIGHEST_RANK, MOST_NODES};

const DIMENSION_TAG: u64 = 10;
const VARIABLE_TAG: u64 = 11;
const ATTRIBUTE_TAG: u64 = 12;
/// netCDF-C's own limit.
const LONGEST_NAME: u64 = 256;
/// Fewer variables than this say little about the others.
const SAMPLE_VARIABLES: u64 = 64;

struct Parser<'a, R> {
    input: R,
    remaining: u64,
    /// The width of counts and lengths.
    count_width: u64,
    location: &'a str,
    place: &'a Place,
    /// What has been parsed so far.
    size: MetadataSize,
    /// How many variables the header lists, once that is known.
    variables: u64,
    notes: Vec<Finding>,
}

/// Parses the header of a file of `length` bytes, and checks that the file holds all the data.
pub fn parse(input: impl Read, length: u64, location: &str) -> Result<FileIndex> {
    let (place, size) = (&Place::file(location), MetadataSize::default());
    let mut parser = Parser {
        input,
        remaining: length,
        count_width: 4,
        location,
        place,
        size,
        variables: 0,
        notes: Vec::new(),
    };
    let (format, offset_width) = match parser.bytes(4)?[3] {
        1 => ("NetCDF classic", 4),
        2 => ("NetCDF 64-bit offset", 8),
        5 => {
            parser.count_width = 8;
            ("NetCDF CDF-5", 8)
        }
        _ => return Err(place.error("is neither NetCDF nor HDF5", "Check that it is the right file.")),
    };
    let declared_records = parser.count()?;
    let dimensions = parser.list(DIMENSION_TAG, |parser| Ok((parser.name()?, parser.count()?)))?;
    let attributes = parser.attributes("")?;
    let (mut arrays, starts): (Vec<_>, Vec<_>) =
        parser.list(VARIABLE_TAG, |parser| parser.variable(&dimensions, offset_width))?.into_iter().unzip();
    if arrays.iter().map(|array| &array.path).collect::<HashSet<_>>().len() < arrays.len() {
        return Err(place.damaged("two variables have the same name"));
    }

    let record_size = record_size(&arrays);
    let is_streaming = declared_records == u64::MAX >> (64 - 8 * parser.count_width);
    let first_record = arrays.iter().zip(&starts).filter(|it| is_record(it.0)).map(|it| *it.1).min();
    let records = match (is_streaming, first_record) {
        (false, _) => declared_records,
        // Rounding up makes a partial last record show as cut off, while one that lacks only padding passes.
        (true, first) => first.map_or(0, |first| length.saturating_sub(first).div_ceil(record_size.max(1))),
    };
    let mut variables = Vec::new();
    for (array, start) in arrays.iter_mut().zip(starts) {
        let mut strides = strides(&array.shape, array.data_type.size());
        let mut end = start.saturating_add(array.bytes());
        if is_record(array) {
            end = start
                .saturating_add(record_size.saturating_mul(records.saturating_sub(1)))
                .saturating_add(record_bytes(array));
            (array.shape[0], strides[0]) = (records, record_size as usize);
        }
        let stored_bytes = array.bytes();
        if stored_bytes > 0 && end > length {
            let problem =
                format!("the file is cut off: it has {length} bytes, and this variable ends at byte {end}");
            return Err(place.variable(&array.path).error(problem, "Download or copy it again."));
        }
        if stored_bytes > 0 && start < length - parser.remaining {
            return Err(place.variable(&array.path).damaged("its data starts inside the header"));
        }
        let kind = if is_record(array) { "records" } else { "contiguous" };
        array.storage =
            Storage { kind, stored_bytes, objects: u64::from(stored_bytes > 0), ..Storage::default() };
        array.take_mask(Rounding::Exact, &mut parser.notes);
        array.assume_netcdf_fill();
        let size = array.data_type.size();
        variables.push(Variable {
            extent: array.shape.clone(),
            swap: (size > 1).then_some(size),
            placement: Placement::Strided { start, strides },
            ..Variable::default()
        });
    }
    let groups = vec![Group { path: String::new(), attributes }];
    let dataset =
        Dataset { format: format.into(), groups, arrays, unsupported: Vec::new(), notes: parser.notes };
    Ok(FileIndex { format: Format::Classic, dataset, variables, linked_files: Vec::new() })
}

fn is_record(array: &Array) -> bool {
    array.dimensions.first().is_some_and(|first| first.unlimited)
}

fn record_bytes(array: &Array) -> u64 {
    array.bytes_of(volume(&array.shape[1..]))
}

/// Each variable's share of a record is padded to four bytes, unless it is the only one.
fn record_size(arrays: &[Array]) -> u64 {
    match arrays.iter().filter(|array| is_record(array)).map(record_bytes).collect::<Vec<_>>()[..] {
        [only] => only,
        ref all => all.iter().fold(0_u64, |sum, bytes| sum.saturating_add(bytes.saturating_add(3) & !3)),
    }
}

impl<R: Read> Parser<'_, R> {
    /// The next `length` bytes, passing over their padding.
    fn bytes(&mut self, length: u64) -> Result<Vec<u8>> {
        let padded = length.saturating_add(3) & !3;
        self.remaining = self.remaining.checked_sub(padded).ok_or_else(|| {
            self.place.error("the file is cut off or damaged inside its header", "Download or copy it again.")
        })?;
        let mut bytes = vec![0; padded as usize];
        self.input.read_exact(&mut bytes).map_err(|error| self.place.damaged(error))?;
        bytes.truncate(length as usize);
        Ok(bytes)
    }

    fn number(&mut self, width: u64) -> Result<u64> {
        Ok(self.bytes(width)?.iter().fold(0, |number, &byte| number << 8 | u64::from(byte)))
    }

    fn count(&mut self) -> Result<u64> {
        self.number(self.count_width)
    }

    fn name(&mut self) -> Result<String> {
        let length = self.count()?;
        if !(1..=LONGEST_NAME).contains(&length) {
            return Err(self.place.damaged(format_args!("the header holds a name of {length} bytes")));
        }
        let bytes = self.bytes(length)?;
        let bytes = bytes.split(|&byte| byte == 0).next().unwrap_or_default();
        Ok(name_from_bytes(bytes))
    }

    fn list<T>(&mut self, tag: u64, mut item: impl FnMut(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        let (found, count) = (self.number(4)?, self.count()?);
        // Like netCDF-C, this heeds no tag on an empty list.
        if found != tag && count > 0 {
            return Err(self.place.damaged("the header is malformed"));
        }
        if count > MOST_NODES as u64 {
            let problem = format!("its header lists {count} items, past the limit of {MOST_NODES}");
            return Err(self.place.damaged(problem));
        }
        if tag == VARIABLE_TAG {
            self.variables = count;
        }
        (0..count).map(|_| item(self)).collect()
    }

    /// Fails unless `more` metadata fits the memory budget. The advice takes the variables to come for as large as
    /// those so far.
    fn require_memory(&mut self, more: MetadataSize) -> Result<()> {
        self.size = self.size + more;
        let MetadataSize { nodes, attributes, values, text_bytes, .. } = self.size;
        let factor = if nodes < SAMPLE_VARIABLES { 1 } else { self.variables.div_ceil(nodes) };
        let [attributes, values, text_bytes] = [attributes, values, text_bytes].map(|it| it * factor);
        let expected =
            MetadataSize { nodes: self.variables, attributes, values, text_bytes, string_bytes: 0 };
        // The bytes of a text are held twice while it is decoded.
        budget::require(self.location, more.loaded_bytes() + more.text_bytes, &expected)
    }

    fn data_type(&mut self) -> Result<DataType> {
        use Scalar::*;
        Ok(match self.number(4)? {
            1 => DataType::Number(I8),
            2 => DataType::FixedBytes(1),
            code @ 3..=11 => {
                DataType::Number([I16, I32, F32, F64, U8, U16, U32, I64, U64][code as usize - 3])
            }
            code => return Err(self.place.damaged(format_args!("the header holds the unknown type {code}"))),
        })
    }

    fn attributes(&mut self, path: &str) -> Result<Attributes> {
        let attributes = self.list(ATTRIBUTE_TAG, |parser| {
            let (name, data_type, count) = (parser.name()?, parser.data_type()?, parser.count()?);
            let length = count.saturating_mul(data_type.size() as u64);
            if length <= parser.remaining {
                let values = if data_type.is_numeric() { count } else { 1 };
                limits::check_attribute(&name, values, length).map_err(|problem| {
                    parser.place.error(format_args!("/{path}: {problem}"), limits::ATTRIBUTE_REMEDY)
                })?;
                parser.require_memory(MetadataSize {
                    attributes: 1,
                    values,
                    text_bytes: length,
                    ..MetadataSize::default()
                })?;
            }
            let mut bytes = parser.bytes(length)?;
            let attribute = if let DataType::Number(scalar) = data_type {
                bytes.chunks_exact_mut(scalar.size()).for_each(<[u8]>::reverse);
                Attribute::numbers(scalar, &bytes)
            } else {
                Attribute::netcdf_text(&bytes, path, &name, &mut parser.notes)
            };
            Ok((name, attribute))
        })?;
        Ok(attributes.into_iter().collect())
    }

    /// A variable, with no records yet, and where it starts.
    fn variable(&mut self, known: &[(String, u64)], offset_width: u64) -> Result<(Array, u64)> {
        // netCDF-C forbids slashes, but SciPy writes them. A name with a backslash is made safe later.
        let original = self.name()?;
        self.require_memory(MetadataSize { nodes: 1, ..MetadataSize::default() })?;
        let name = original.replace('/', "\\");
        let place = self.place.variable(&name);
        let rank = self.count()?;
        if rank > HIGHEST_RANK as u64 {
            return Err(place
                .error(format_args!("it is past the limit of {HIGHEST_RANK} dimensions"), limits::REMEDY));
        }
        if name.is_empty() {
            return Err(place.damaged("its header is malformed"));
        }
        let (mut shape, mut dimensions) = (Vec::new(), Vec::new());
        for axis in 0..rank {
            let found = known.get(self.count()? as usize).filter(|(_, length)| axis == 0 || *length > 0);
            let (name, length) = found.ok_or_else(|| place.damaged("it has an impossible dimension"))?;
            shape.push(*length);
            dimensions.push(Dimension { name: name.clone(), unlimited: *length == 0 });
        }
        let (mut attributes, data_type) = (self.attributes(&name)?, self.data_type()?);
        if name != original {
            attributes.insert(ORIGINAL_NAME.into(), Attribute::untyped(original));
        }
        // The stored size overflows for large variables, so it is worked out from the shape instead.
        self.count()?;
        Ok((
            Array { attributes, ..Array::new(name, shape, dimensions, data_type) },
            self.number(offset_width)?,
        ))
    }
}
