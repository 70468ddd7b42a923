//! Arrays whose values count or point into another dimension, and what cutting a dimension does to them:
//! ragged arrays (CF 1.11, section 9.3), geometries (7.5), compression by gathering (8.2) and UGRID's connectivity.

use std::collections::HashSet;

use super::indices::Positions;
use super::{Batch, Computation, Dimensions, Indices, Kept, View};
use crate::Result;
use crate::error::Place;
use crate::layout::Region;
use crate::machine::{MetadataSize, budget};
use crate::model::references::{Lookup, PLACING, named_in};
use crate::model::{Array, Dataset, Encoding, Number, RANGE_ATTRIBUTES, cf, volume};
use crate::source::Source;
use crate::transform::coordinate::for_each_slab;

const WHOLE_FILE: &str = "Convert it without a selection.";

/// One such array.
struct Link {
    array: usize,
    kind: Kind,
}

enum Kind {
    /// Each value is the length of one run of this dimension, and the runs follow each other.
    Count { samples: usize },
    /// Each value is `base` plus a position in the grid of `targets`, in C order. A step along the axis `rows` goes
    /// when one of its targets does. Without `rows`, the value becomes missing.
    Index { targets: Vec<usize>, base: i128, rows: Option<usize> },
}

impl Link {
    /// The dimensions whose cut this passes on.
    fn causes<'a>(&'a self, dimensions: &'a Dimensions) -> &'a [usize] {
        match &self.kind {
            Kind::Count { .. } => dimensions.all_of(self.array),
            Kind::Index { targets, .. } => targets,
        }
    }

    /// The dimension that it passes the cut to.
    fn effect(&self, dimensions: &Dimensions) -> Option<usize> {
        match self.kind {
            Kind::Count { samples } => Some(samples),
            Kind::Index { rows, .. } => Some(dimensions.of(self.array, rows?)),
        }
    }
}

/// Adds to `kept` the cuts that follow from it, and has `view`, which is not cut yet, renumber and recount.
pub(super) fn follow(view: &mut View, dimensions: &Dimensions, kept: &mut Kept) -> Result<()> {
    let (mut pending, mut done) = (find(view, dimensions, kept)?, Vec::new());
    while !pending.is_empty() {
        // Stations decide their profiles before profiles decide their samples.
        let effects: HashSet<_> = pending.iter().filter_map(|it| it.effect(dimensions)).collect();
        let is_ready = |link: &Link| link.causes(dimensions).iter().all(|it| !effects.contains(it));
        let (ready, waiting): (Vec<_>, Vec<_>) = pending.into_iter().partition(is_ready);
        if ready.is_empty() {
            return Err(
                place(view, waiting[0].array).error("counts or points into its own dimension", WHOLE_FILE)
            );
        }
        for link in &ready {
            let is_cut = link.causes(dimensions).iter().any(|it| kept.contains_key(it));
            if let Some(effect) = link.effect(dimensions).filter(|_| is_cut) {
                let left = survivors(view, link, dimensions, kept)?;
                let left = kept.get(&effect).map(|own| left.intersect(own)).unwrap_or(left);
                kept.insert(effect, left);
            }
        }
        done.extend(ready);
        pending = waiting;
    }
    kept.retain(|&dimension, indices| !indices.is_whole(dimensions.length(dimension)));
    for Link { array, kind } in done {
        match kind {
            Kind::Count { samples } if kept.contains_key(&samples) => {
                let ends = run_ends(view, array, dimensions.length(samples))?;
                let computation = recounting(view, array, ends, kept[&samples].positions())?;
                view.compute(array, computation);
            }
            Kind::Index { targets, base, rows } if targets.iter().any(|it| kept.contains_key(it)) => {
                if rows.is_none() {
                    give_mask(view, array)?;
                }
                let renumbering = Renumbering::new(view, array, &targets, base, dimensions, kept)?;
                view.compute(array, Computation::new(move |batch, output| renumbering.apply(batch, output)));
            }
            _ => continue,
        }
        let described = &mut view.dataset_mut().arrays[array];
        for name in RANGE_ATTRIBUTES {
            described.attributes.shift_remove(name);
        }
    }
    Ok(())
}

