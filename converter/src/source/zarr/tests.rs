//! What `metadata` writes, `ZarrSource` gives back.

use serde_json::json;

use super::*;
use crate::layout::{Codec, Region};
use crate::model::{Array, Attribute, DataType, Dimension, Field, Group, Scalar};
use crate::source::read_region;
use crate::store::MemoryStore;
use crate::zarr::metadata::{documents, fill_value};

fn sample() -> Dataset {
    let field = |name: &str, data_type| Field { name: name.into(), data_type };
    let record = vec![field("a", DataType::Number(Scalar::F32)), field("b", DataType::FixedBytes(2))];
    let arrays = [
        ("a", DataType::Number(Scalar::F32), Some(1e20_f32.to_le_bytes().to_vec())),
        ("b", DataType::Number(Scalar::U64), Some((u64::MAX - 1).to_le_bytes().to_vec())),
        ("c", DataType::Complex(Scalar::F32), Some([1.5_f32.to_le_bytes(), f32::NAN.to_le_bytes()].concat())),
        ("g/d", DataType::FixedBytes(3), Some(b"x\0\0".to_vec())),
        ("g/e", DataType::Text, Some("é".into())),
        ("g/f", DataType::Record(record), None),
        ("g/g", DataType::Number(Scalar::I8), None),
        ("g/h", DataType::Bytes, None),
    ];
    let attributes = [
        ("scale_factor", Attribute::numbers(Scalar::F32, &0.1_f32.to_le_bytes())),
        ("limit", Attribute::numbers(Scalar::F64, &f64::INFINITY.to_le_bytes())),
        ("word", Attribute::untyped("NaN")),
        ("_ARRAY_DIMENSIONS", Attribute::untyped(json!(["other"]))),
        ("_nc_zarrsmith", Attribute::numbers(Scalar::I16, &[1, 0, 2, 0])),
        ("zarrsmith_notes", Attribute::untyped("the source's own")),
    ];
    let attributes = || attributes.iter().map(|(name, it)| ((*name).to_owned(), it.clone())).collect();
    let dimensions =
        [("time", true), ("x", false)].map(|(name, unlimited)| Dimension { name: name.into(), unlimited });
    let array = |(path, data_type, mask): (&str, _, _)| {
        let blank = Array::new(path.into(), vec![3, 2], dimensions.to_vec(), data_type);
        let mut array = Array { mask, attributes: attributes(), ..blank };
        if path == "g/e" {
            // Every source repeats the mask of text there.
            array.attributes.insert("missing_value".into(), Attribute::untyped("é"));
        }
        array
    };
    Dataset {
        format: String::new(),
        groups: ["", "g"].map(|path| Group { path: path.into(), attributes: attributes() }).into(),
        arrays: arrays.map(array).into(),
        unsupported: vec![Finding::new("ragged", "has no Zarr form")],
        notes: vec![Finding::new("a", "was renamed")],
    }
}

fn write(dataset: &Dataset, format: ZarrFormat) -> (Arc<MemoryStore>, Layout, serde_json::Value) {
    let shards = (format == ZarrFormat::V3).then(|| vec![4, 2]);
    let layout = Layout::regular(vec![2, 2], shards, Codec::default());
    let provenance = json!({"selection": {"drop": ["z"]}});
    let documents =
        documents(dataset, &vec![layout.clone(); dataset.arrays.len()], format, provenance.clone()).unwrap();
    let store = Arc::new(MemoryStore::default());
    documents.nodes.iter().chain(&documents.root).for_each(|(key, bytes)| store.put(key, bytes).unwrap());
    (store, layout, provenance)
}

#[test]
fn our_metadata_reads_back_exactly() {
    for format in [ZarrFormat::V2, ZarrFormat::V3] {
        let dataset = sample();
        let (store, layout, provenance) = write(&dataset, format);
        let source = ZarrSource::open(store).unwrap();
        let found = source.dataset();
        assert_eq!((source.format(), source.provenance()), (format, Some(&provenance)));
        assert_eq!((source.skipped(), source.notes()), (&dataset.unsupported[..], &dataset.notes[..]));
        assert_eq!((found.groups.len(), found.arrays.len(), found.notes.len()), (2, dataset.arrays.len(), 0));
        assert_eq!(source.consolidation_faults().unwrap(), []);
        for (wanted, found) in dataset.groups.iter().zip(&found.groups) {
            assert_eq!((&wanted.path, &wanted.attributes), (&found.path, &found.attributes));
        }
        for (index, (wanted, found)) in dataset.arrays.iter().zip(&found.arrays).enumerate() {
            let facts =
                |it: &Array| (it.path.clone(), it.dimensions.clone(), it.data_type.clone(), it.mask.clone());
            assert_eq!((facts(wanted), &wanted.attributes), (facts(found), &found.attributes));
            assert_eq!(source.layout(index).as_ref(), Some(&layout));
            if let Some(fill) = fill_value(wanted, format) {
                assert_eq!(
                    read_region(&source, index, &Region::whole(&wanted.shape)).unwrap(),
                    fill.repeat(6)
                );
            }
        }
    }
}

#[test]
fn a_node_that_left_its_consolidated_copy_is_a_fault() {
    let (store, ..) = write(&sample(), ZarrFormat::V2);
    store.put("a/.zattrs", b"{}").unwrap();
    store.delete("b/.zarray").unwrap();
    let faults = ZarrSource::open(store).unwrap().consolidation_faults().unwrap();
    assert_eq!(faults.iter().map(|it| it.path.as_str()).collect::<Vec<_>>(), ["a", "b"]);
}

#[test]
fn an_unfinished_store_points_to_resume() {
    let store = Arc::new(MemoryStore::default());
    store.put(".zarrsmith/change.json", br#"{"kind": "convert"}"#).unwrap();
    assert!(ZarrSource::open(store).err().unwrap().to_string().contains("--resume"));
}
