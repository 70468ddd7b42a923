//! References as a folder. `.zmetadata` has the documents, and chunk i of an array, in C order, is row `i % N` of
//! `ARRAY/refs.<i / N>.parq`, where N is its `record_size`.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::panic;
use std::sync::{Arc, Once};

use ::parquet::basic::{Compression, ZstdLevel};
use ::parquet::data_type::{ByteArray, ByteArrayType, DataType, Int64Type};
use ::parquet::errors::{ParquetError, Result as ParquetResult};
use ::parquet::file::properties::{EnabledStatistics, WriterProperties};
use ::parquet::file::reader::{FileReader, SerializedFileReader};
use ::parquet::file::writer::{SerializedFileWriter, SerializedRowGroupWriter};
use ::parquet::record::Field;
use ::parquet::schema::parser::parse_message_type;
use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;
use serde::Deserialize;

use super::{BASE64, EXTRAS, Entries, Extras, Files, inline, malformed};
use crate::layout::{Region, div_ceil};
use crate::machine::{MetadataSize, budget};
use crate::model::{join_path, split_path};
use crate::store::{ByteRange, Entry, ReferenceTable, Store};
use crate::zarr::keys::{KeyStyle, ZARRAY, ZMETADATA};
use crate::zarr::metadata::{Document, Json, Object};
use crate::zarr::root::DOCUMENTS;
use crate::{Error, Result};

const RECORD_SIZE: &str = "record_size";
const METADATA: &str = "metadata";
/// A reader loads this many references to find one.
const ROWS_PER_FILE: u64 = 10_000;
/// Each is a request, also where it is absent.
const MOST_FILES: u64 = 1 << 20;
const FILES_PER_FETCH: u64 = 16;
const SCHEMA: &str = "message schema {
    optional binary path (UTF8); required int64 offset; required int64 size; optional binary raw;
}";

/// What a `.zarray` says of the keys of its chunks.
#[derive(Deserialize)]
struct ChunkKeys {
    shape: Vec<u64>,
    chunks: Vec<u64>,
    dimension_separator: Option<String>,
}

impl ChunkKeys {
    /// The indices of all chunks, and how they are spelled.
    fn of(document: &Json) -> Option<(Region, KeyStyle)> {
        let Self { shape, chunks, dimension_separator } = Self::deserialize(document.value()).ok()?;
        let separator = if dimension_separator.as_deref() == Some("/") { "/" } else { "." };
        (shape.len() == chunks.len() && !chunks.contains(&0))
            .then(|| (Region::whole(&div_ceil(&shape, &chunks)), KeyStyle { prefixed: false, separator }))
    }
}

fn file_key(array: &str, number: u64) -> String {
    join_path(array, &format!("refs.{number}.parq"))
}

/// Whether `key` is that of a file of rows.
pub fn is_file_of_rows(key: &str) -> bool {
    let number = split_path(key).1.strip_prefix("refs.").and_then(|it| it.strip_suffix(".parq"));
    number.is_some_and(|it| it.parse::<u64>().is_ok())
}

/// The members of a `.zmetadata`, if it is that of references and not that of a Zarr store.
pub fn head(bytes: Bytes) -> Option<Object> {
    Json::document(bytes).ok()?.object().filter(|it| it.get(RECORD_SIZE).is_some())
}

