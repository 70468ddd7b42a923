//! A store with a pyramid. Sources are matched with level 0, and the coarser levels follow it tile by tile.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use super::{Delta, Edit, documents};
use crate::Result;
use crate::error::Place;
use crate::layout::Region;
use crate::model::Selection;
use crate::model::geometry::boxes::hull;
use crate::source::{Source, ZarrSource};
use crate::transform::View;
use crate::transform::derived::Derived;
use crate::transform::provenance::Provenance;
use crate::transform::pyramid::{Method, Pyramid};

const CONVERT_AGAIN: &str = "Convert it again, with --overwrite.";

/// What a change of level 0 does to the others.
pub(super) struct Levels {
    /// Computes each level from the stored one before.
    pub source: Derived,
    /// Sorted by level, which is the order in which they must be written.
    pub deltas: Vec<LevelDelta>,
}

pub(super) struct LevelDelta {
    pub level: u8,
    /// Whether the array has a dimension of the map. If not, it is the same in every level, and is read from the sources.
    pub is_halved: bool,
    pub delta: Delta,
}

/// The arrays at full resolution, under the names that sources have for them.
pub(super) fn full_resolution(stored: &Arc<ZarrSource>, provenance: &Provenance) -> Result<Arc<dyn Source>> {
    if provenance.pyramid.is_none() {
        return Ok(stored.clone());
    }
    let view = View::new(stored.clone(), &Selection { group: Some("0".into()), ..Selection::default() })?;
    // Level 0 sorts first, so its arrays have the same numbers in the view as in the store.
    let mut pairs = view.dataset().arrays.iter().zip(&stored.dataset().arrays);
    match pairs.find(|(own, other)| other.path.strip_prefix("0/") != Some(&own.path)) {
        Some((_, stranger)) => Err(Place::file(stored.location())
            .variable(&stranger.path)
            .error("is in no level of the pyramid", "Move it to a store of its own.")),
        None => Ok(Arc::new(view)),
    }
}

/// The box of the next coarser level that depends on `region`.
fn halved(region: &Region, axes: &[usize]) -> Region {
    let ranges = region.ranges().enumerate();
    Region::from_ranges(
        ranges.map(|(axis, it)| if axes.contains(&axis) { it.start / 2..it.end.div_ceil(2) } else { it }),
    )
}

