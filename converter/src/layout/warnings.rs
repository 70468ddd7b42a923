//! What the user should know of the layouts that were chosen.

use super::resolve::MOST_OBJECTS;
use super::spec::Wish;
use super::{Codec, Layout, LayoutOptions, Shape, ZarrFormat};
use crate::model::{Array, Finding};

const PIPED_READERS: &str = "HDF5's filters are outside the Zarr v3 standard, and few readers but zarr-python know them. More do with --zarr-format 2";
const MANY_OBJECTS: u64 = 10_000;
const TINY_OBJECT_BYTES: u64 = 256 << 10;
const RECTILINEAR_READERS: &str = "few readers open a store with rectilinear chunks. zarr-python before 3.2, GDAL, netCDF-C and TensorStore cannot; later zarr-python, and xarray on it, need ZARR_ARRAY__RECTILINEAR_CHUNKS=True. For any reader, give one length for each dimension";

impl LayoutOptions {
    /// What the user should know of the `layouts` of `arrays`. The `sparse` ones store few of their objects.
    pub fn warnings(&self, arrays: &[Array], layouts: &[Layout], sparse: &[bool]) -> Vec<Finding> {
        let pairs = || arrays.iter().zip(layouts);
        let uneven = pairs().find(|(_, layout)| layout.rectilinear.is_some());
        let readers = uneven.map(|(array, _)| Finding::remark(&array.path, RECTILINEAR_READERS));
        let piped =
            pairs().find(|(_, it)| self.format == ZarrFormat::V3 && matches!(it.codec, Codec::Piped { .. }));
        let piped = piped.map(|(array, _)| Finding::remark(&array.path, PIPED_READERS));
        // An array that shares the chunks of a larger one has tiny objects, but no more of them than that one.
        let counts = pairs().map(|(array, layout)| (array, layout.objects(&array.shape)));
        let sensible =
            counts.filter(|(array, count)| *count <= most_sensible_objects(array)).map(|it| it.1).max();
        let only_follows = |array: &Array, layout: &Layout| {
            let wish = Wish::of(array, &self.chunks);
            let is_auto = wish.keyword != Some(&Shape::Source) && wish.extents.iter().all(Option::is_none);
            is_auto && Some(layout.objects(&array.shape)) <= sensible
        };
        (pairs().zip(sparse).filter(|(_, is_sparse)| !**is_sparse))
            .filter_map(|((array, layout), _)| {
                self.warning(array, layout).filter(|_| !only_follows(array, layout))
            })
            .chain(readers)
            .chain(piped)
            .collect()
    }

    /// A warning, with the flag to try, if `layout` stores `array` as a great many tiny objects.
    fn warning(&self, array: &Array, layout: &Layout) -> Option<Finding> {
        let objects = layout.objects(&array.shape);
        let bytes = array.bytes() / objects.max(1);
        let remedy = match (self.format, &layout.shards) {
            (ZarrFormat::V2, _) => "larger --chunks, or --zarr-format 3 --shards auto",
            (ZarrFormat::V3, None) => "--shards auto, or larger --chunks",
            (ZarrFormat::V3, Some(_)) => "larger --shards",
        };
        let size = bytesize::ByteSize(bytes).display().si();
        let reason =
            format!("{objects} objects of about {size} each are slow to write, list and copy. Try {remedy}");
        (objects > most_sensible_objects(array)).then(|| Finding::remark(&array.path, reason))
    }
}

/// With more objects than this, an array has a great many and they are tiny.
pub fn most_sensible_objects(array: &Array) -> u64 {
    (array.bytes() / TINY_OBJECT_BYTES).clamp(MANY_OBJECTS - 1, MOST_OBJECTS)
}