/// The objects of the references in `store`, which have this [`head`].
pub fn read(store: &dyn Store, head: &Object) -> Result<Entries> {
    let location = &store.location();
    let rows = head.value(RECORD_SIZE).as_u64().filter(|it| *it > 0);
    let (rows, documents) = (rows.zip(head.get(METADATA).and_then(Json::object)))
        .ok_or_else(|| malformed(location, format_args!("{ZMETADATA} lacks {RECORD_SIZE} or {METADATA}")))?;
    let (mut files, mut entries) = (Files::new(head, location)?, Entries::new());
    let mut copies = Object::default();
    for (key, document) in documents.0 {
        // Older writers put a document's text in a string.
        let text = serde_json::from_slice::<String>(&document.text()).map_or(document.text(), Bytes::from);
        let parsed =
            Json::document(text.clone()).map_err(|it| malformed(location, format_args!("{key} {it}")))?;
        entries.insert(key.clone(), Entry::Inline(text));
        copies.insert(&key, parsed.clone());
        let (array, ZARRAY) = split_path(&key) else { continue };
        let keys = ChunkKeys::of(&parsed);
        let keys =
            keys.filter(|it| it.0.volume() / rows < MOST_FILES && !array.split('/').any(|it| it == ".."));
        let (cells, style) = keys
            .ok_or_else(|| malformed(location, format_args!("{key} has no usable name, shape and chunks")))?;
        let count = cells.volume().div_ceil(rows);
        for first in (0..count).step_by(FILES_PER_FETCH as usize) {
            let numbers = first..count.min(first + FILES_PER_FETCH);
            let requests: Vec<_> = numbers.map(|it| (file_key(array, it), ByteRange::Whole)).collect();
            for ((number, (key, _)), bytes) in (first..).zip(&requests).zip(store.get_many(&requests)?) {
                let Some(bytes) = bytes else {
                    // kerchunk leaves out a file that would have no references. We do not.
                    match head.get(EXTRAS) {
                        Some(_) => return Err(malformed(location, format_args!("{key} is missing"))),
                        None => continue,
                    }
                };
                let positions = number * rows..cells.volume().min((number + 1).saturating_mul(rows));
                let room = (positions.end - positions.start).saturating_mul(ReferenceTable::ENTRY_BYTES);
                budget::require(location, room, &MetadataSize::default())?;
                let found = read_rows(bytes.into(), positions.end - positions.start, &mut files);
                let found = found.map_err(|it| malformed(location, format_args!("{key}: {it}")))?;
                let key_of = |position| join_path(array, &style.name(&cells.index_at(position)));
                entries.extend(positions.zip(found).filter_map(|(at, entry)| Some((key_of(at), entry?))));
            }
        }
    }
    // The head doubles as the consolidated metadata.
    let mut consolidated = Object::default();
    consolidated.set("zarr_consolidated_format", &1);
    consolidated.insert(METADATA, copies);
    entries.insert(ZMETADATA.into(), Entry::Inline(Json::from(consolidated).text()));
    Ok(entries)
}

/// The first `count` rows of a file. A writer may leave out the columns that it does not need.
fn read_rows(bytes: Bytes, count: u64, files: &mut Files) -> ParquetResult<Vec<Option<Entry>>> {
    let fault = |problem: &str| ParquetError::General(problem.into());
    let read = move || {
        let (reader, mut entries) = (SerializedFileReader::new(bytes)?, Vec::new());
        for row in reader.get_row_iter(None)?.take(count as usize) {
            let (mut path, mut offset, mut size, mut raw) = (None, 0, 0, None);
            for (name, field) in row?.into_columns() {
                match (name.as_str(), field) {
                    ("path" | "raw", Field::Null) => {}
                    ("path", Field::Str(text)) => path = Some(text),
                    ("path", Field::Bytes(text)) => path = Some(text.as_utf8()?.to_owned()),
                    ("raw", Field::Bytes(bytes)) => raw = Some(Bytes::copy_from_slice(bytes.data())),
                    ("raw", Field::Str(text)) => raw = Some(text.into()),
                    ("offset", field) => offset = whole_number(&field),
                    ("size", field) => size = whole_number(&field),
                    ("path" | "raw", _) => return Err(fault("a column has an unknown type")),
                    _ => {}
                }
            }
            entries.push(match (raw, path) {
                (Some(raw), _) => Some(inline(raw).ok_or_else(|| fault("a row's base64 is damaged"))?),
                (None, Some(path)) => {
                    let span = u64::try_from(offset).ok().zip(u64::try_from(size).ok());
                    let entry =
                        span.and_then(|span| files.reference(&path, Some(span).filter(|it| *it != (0, 0))));
                    Some(entry.ok_or_else(|| fault("a row has no usable offset and size"))?)
                }
                (None, None) => None,
            });
        }
        if (entries.len() as u64) < count { Err(fault("it has too few rows")) } else { Ok(entries) }
    };
    unless_it_panics(read).unwrap_or_else(|| Err(fault("it is damaged")))
}

/// The library asserts some things of a file that it does not check. Such a panic prints nothing.
fn unless_it_panics<T>(work: impl FnOnce() -> T) -> Option<T> {
    thread_local!(static IS_EXPECTED: Cell<bool> = const { Cell::new(false) });
    static HOOK: Once = Once::new();
    HOOK.call_once(|| {
        let usual = panic::take_hook();
        panic::set_hook(Box::new(move |info| {
            if !IS_EXPECTED.get() {
                usual(info);
            }
        }));
    });
    IS_EXPECTED.set(true);
    let outcome = panic::catch_unwind(panic::AssertUnwindSafe(work));
    IS_EXPECTED.set(false);
    outcome.ok()
}

