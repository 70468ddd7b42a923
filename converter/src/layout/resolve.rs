//! From the user's wishes to one layout for each array.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use super::auto::Auto;
use super::growth;
use super::shared::SharedLengths;
use super::spec::Wish;
use super::uneven::{UnevenAxis, even_out};
use super::{Codec, Cuts, Divide, Extent, Layout, Period, Shape, ShapeSpec, ZarrFormat, shape_label};
use crate::model::{Array, AxisFinder, AxisNames, Dataset, Role, volume};
use crate::{Error, Result};

/// Blosc's limit, which is also near numcodecs' for the other codecs.
pub const LARGEST_CHUNK_BYTES: u64 = i32::MAX as u64 - 16;
/// Its index is then 1 GiB, which every reader of the shard must fetch.
const MOST_CHUNKS_PER_SHARD: u64 = 1 << 26;
pub(super) const MOST_OBJECTS: u64 = 1 << 30;

/// What the user asks of the store's layout.
#[derive(Clone, Debug, Default)]
pub struct LayoutOptions {
    pub format: ZarrFormat,
    /// Empty means `auto`.
    pub chunks: Vec<ShapeSpec>,
    /// Empty means `none`.
    pub shards: Vec<ShapeSpec>,
    pub codec: Codec,
    /// Give each array the codec of its source where Zarr has it, and copy its chunks where they stay the same.
    pub keeps_codec: bool,
    pub axes: AxisNames,
    /// The dimensions along which files were joined. A conversion sets this itself.
    pub joined: Vec<String>,
}

/// What the layouts of one dataset's arrays have in common.
#[derive(Default)]
struct Choices {
    auto: Auto,
    shared: SharedLengths,
}

impl LayoutOptions {
    /// The layout of each array of `dataset`, where no chunk follows a [`Period`].
    pub fn resolve(&self, dataset: &Dataset) -> Result<Vec<Layout>> {
        self.resolve_with(dataset, &without_periods)
    }

    /// The layout of each array of `dataset`, whose periods `divide` finds.
    pub fn resolve_with(&self, dataset: &Dataset, divide: &Divide<'_>) -> Result<Vec<Layout>> {
        if self.format == ZarrFormat::V2 && self.shards.iter().any(|spec| spec.shape != Shape::None) {
            return Err(Error::Usage(
                "Zarr v2 has no shards. Leave out --shards, or pass --zarr-format 3.".into(),
            ));
        }
        if self.chunks.iter().any(|spec| spec.shape == Shape::None) {
            return Err(Error::Usage("--chunks: every array has chunks. Use -1 for a whole axis.".into()));
        }
        self.chunks.iter().try_for_each(|spec| spec.check(dataset, "--chunks"))?;
        self.shards.iter().try_for_each(|spec| spec.check(dataset, "--shards"))?;
        let axes = AxisFinder::new(dataset, &self.axes)?;
        let (mut choices, mut layouts) = (Choices::default(), Vec::new());
        let mut arrays: Vec<_> =
            dataset.arrays.iter().map(|array| (array, axes.roles(array))).enumerate().collect();
        // The first array on a dimension chooses its chunk length for all, so the largest go first. The length of a
        // growing axis is left out, or the order would depend on it.
        arrays.sort_by_cached_key(|(_, (array, roles))| {
            let growing = growth::time_axis(array, roles, &self.joined);
            let bytes = growing.map_or(array.bytes(), |axis| growth::step_bytes(array, axis));
            Reverse((SharedLengths::may_lead(array), growing.is_some(), bytes))
        });
        for (index, (array, roles)) in arrays {
            layouts.push((index, self.layout(&mut choices, array, &roles, divide)));
        }
        layouts.sort_by_key(|(index, _)| *index);
        layouts.into_iter().map(|(_, layout)| layout).collect()
    }

    /// The layout of one array, whose axes have these `roles`.
    pub fn resolve_one(&self, array: &Array, roles: &[Option<Role>]) -> Result<Layout> {
        self.layout(&mut Choices::default(), array, roles, &without_periods)
    }

    /// The dimensions along which each object of `array` holds a period.
    pub fn periods(&self, array: &Array) -> BTreeMap<String, Period> {
        let extents =
            [&self.chunks, &self.shards].map(|specs| Wish::of(array, specs).extents.into_iter().enumerate());
        let period = |(axis, extent): (usize, Option<Extent>)| match extent? {
            Extent::Each(period) => Some((array.dimensions[axis].name.clone(), period)),
            _ => None,
        };
        extents.into_iter().flatten().filter_map(period).collect()
    }