fn place(view: &View, array: usize) -> Place {
    Place::file(view.location()).variable(&view.dataset().arrays[array].path)
}

fn encoding(view: &View, array: usize) -> Result<Encoding> {
    let found =
        Encoding::of(&view.dataset().arrays[array], None).filter(|it| it.packing == Encoding::UNPACKED);
    found.ok_or_else(|| {
        place(view, array).error("should hold counts or indices, and holds no plain numbers", WHOLE_FILE)
    })
}

/// The links of `view`. Fails for one that `kept` would break and that cannot be followed.
fn find(view: &View, dimensions: &Dimensions, kept: &Kept) -> Result<Vec<Link>> {
    let (dataset, mut links) = (view.dataset(), Vec::new());
    let lookup = Lookup::new(dataset);
    for (array, own) in dataset.arrays.iter().enumerate() {
        let dimension = |name: &str| dimensions.named(dataset, own.group(), name);
        let named = |key| named_in(&own.attributes, key).find_map(|it| lookup.find(own.group(), it));
        let is_cut = |array: usize| dimensions.all_of(array).iter().any(|it| kept.contains_key(it));
        if let Some(samples) = own.text_attribute("sample_dimension").and_then(dimension) {
            links.push(Link { array, kind: Kind::Count { samples } });
        }
        let pointed =
            ["instance_dimension", "compress"].into_iter().flat_map(|key| named_in(&own.attributes, key));
        let targets: Vec<_> = pointed.map(dimension).collect();
        match targets.iter().copied().collect::<Option<Vec<_>>>() {
            Some(targets) if !targets.is_empty() && own.shape.len() == 1 => {
                links.push(Link { array, kind: Kind::Index { targets, base: 0, rows: Some(0) } });
            }
            _ if targets.iter().flatten().any(|it| kept.contains_key(it)) => {
                return Err(place(view, array).error("points into dimensions of unknown length", WHOLE_FILE));
            }
            _ => {}
        }
        let nodes = named("node_coordinates").filter(|&it| dataset.arrays[it].shape.len() == 1);
        if let Some((counts, nodes)) = named("node_count").zip(nodes) {
            if is_cut(nodes) || named("part_node_count").is_some_and(|parts| is_cut(counts) || is_cut(parts))
            {
                return Err(
                    place(view, array).error("has geometries that this selection would break", WHOLE_FILE)
                );
            }
            links.push(Link { array: counts, kind: Kind::Count { samples: dimensions.of(nodes, 0) } });
        }
        links.extend(mesh_links(dataset, array, &lookup, dimensions));
    }
    links.sort_by_key(|it| it.array);
    links.dedup_by_key(|it| it.array);
    Ok(links)
}

/// The dimension of a UGRID mesh's nodes, edges, faces or volumes.
fn mesh_dimension(
    dataset: &Dataset,
    mesh: &Array,
    location: &str,
    lookup: &Lookup<'_>,
    dimensions: &Dimensions,
) -> Option<usize> {
    let first_axis = |key: String| {
        let array = named_in(&mesh.attributes, &key).find_map(|it| lookup.find(mesh.group(), it))?;
        dimensions.all_of(array).first().copied()
    };
    let stated = mesh.text_attribute(&format!("{location}_dimension"));
    (stated.and_then(|it| dimensions.named(dataset, mesh.group(), it)))
        .or_else(|| first_axis(format!("{location}_coordinates")))
        .or_else(|| first_axis(format!("{location}_node_connectivity")))
}

