//! Gives an input to the parser that its first byte names. None may panic, hang or take unbounded memory.
//!
//! `seeds/` holds a valid input for each, and whatever has once broken one. The tests feed them all.

mod requests;

use std::io::Write;
use std::sync::Arc;

use zarrsmith_bench::advise::Mix;
use zarrsmith_bench::study::{LayoutSpec, Study};
use zarrsmith_bench::workload::Workload;
use zarrsmith_converter::internals::{
    Array, ArrayManifest, ClusterPlan, DataType, Dataset, Dimension, FileIndex, Filter, LayoutOptions,
    MemoryStore, Number, Outline, Region, Role, Scalar, Scratch, Store, TimeUnits, ZarrSource, as_codec,
    children_of_node, decode_chain, open_source, parquet, parse_references, read_region, volume,
};
use zarrsmith_converter::{
    AxisNames, Codec, IndexRange, LevelCount, Part, PrecisionSpec, ReadPath, ShapeSpec, Source, redact,
};

/// A real run refuses a chunk that does not fit its budget. This stands for that.
const MOST_SCRATCH_BYTES: u64 = 64 << 20;

/// Tells whether the parser has accepted the input.
pub fn parse(input: &[u8]) -> bool {
    let Some((kind, bytes)) = input.split_first() else { return false };
    let text = String::from_utf8_lossy(bytes);
    match kind {
        b'c' => classic_file(bytes),
        b'f' => filter_chain(bytes),
        b't' => time_units(&text),
        b'o' => options(&text),
        b's' => in_file(bytes, |path| Study::read(path).is_ok()),
        b'p' => plan(bytes),
        b'm' => manifest(bytes),
        b'z' => zarr_array(bytes),
        b'l' => requests::join_options(&text),
        b'a' => requests::archive(bytes),
        b'r' => json_references(bytes),
        b'q' => parquet_references(bytes),
        b'b' => !children_of_node(bytes).is_empty(),
        b'i' => FileIndex::from_bytes(bytes).is_ok(),
        _ => false,
    }
}

fn in_file(bytes: &[u8], read: impl FnOnce(&std::path::Path) -> bool) -> bool {
    tempfile::NamedTempFile::new().is_ok_and(|mut file| file.write_all(bytes).is_ok() && read(file.path()))
}

/// Reads the last element of each array of fixed-size elements.
fn reads(source: &dyn Source) -> bool {
    source.dataset().arrays.iter().enumerate().all(|(index, array)| {
        let is_small = source.access(index, ReadPath::Parallel).scratch_bytes.max(array.bytes_of(1))
            <= MOST_SCRATCH_BYTES;
        let last = Region {
            start: array.shape.iter().map(|it| it.saturating_sub(1)).collect(),
            shape: vec![1; array.shape.len()],
        };
        volume(&array.shape) == 0
            || array.data_type.is_variable()
            || (is_small && read_region(source, index, &last).is_ok())
    })
}

fn classic_file(bytes: &[u8]) -> bool {
    bytes.starts_with(b"CDF") && in_file(bytes, |path| open_source(path).is_ok_and(|it| reads(&*it)))
}

/// A line of filters, each an id and its values; then the chunk, which should inflate to 256 bytes.
fn filter_chain(bytes: &[u8]) -> bool {
    let (line, chunk) = bytes.split_at(bytes.iter().position(|it| *it == b'\n').map_or(0, |it| it + 1));
    let filter = |text: &str| {
        let mut numbers = text.split_whitespace().filter_map(|it| it.parse().ok());
        Some(Filter { id: numbers.next()?, name: String::new(), values: numbers.collect() })
    };
    let chain: Vec<_> = String::from_utf8_lossy(line).split(',').filter_map(filter).take(32).collect();
    let _ = as_codec(&chain, 4);
    let mut scratch = Scratch { front: chunk.to_vec(), ..Scratch::default() };
    decode_chain(chain.iter(), &mut scratch, chunk.len(), 256).is_ok()
}

/// Lines: units, a calendar, a value, and other units.
fn time_units(text: &str) -> bool {
    let [units, calendar, value, other] = text.lines().collect::<Vec<_>>()[..] else { return false };
    let value = value.parse().map(Number::Integer).or(value.parse().map(Number::Real));
    let (Some(parsed), Ok(value)) = (TimeUnits::parse(units, Some(calendar)), value) else { return false };
    let _ = (parsed.refinements(units), parsed.instant(value).map(|it| parsed.show(it)));
    TimeUnits::parse(other, Some(calendar)).is_some_and(|other| parsed.rebase(value, &other).is_some())
}