    fn layout(
        &self,
        choices: &mut Choices,
        array: &Array,
        roles: &[Option<Role>],
        divide: &Divide<'_>,
    ) -> Result<Layout> {
        let (mut chunk_wish, mut shard_wish) = (Wish::of(array, &self.chunks), Wish::of(array, &self.shards));
        [&mut chunk_wish, &mut shard_wish].into_iter().for_each(|wish| even_out(array, wish));
        let uneven_chunks = UnevenAxis::all(array, &chunk_wish, "--chunks", self.format, divide)?;
        let mut uneven_shards = UnevenAxis::all(array, &shard_wish, "--shards", self.format, divide)?;
        for it in &uneven_chunks {
            chunk_wish.extents[it.axis] = Some(Extent::Lengths(it.cuts.clone()));
        }
        for it in &uneven_shards {
            shard_wish.extents[it.axis] = Some(Extent::Length(it.grain()));
        }
        // Chunks that are left to us must divide the shards that are taken over.
        if let (Some(shards), Some(Shape::Source)) = (&array.storage.shards, shard_wish.keyword) {
            for (extent, &length) in shard_wish.extents.iter_mut().zip(shards) {
                extent.get_or_insert(Extent::Length(length));
            }
        }
        let growing = growth::time_axis(array, roles, &self.joined);
        let chunks = chunk_shape(choices, array, roles, growing, &chunk_wish, &shard_wish);
        for it in &mut uneven_shards {
            it.fit(array, chunks[it.axis])?;
            shard_wish.extents[it.axis] = Some(Extent::Length(it.cuts.longest()));
        }
        let bytes = array.bytes_of(volume(&chunks));
        if bytes > LARGEST_CHUNK_BYTES {
            return Err(Error::Usage(format!(
                "variable {}: a chunk of {} would hold {}, and the limit is 2 GiB. Pass smaller --chunks; --shards can still make large objects.",
                array.path,
                shape_label(&chunks),
                bytesize::ByteSize(bytes)
            )));
        }
        let shards =
            shard_shape(&mut choices.auto, array, roles, growing, &chunks, &chunk_wish, &shard_wish)?;
        if let (Some(uneven), Some(_)) = (uneven_chunks.first(), &shards) {
            return Err(Error::Usage(format!(
                "variable {}: the chunks in a shard all have one shape. Leave out --shards, or make the shards uneven, as in --chunks {name}=1 --shards {name}=month.",
                array.path,
                name = array.dimensions[uneven.axis].name
            )));
        }
        let codec = array.storage.zarr_codec().filter(|_| self.keeps_codec).unwrap_or(self.codec);
        let layout = Layout::regular(chunks, shards, codec);
        let mut objects = layout.object_grid();
        uneven_chunks.into_iter().chain(uneven_shards).for_each(|it| objects.0[it.axis] = it.cuts);
        let layout = layout.with_objects(objects);
        if volume(&layout.chunks_per_object()) > MOST_CHUNKS_PER_SHARD {
            return Err(Error::Usage(format!(
                "variable {}: a shard may hold {MOST_CHUNKS_PER_SHARD} chunks at most. Pass smaller --shards or larger --chunks.",
                array.path
            )));
        }
        if layout.objects(&array.shape) > MOST_OBJECTS {
            return Err(Error::Usage(format!(
                "variable {}: an array may have {MOST_OBJECTS} objects at most. Pass larger --chunks, or --shards.",
                array.path
            )));
        }
        Ok(layout)
    }
}

fn without_periods(array: &Array, _: usize, period: Period) -> Result<Cuts> {
    Err(Error::Usage(format!(
        "variable {}: a chunk for each {period} is not possible here. Give lengths.",
        array.path
    )))
}

fn chunk_shape(
    Choices { auto, shared }: &mut Choices,
    array: &Array,
    roles: &[Option<Role>],
    growing: Option<usize>,
    wish: &Wish<'_>,
    shards: &Wish<'_>,
) -> Vec<u64> {
    let inherited = array.storage.chunks.as_ref().filter(|_| wish.keyword == Some(&Shape::Source));
    let fixed_length = |axis: usize| {
        let whole = array.shape[axis].max(1);
        Some(match wish.extents[axis].clone().or(inherited.map(|chunks| Extent::Length(chunks[axis])))? {
            Extent::Length(length) if array.dimensions[axis].unlimited => length,
            Extent::Length(length) => length.min(whole),
            Extent::Lengths(cuts) => cuts.longest(),
            Extent::Whole | Extent::Each(_) => whole,
        })
    };
    let given: Vec<_> = (0..array.shape.len()).map(fixed_length).collect();
    let mut fixed = shared.follow(array, &given);
    let mut choose = |fixed: &[Option<u64>]| auto.chunks(array, roles, growing, fixed);
    for axis in 0..fixed.len() {
        if let (None, Some(shard)) = (given[axis], shards.length(axis))
            && (shard < array.shape[axis] || array.dimensions[axis].unlimited || growing == Some(axis))
        {
            fixed[axis] = Some(nearest_divisor(shard, choose(&fixed)[axis]));
        }
    }
    let chunks = choose(&fixed);
    if !wish.is_named && !shards.is_named {
        shared.lead(array, &given, &chunks);
    }
    chunks
}