/// Negative for anything else.
fn whole_number(field: &Field) -> i64 {
    match *field {
        Field::Long(number) => number,
        Field::Int(number) => number.into(),
        Field::UInt(number) => number.into(),
        Field::ULong(number) => number as i64,
        // pandas makes floats of a column that has gaps.
        Field::Double(number) if number.fract() == 0.0 => number as i64,
        _ => -1,
    }
}

/// Hands each file of rows to `put`, and gives the `.zmetadata` that makes them open.
pub fn write(entries: &Entries, location: &str, put: &dyn Fn(Document) -> Result<()>) -> Result<Vec<u8>> {
    let mut documents = Object::default();
    for (key, entry) in
        entries.iter().filter(|it| DOCUMENTS.contains(&split_path(it.0).1) && it.0 != ZMETADATA)
    {
        let Entry::Inline(bytes) = entry else { continue };
        let document = Json::Text(bytes.clone());
        if let ((array, ZARRAY), Some((cells, style))) = (split_path(key), ChunkKeys::of(&document)) {
            let prefix = join_path(array, "");
            let inside =
                entries.range(prefix.clone()..).map_while(|(key, it)| Some((key.strip_prefix(&prefix)?, it)));
            let by_position: BTreeMap<_, _> = inside
                .filter_map(|(name, it)| {
                    Some((cells.position_of(&style.index(name, cells.shape.len())?), it))
                })
                .collect();
            for number in 0..cells.volume().div_ceil(ROWS_PER_FILE) {
                let positions = number * ROWS_PER_FILE..cells.volume().min((number + 1) * ROWS_PER_FILE);
                let rows: Vec<_> = positions.map(|it| by_position.get(&it).copied()).collect();
                let bytes = write_rows(&rows).map_err(|it| Error::io("write", location)(it.into()))?;
                put((file_key(array, number), bytes))?;
            }
        }
        documents.insert(key, document);
    }
    let mut head = Object::default();
    head.insert(METADATA, documents);
    head.set(RECORD_SIZE, &ROWS_PER_FILE);
    head.set(EXTRAS, &Extras::of(entries));
    Ok(Json::from(head).compacted().into_bytes())
}

fn write_rows(rows: &[Option<&Entry>]) -> ParquetResult<Vec<u8>> {
    let properties = WriterProperties::builder()
        .set_compression(Compression::ZSTD(ZstdLevel::default()))
        // Without a count of nulls, fastparquet reads whole numbers as floats, which fsspec cannot seek to.
        .set_statistics_enabled(EnabledStatistics::Chunk)
        .set_dictionary_enabled(false);
    let schema = Arc::new(parse_message_type(SCHEMA)?);
    let mut writer = SerializedFileWriter::new(Vec::new(), schema, Arc::new(properties.build()))?;
    let (mut paths, mut offsets, mut sizes, mut raws) = (Vec::new(), Vec::new(), Vec::new(), Vec::new());
    for row in rows {
        let range =
            if let Some(Entry::Reference(it)) = row { it.range.clone() } else { None }.unwrap_or(0..0);
        offsets.push(Some(range.start as i64));
        sizes.push(Some((range.end - range.start) as i64));
        paths.push(row.and_then(Entry::file).map(|it| ByteArray::from(it.location.as_str())));
        raws.push(if let Some(Entry::Inline(bytes)) = row { Some(raw(bytes)) } else { None });
    }
    let mut group = writer.next_row_group()?;
    write_column::<ByteArrayType>(&mut group, paths)?;
    write_column::<Int64Type>(&mut group, offsets)?;
    write_column::<Int64Type>(&mut group, sizes)?;
    write_column::<ByteArrayType>(&mut group, raws)?;
    group.close()?;
    writer.into_inner()
}

/// Readers decode a value that starts like base64, so bytes that happen to do so must be encoded.
fn raw(bytes: &Bytes) -> ByteArray {
    match bytes.starts_with(BASE64.as_bytes()) {
        true => format!("{}{}", BASE64, BASE64_STANDARD.encode(bytes)).into_bytes().into(),
        false => bytes.clone().into(),
    }
}

fn write_column<T: DataType>(
    group: &mut SerializedRowGroupWriter<'_, Vec<u8>>,
    values: Vec<Option<T::T>>,
) -> ParquetResult<()> {
    let mut column =
        group.next_column()?.ok_or_else(|| ParquetError::General("a column is missing".into()))?;
    let levels: Vec<_> = values.iter().map(|it| i16::from(it.is_some())).collect();
    column.typed::<T>().write_batch(
        &values.into_iter().flatten().collect::<Vec<_>>(),
        Some(&levels),
        None,
    )?;
    column.close()
}