/// The links of `own`, if it is a UGRID mesh or a subset of one's locations. `face_node_connectivity` has a row for
/// each face, and points to nodes.
fn mesh_links(dataset: &Dataset, own: usize, lookup: &Lookup<'_>, dimensions: &Dimensions) -> Vec<Link> {
    let described = &dataset.arrays[own];
    let named =
        |key: &str| named_in(&described.attributes, key).find_map(|it| lookup.find(described.group(), it));
    let link = |array: usize, target: usize, rows| {
        let base = cf::number(&dataset.arrays[array].attributes, "start_index").unwrap_or(0.0) as i128;
        Link { array, kind: Kind::Index { targets: vec![target], base, rows } }
    };
    let connectivity = |key: &str| {
        let (row, target) = key.strip_suffix("_connectivity")?.split_once('_')?;
        let dimension = |location| mesh_dimension(dataset, described, location, lookup, dimensions);
        let (array, rows) = (named(key)?, dimension(row)?);
        let axis = dimensions.all_of(array).iter().position(|it| *it == rows)?;
        Some(link(array, dimension(target)?, (target == "node" && row != "node").then_some(axis)))
    };
    let subset = || {
        (cf::word(described, "cf_role") == "location_index_set" && described.shape.len() == 1)
            .then_some(())?;
        let (mesh, location) = (&dataset.arrays[named("mesh")?], described.text_attribute("location")?);
        Some(link(own, mesh_dimension(dataset, mesh, location, lookup, dimensions)?, Some(0)))
    };
    PLACING.into_iter().filter_map(connectivity).chain(subset()).collect()
}

/// The indices of the dimension that `link` affects which belong to what is `kept` of its causes.
fn survivors(view: &View, link: &Link, dimensions: &Dimensions, kept: &Kept) -> Result<Indices> {
    let (array, mut left) = (link.array, Indices::default());
    match &link.kind {
        Kind::Count { samples } => {
            let ends = run_ends(view, array, dimensions.length(*samples))?;
            let shown = |dimension: &usize| match kept.get(dimension) {
                Some(indices) => indices.runs().flatten().collect::<Vec<_>>(),
                None => (0..dimensions.length(*dimension)).collect(),
            };
            let lists: Vec<_> = dimensions.all_of(array).iter().map(shown).collect();
            let whole = Region::whole(&view.dataset().arrays[array].shape);
            for position in
                Region::whole(&lists.iter().map(|it| it.len() as u64).collect::<Vec<_>>()).indices()
            {
                let index: Vec<_> = lists.iter().zip(position).map(|(list, it)| list[it as usize]).collect();
                let instance = whole.position_of(&index) as usize;
                left.push(ends[instance]..ends[instance + 1]);
            }
        }
        Kind::Index { targets, base, rows } => {
            let renumbering = Renumbering::new(view, array, targets, *base, dimensions, kept)?;
            let axis = rows.unwrap_or_default();
            for_each_slab(view, array, axis, |block| {
                let Region { start, shape } = block.region();
                let (steps, stride) = (shape[axis] as usize, volume(&shape[axis + 1..]) as usize);
                let (mut has_kept, mut has_lost) = (vec![false; steps], vec![false; steps]);
                for (position, element) in block.bytes().chunks_exact(block.element_size()).enumerate() {
                    match renumbering.target(element) {
                        Target::Kept(_) => has_kept[position / stride % steps] = true,
                        Target::Lost => has_lost[position / stride % steps] = true,
                        Target::None => {}
                    }
                }
                let stays = (0..steps).filter(|&it| has_kept[it] && !has_lost[it]);
                stays.map(|it| start[axis] + it as u64).for_each(|it| left.push(it..it + 1));
                Ok(())
            })?;
        }
    }
    Ok(left)
}

/// Zero, and then where each run that a count array describes ends. A missing count is zero.
fn run_ends(view: &View, array: usize, samples: u64) -> Result<Vec<u64>> {
    let (encoding, instances) = (encoding(view, array)?, volume(&view.dataset().arrays[array].shape));
    budget::require(&view.location(), instances.saturating_mul(32), &MetadataSize::default())?;
    let (mut ends, mut total) = (vec![0], 0_u64);
    for_each_slab(view, array, 0, |block| {
        for element in block.bytes().chunks_exact(block.element_size()) {
            let count =
                encoding.number(element).and_then(Number::whole).and_then(|it| u64::try_from(it).ok());
            total = total.saturating_add(count.unwrap_or(0));
            ends.push(total);
        }
        Ok(())
    })?;
    if total > samples {
        return Err(
            place(view, array).error(format!("counts {total} samples, and there are {samples}"), WHOLE_FILE)
        );
    }
    Ok(ends)
}