impl Edit<'_> {
    /// What `deltas` of level 0 do to a pyramid, if there is one. In the `stale` box of an array, a killed run may
    /// have changed level 0 and not the others.
    pub(super) fn follow(
        &mut self,
        deltas: &[Delta],
        stale: &BTreeMap<String, Region>,
    ) -> Result<Option<Levels>> {
        let (stored, provenance) = (self.stored.clone(), self.provenance.clone());
        let Some(pyramid) = &provenance.pyramid else { return Ok(None) };
        self.require_same_map(pyramid, deltas)?;
        let (found, mut shapes) = (numbers(&*stored), Vec::new());
        for Delta { patch, .. } in deltas {
            let original = &self.base.dataset().arrays[patch.array];
            let twins = (0..pyramid.levels).filter_map(|it| found.get(&*format!("{it}/{}", original.path)));
            for &twin in twins {
                let axes = stored.dataset().arrays[twin].shape.iter().zip(&patch.shape).zip(&original.shape);
                shapes.push((
                    stored.folder(twin),
                    axes.map(|((own, new), old)| own + new - old).collect::<Vec<_>>(),
                ));
            }
        }
        self.require_room(documents::editing_bytes(&self.size) + self.size.opening_bytes())?;
        let documents = self.amended(shapes.iter().map(|it| (it.0, &it.1[..])))?.documents();
        let grown = Arc::new(ZarrSource::unpublished(self.store.clone(), &documents)?);
        let source = Derived::new(full_resolution(&grown, &provenance)?, &provenance)?;
        source.attach(grown);
        let computed = numbers(&source);

        let mut followers = Vec::<LevelDelta>::new();
        for first in deltas {
            let (original, start) = (&self.base.dataset().arrays[first.patch.array], followers.len());
            let axes = pyramid.map_axes(original);
            for level in 1..pyramid.levels {
                let path = format!("{level}/{}", original.path);
                let Some(&from) = computed.get(&*path) else { break };
                let wanted = &source.dataset().arrays[from];
                let growth = first.patch.shape.iter().zip(&original.shape).map(|(new, old)| new - old);
                let old_shape: Vec<_> = wanted.shape.iter().zip(growth).map(|(new, by)| new - by).collect();
                let array = found.get(&*path).copied().filter(|&it| {
                    let twin = &stored.dataset().arrays[it];
                    twin.shape == old_shape && twin.data_type == wanted.data_type
                });
                let array = array.ok_or_else(|| {
                    self.refusal(format!("array {path} is missing, or does not fit level 0"), CONVERT_AGAIN)
                })?;
                let parent = followers[start..].last().map_or(first, |it| &it.delta);
                let stale = stale.get(stored.folder(parent.patch.array)).cloned();
                let region = hull(parent.dirty_region().into_iter().chain(stale.clone()));
                let region = region.map_or_else(
                    || Region { start: parent.patch.region.start.clone(), shape: vec![0; old_shape.len()] },
                    |it| halved(&it, &axes),
                );
                let patch = match axes.is_empty() {
                    true => first.patch.for_twin(array, region),
                    false => first.patch.for_level(array, wanted.shape.clone(), from, region),
                };
                let mut delta = Delta::new(patch, stored.raw_chunks(array).chunks);
                parent
                    .dirty_parts()
                    .chain(stale)
                    .for_each(|part| delta.mark_dirty_around(&halved(&part, &axes)));
                followers.push(LevelDelta { level, is_halved: !axes.is_empty(), delta });
            }
        }
        followers.iter().try_for_each(|it| self.prepare(it.delta.patch.array))?;
        followers.sort_by_key(|it| it.level);
        self.require_all_extended(deltas.iter().chain(followers.iter().map(|it| &it.delta)))?;
        Ok(Some(Levels { source, deltas: followers }))
    }

    /// Refuses to grow or move the map, since the root's attributes and the number of levels follow from it.
    fn require_same_map(&self, pyramid: &Pyramid, deltas: &[Delta]) -> Result<()> {
        if let Some(dimension) = self.intent.dimension.as_ref().filter(|it| pyramid.halved.contains(*it)) {
            let problem = format!("{dimension} is a dimension of the pyramid's map, which cannot grow");
            return Err(self.refusal(problem, CONVERT_AGAIN));
        }
        let changed = deltas.iter().filter(|it| it.dirty > 0);
        let mut paths = changed.map(|it| &self.base.dataset().arrays[it.patch.array].path);
        match paths.find(|path| matches!(pyramid.methods.get(*path), Some(Method::Centres | Method::Edges))) {
            Some(path) => {
                Err(self
                    .refusal(format!("{path} places the pyramid's map, which cannot move"), CONVERT_AGAIN))
            }
            None => Ok(()),
        }
    }

    /// Refuses a store in which some array along the growing dimension would keep its old length.
    fn require_all_extended<'d>(&self, deltas: impl Iterator<Item = &'d Delta>) -> Result<()> {
        let Some(dimension) = &self.intent.dimension else { return Ok(()) };
        let mut left: BTreeMap<_, _> = self.stored.dataset().arrays.iter().enumerate().collect();
        deltas.for_each(|it| _ = left.remove(&it.patch.array));
        match left.values().find(|array| array.axis_of(dimension).is_some()) {
            Some(array) => Err(self.refusal(
                format!("array {} has the dimension {dimension}, and no twin in level 0", array.path),
                "Move it to a store of its own.",
            )),
            None => Ok(()),
        }
    }
}

/// The number of each array, by path.
fn numbers(source: &dyn Source) -> HashMap<&str, usize> {
    source.dataset().arrays.iter().map(|array| array.path.as_str()).zip(0..).collect()
}