fn nearest_divisor(number: u64, wanted: u64) -> u64 {
    let distance = |divisor: &u64| (*divisor as f64 / wanted as f64).ln().abs();
    let small = (1..=number.isqrt().min(1 << 20)).filter(|divisor| number.is_multiple_of(*divisor));
    small.flat_map(|it| [it, number / it]).min_by(|a, b| distance(a).total_cmp(&distance(b))).unwrap_or(1)
}

fn shard_shape(
    auto: &mut Auto,
    array: &Array,
    roles: &[Option<Role>],
    growing: Option<usize>,
    chunks: &[u64],
    chunk_wish: &Wish<'_>,
    wish: &Wish<'_>,
) -> Result<Option<Vec<u64>>> {
    let mut counts = Vec::new();
    for (axis, &chunk) in chunks.iter().enumerate() {
        let length = array.shape[axis].max(1);
        let asked = chunk_wish.length(axis);
        counts.push(match wish.extents[axis].clone() {
            None => None,
            Some(Extent::Whole | Extent::Lengths(_) | Extent::Each(_)) => Some(length.div_ceil(chunk)),
            Some(Extent::Length(shard)) if shard.is_multiple_of(chunk) => Some(shard / chunk),
            // We chose or cut this chunk length, so a shard that spans the axis is rounded to suit it.
            Some(Extent::Length(shard)) if shard >= length && asked.is_none_or(|it| shard.is_multiple_of(it)) => {
                Some(length.div_ceil(chunk))
            }
            Some(Extent::Length(shard)) => {
                let name = &array.dimensions[axis].name;
                return Err(Error::Usage(format!(
                    "variable {}: shards of {shard} along {name} are no multiple of its chunks of {chunk}. Try --shards {name}={}.",
                    array.path,
                    shard.div_ceil(chunk).saturating_mul(chunk)
                )));
            }
        });
    }
    let counts = if wish.keyword == Some(&Shape::Auto) {
        let is_auto =
            |axis: &usize| chunk_wish.extents[*axis].is_none() && chunk_wish.keyword != Some(&Shape::Source);
        if let Some(axis) = growing.filter(is_auto) {
            counts[axis].get_or_insert(growth::chunks_per_shard(array, axis, chunks[axis]));
        }
        Some(auto.chunks_per_shard(array, roles, chunks, &counts)).filter(|counts| volume(counts) > 1)
    } else {
        counts.iter().any(Option::is_some).then(|| counts.iter().map(|count| count.unwrap_or(1)).collect())
    };
    Ok(counts.map(|counts| counts.iter().zip(chunks).map(|(count, chunk)| count * chunk).collect()))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::{DataType, Dimension, Scalar};

    /// The layouts of a cube and of its time coordinate.
    fn resolve(shape: [u64; 3], chunks: &[&str], shards: &[&str]) -> Result<Vec<Layout>> {
        let dimensions =
            ["time", "lat", "lon"].map(|name| Dimension { name: name.into(), unlimited: name == "time" });
        let array = |path: &str, rank| {
            Array::new(
                path.into(),
                shape[..rank].into(),
                dimensions[..rank].into(),
                DataType::Number(Scalar::F32),
            )
        };
        let specs = |texts: &[&str]| texts.iter().map(|text| text.parse().unwrap()).collect();
        LayoutOptions { chunks: specs(chunks), shards: specs(shards), ..LayoutOptions::default() }
            .resolve(&Dataset { arrays: vec![array("t2m", 3), array("time", 1)], ..Dataset::default() })
    }

    #[test]
    fn auto_chunks_hold_1_to_10_mb_and_waste_little_of_a_map() {
        for shape in [[240, 721, 1440], [5136, 721, 1152], [1, 9973, 9973], [100_003, 37, 41], [7, 721, 1440]]
        {
            let chunks = &resolve(shape, &[], &[]).unwrap()[0].chunks;
            assert!((1_000_000..=10_000_000).contains(&(4 * volume(chunks))), "{chunks:?}");
            let padded = [1, 2].map(|axis| shape[axis].next_multiple_of(chunks[axis]));
            assert!(volume(&padded) <= volume(&shape[1..]) * 11 / 10, "{chunks:?}");
        }
    }

    #[test]
    fn the_most_specific_spec_wins_and_coordinates_keep_their_own() {
        let layouts = resolve([240, 721, 1440], &["t2m:lon=-1", "20,30,40", "time=5"], &["time=40"]).unwrap();
        assert_eq!(
            (&layouts[0].chunks[..], layouts[0].object_shape()),
            (&[20, 30, 1440][..], &[40, 30, 1440][..])
        );
        assert!(layouts[1].chunks[0] > 240 && layouts[1].shards.is_none());
    }

    #[test]
    fn auto_chunks_divide_given_shards_but_given_chunks_must_do_so_themselves() {
        let layout = &resolve([240, 721, 1440], &[], &["100,360,360"]).unwrap()[0];
        assert_eq!(layout.object_shape(), [100, 360, 360]);
        let error = resolve([240, 721, 1440], &["lat=7"], &["lat=20"]).unwrap_err().to_string();
        assert!(error.contains("--shards lat=21"), "{error}");
    }
}