fn recounting(view: &View, array: usize, ends: Vec<u64>, samples: Positions) -> Result<Computation> {
    let (encoding, whole) = (encoding(view, array)?, Region::whole(&view.dataset().arrays[array].shape));
    let place = place(view, array);
    Ok(Computation::new(move |batch, output| {
        output.copy_from_slice(batch.elements);
        for (index, element) in batch.region.indices().zip(output.chunks_exact_mut(encoding.stored.size())) {
            let instance = whole.position_of(&index) as usize;
            let run = ends[instance]..ends[instance + 1];
            if !run.is_empty() {
                let count: u64 = samples.within(run).map(|(_, it)| it.end - it.start).sum();
                write(&encoding, count.into(), element, &place)?;
            }
        }
        Ok(())
    }))
}

/// A count of zero may be written as the fill value, which means the same. An index must not be.
fn write(encoding: &Encoding, number: i128, element: &mut [u8], place: &Place) -> Result<()> {
    let bits = Number::Integer(number).bits(encoding.scalar);
    let bits = bits.ok_or_else(|| place.error(format!("cannot hold the number {number}"), WHOLE_FILE))?;
    element.copy_from_slice(&bits.to_le_bytes()[..element.len()]);
    Ok(())
}

/// Lets an array say that a neighbour has gone.
fn give_mask(view: &mut View, array: usize) -> Result<()> {
    let encoding = encoding(view, array)?;
    if encoding.fill().is_none() {
        view.dataset_mut().arrays[array].mask = Some(encoding.bytes(u64::MAX));
    }
    Ok(())
}

enum Target {
    /// The element is missing, or points outside the grid.
    None,
    Lost,
    /// With the new number.
    Kept(i128),
}

/// Turns positions in a grid into positions in what is kept of it.
struct Renumbering {
    encoding: Encoding,
    base: i128,
    /// The old length of each axis, and where it is cut, the new length and positions.
    axes: Vec<(u64, Option<(u64, Positions)>)>,
    place: Place,
}

impl Renumbering {
    fn new(
        view: &View,
        array: usize,
        targets: &[usize],
        base: i128,
        dimensions: &Dimensions,
        kept: &Kept,
    ) -> Result<Self> {
        let axis = |it: &usize| (dimensions.length(*it), kept.get(it).map(|it| (it.count(), it.positions())));
        let axes = targets.iter().map(axis).collect();
        Ok(Self { encoding: encoding(view, array)?, base, axes, place: place(view, array) })
    }

    fn target(&self, element: &[u8]) -> Target {
        let number = self.encoding.number(element).and_then(Number::whole);
        let cells = self.axes.iter().fold(1_u64, |cells, it| cells.saturating_mul(it.0));
        let inside =
            number.and_then(|it| u64::try_from(it.checked_sub(self.base)?).ok()).filter(|it| *it < cells);
        let Some(mut rest) = inside else { return Target::None };
        let (mut position, mut stride) = (0, 1_u64);
        for (length, cut) in self.axes.iter().rev() {
            let (index, new_length) = match cut {
                Some((count, positions)) => (positions.of(rest % length), *count),
                None => (Some(rest % length), *length),
            };
            let Some(index) = index else { return Target::Lost };
            (position, stride, rest) =
                (position + index * stride, stride.saturating_mul(new_length), rest / length);
        }
        Target::Kept(self.base + i128::from(position))
    }

    fn apply(&self, batch: &Batch<'_>, output: &mut [u8]) -> Result<()> {
        output.copy_from_slice(batch.elements);
        for element in output.chunks_exact_mut(self.encoding.stored.size()) {
            match (self.target(element), self.encoding.fill()) {
                (Target::Kept(number), _) => {
                    write(&self.encoding, number, element, &self.place)?;
                    if self.encoding.number(element).is_none() {
                        return Err(self
                            .place
                            .error(format!("would take the index {number} for missing"), WHOLE_FILE));
                    }
                }
                (Target::Lost, Some(fill)) => element.copy_from_slice(&fill.to_le_bytes()[..element.len()]),
                _ => {}
            }
        }
        Ok(())
    }
}