/// Each line goes to every option, and the shapes among them are applied to an array.
fn options(text: &str) -> bool {
    let dimensions =
        ["time", "lat", "lon"].map(|name| Dimension { name: name.into(), unlimited: name == "time" });
    let array = Array::new("v".into(), vec![12, 7, 9], dimensions.into(), DataType::Number(Scalar::F32));
    let (roles, mut layout) = ([Role::Time, Role::Y, Role::X].map(Some), LayoutOptions::default());
    for (number, line) in text.lines().take(4).enumerate() {
        let _ =
            (line.parse::<Codec>(), line.parse::<AxisNames>(), line.parse::<PrecisionSpec>(), redact(line));
        let _ = (
            line.parse::<LevelCount>(),
            line.parse::<Part>(),
            line.parse::<Mix>(),
            line.parse::<LayoutSpec>(),
        );
        let _ = line.parse::<IndexRange>().map(|it| it.resolve(12));
        let _ = line.parse::<Workload>().map(|it| it.place(&array, &roles, 1, 2));
        [&mut layout.chunks, &mut layout.shards][number % 2].extend(line.parse::<ShapeSpec>());
    }
    layout.resolve(&Dataset { arrays: vec![array], ..Dataset::default() }).is_ok()
}

/// The body of a plan, under a header that vouches for it.
fn plan(body: &[u8]) -> bool {
    let (program, id) = (env!("CARGO_PKG_VERSION"), blake3::hash(body.trim_ascii()).to_hex());
    let header = format!("{{\"zarrsmith_plan\":1,\"program\":\"{program}\",\"id\":\"{}\"}}\n", &id[..32]);
    let _ = ClusterPlan::read(body, "plan");
    ClusterPlan::read(&[header.as_bytes(), body].concat()[..], "plan").is_ok_and(|it| it.stages() > 0)
}

fn store_with(objects: &[(&str, &[u8])]) -> Arc<dyn Store> {
    let store = MemoryStore::default();
    objects.iter().for_each(|(key, bytes)| drop(store.put(key, bytes)));
    Arc::new(store)
}

fn manifest(bytes: &[u8]) -> bool {
    let store = store_with(&[("v/.zarrsmith-manifest.json", bytes), ("v/.zarrsmith-outline.json", bytes)]);
    let has_outline = Outline::find(&*store).is_ok_and(|it| it.is_some());
    let Ok(Some(manifest)) = ArrayManifest::open(store, "v") else { return has_outline };
    let origin = vec![0; manifest.shape().len()];
    manifest.memory_bytes() <= MOST_SCRATCH_BYTES
        && (volume(manifest.shape()) == 0 || manifest.chunk(&origin).is_ok())
}

/// An array's document in either format; after a zero byte, its first object.
fn zarr_array(bytes: &[u8]) -> bool {
    let mut parts = bytes.splitn(2, |it| *it == 0);
    let (document, object) = (parts.next().unwrap_or_default(), parts.next().unwrap_or_default());
    [("zarr.json", "c/0"), (".zarray", "0")].into_iter().any(|(name, key)| {
        let source = ZarrSource::open(store_with(&[(name, document), (key, object)]));
        source.is_ok_and(|it| !it.dataset().arrays.is_empty() && reads(&it))
    })
}

/// A long number in `gen` rightly makes millions of references, which would take all the time.
fn json_references(bytes: &[u8]) -> bool {
    let has_long_number = bytes.windows(4).any(|it| it.iter().all(u8::is_ascii_digit));
    let generates = bytes.windows(6).any(|it| it == b"\"stop\"");
    !(generates && has_long_number) && parse_references(bytes.to_vec().into(), "references.json").is_ok()
}

/// The one file of rows of an array of four chunks.
fn parquet_references(bytes: &[u8]) -> bool {
    let head = br#"{"record_size": 4, "metadata": {"v/.zarray": {"shape": [4], "chunks": [1]}}}"#;
    let store = store_with(&[("v/refs.0.parq", bytes)]);
    parquet::head(head.to_vec().into()).is_some_and(|head| parquet::read(&*store, &head).is_ok())
}

#[cfg(test)]
mod tests {
    #[test]
    fn valid_seeds_are_accepted_and_former_findings_are_survived() {
        let mut kinds = std::collections::BTreeSet::new();
        for seed in std::fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/seeds")).unwrap() {
            let (path, name) = seed.map(|it| (it.path(), it.file_name().into_string().unwrap())).unwrap();
            let input = std::fs::read(path).unwrap();
            assert!(super::parse(&input) || name.starts_with("finding-"), "{name}");
            kinds.insert(input[0]);
        }
        assert_eq!(Vec::from_iter(kinds), b"abcfilmopqrstz");
    }
}
