//! What a run does about the change of one that was killed.
//!
//! If the killed run had written all its objects, its change is completed, which needs no source. Otherwise the store
//! has its old shapes, and the new change must cover the old one, so that nothing half done is forgotten.

use std::collections::BTreeMap;

use super::report::Outcome;
use super::{Delta, Edit, Patch, steps_of};
use crate::Result;
use crate::layout::Region;
use crate::model::geometry::boxes::hull;
use crate::source::Source;
use crate::transaction::{ChangeKind, EditIntent, Record};

impl Edit<'_> {
    /// Hashes the objects that a killed run may have written. If its change is complete but for the metadata, or
    /// is abandoned, says so, and the caller publishes the result.
    pub(super) fn recover(&mut self) -> Result<Option<Outcome>> {
        let (command, intent) = match self.transaction.as_ref().and_then(|it| it.earlier()).cloned() {
            Some(Record::Append(intent)) => (ChangeKind::Append, intent),
            Some(Record::Update(intent)) => (ChangeKind::Update, intent),
            _ => return Ok(None),
        };
        let earlier = intent.detail;
        if earlier.is_written {
            self.intent = earlier.clone();
            if !(earlier.grids.is_empty() && earlier.amendments.arrays.is_empty()) {
                self.reopen()?;
            }
        }
        for array in 0..self.stored.dataset().arrays.len() {
            let folder = self.stored.folder(array);
            let Some(boxes) = intent.touched.get(folder) else { continue };
            let shape =
                self.intent.shapes.get(folder).unwrap_or(&self.stored.dataset().arrays[array].shape).clone();
            let objects = self.stored.raw_chunks(array).objects.cells(&Region::whole(&shape));
            self.resize(array, &shape)?;
            if let Some(manifest) = self.load_manifest(array)? {
                boxes.iter().try_for_each(|it| manifest.rehash(&it.intersect(&objects)))?;
            }
            self.touched.insert(array, boxes.clone());
        }
        if earlier.is_written {
            return Ok(Some(Outcome::Completed));
        }
        if !self.options.abandon {
            self.unfinished = Some((command, earlier));
            return Ok(None);
        }
        self.remove_unpublished(&earlier.amendments)?;
        let EditIntent { sources, dimension, first_step, mut regions, amendments, .. } = earlier;
        regions.retain(|folder, _| !amendments.arrays.contains_key(folder));
        self.intent = EditIntent { sources, dimension, first_step, regions, ..EditIntent::default() };
        if let Some(dimension) = self.intent.dimension.clone() {
            self.trim(&dimension)?;
            self.intent.dimension = None;
        }
        self.catch_up()?;
        Ok(Some(Outcome::Abandoned))
    }

    /// Removes what a killed append left beyond the end of `dimension`: whole objects, and values in padding.
    fn trim(&mut self, dimension: &str) -> Result<()> {
        let (stored, mut deltas) = (self.stored.clone(), Vec::new());
        for (&array, boxes) in &self.touched {
            let (raw, described) = (stored.raw_chunks(array), &stored.dataset().arrays[array]);
            let mut region = Region::whole(&described.shape);
            for object in boxes.iter().flat_map(Region::indices) {
                if raw.objects.cell(&object).intersect(&region).volume() == 0 {
                    self.store.delete(&raw.key(&object))?;
                }
            }
            let Some(axis) = described.axis_of(dimension) else { continue };
            let (cuts, length) = (&raw.objects.0[axis], described.shape[axis]);
            if cuts.start_of(cuts.cell_of(length)) < length {
                (region.start[axis], region.shape[axis]) = (length - 1, 1);
                let mut delta = self.as_it_is(array, region.clone());
                delta.mark_dirty_around(&region);
                deltas.push(delta);
            }
        }
        self.write(&*stored, &deltas, None)
    }

    /// Brings the coarser levels of a pyramid in line with the stored steps that a killed run has changed in level 0.
    fn catch_up(&mut self) -> Result<()> {
        let (stored, mut stale, mut deltas) = (self.stored.clone(), BTreeMap::new(), Vec::new());
        for (array, described) in self.base.dataset().arrays.iter().enumerate() {
            let (folder, whole) = (stored.folder(array), Region::whole(&described.shape));
            let boxes = self.intent.regions.get(folder).into_iter().flatten().map(|it| it.intersect(&whole));
            if let Some(region) = hull(boxes.filter(|it| it.volume() > 0)) {
                stale.insert(folder.to_owned(), region.clone());
                deltas.push(self.as_it_is(array, region));
            }
        }
        let levels = self.follow(&deltas, &stale)?;
        self.write(&*stored, &deltas, levels.as_ref())
    }

    /// A delta without dirty chunks, whose values come from the store itself.
    fn as_it_is(&self, array: usize, region: Region) -> Delta {
        let shape = self.stored.dataset().arrays[array].shape.clone();
        Delta::new(Patch::unmoved(array, shape, region), self.stored.raw_chunks(array).chunks)
    }

    /// Whether a killed run has left a change that this one has to cover.
    pub fn has_unfinished_change(&self) -> bool {
        self.unfinished.is_some()
    }

    /// Whether a killed run may have left any array half written at this `step` of `dimension`.
    pub fn is_unfinished_at(&self, dimension: &str, step: u64) -> bool {
        let Some((_, earlier)) = &self.unfinished else { return false };
        self.base.dataset().arrays.iter().enumerate().any(|(number, array)| {
            let mut boxes = earlier.regions.get(self.stored.folder(number)).into_iter().flatten();
            array
                .axis_of(dimension)
                .is_some_and(|axis| boxes.any(|it| steps_of(it, Some(axis)).contains(&step)))
        })
    }

    /// Records what `deltas` may leave half written. They must cover what a killed run may have left so. Gives, by
    /// folder, a box around the latter.
    pub(super) fn take_over(&mut self, deltas: &[Delta]) -> Result<BTreeMap<String, Region>> {
        let stored = self.stored.clone();
        let by_folder: BTreeMap<_, _> = deltas.iter().map(|it| (stored.folder(it.patch.array), it)).collect();
        if let Some((command, earlier)) = &self.unfinished {
            let is_covered = |(folder, boxes): (&String, &Vec<Region>)| {
                by_folder
                    .get(folder.as_str())
                    .is_some_and(|delta| boxes.iter().all(|it| delta.patch.covers(it)))
            };
            let starts_alike = earlier.first_step.is_none() || earlier.first_step == self.intent.first_step;
            if !starts_alike || !earlier.regions.iter().all(is_covered) {
                let sources = &earlier.sources;
                let loss = match command {
                    ChangeKind::Append => "its new steps are then left out",
                    _ => "its chunks then stay as they are, some old and some new",
                };
                return Err(self.refusal(
                    format!(
                        "the {command} from {sources} is unfinished, and this command would not complete it"
                    ),
                    &format!("Run that again first, or pass --abandon: {loss}."),
                ));
            }
            self.report.earlier_change = Some(Outcome::Repeated);
        }
        let mut regions = self.unfinished.take().map(|(_, it)| it.regions).unwrap_or_default();
        let stale =
            regions.iter().filter_map(|(folder, it)| Some((folder.clone(), hull(it.clone())?))).collect();
        for (folder, delta) in by_folder {
            let boxes = regions.entry(folder.to_owned()).or_default();
            boxes.extend(delta.at_risk());
            boxes.sort_by(|a, b| (&a.start, &a.shape).cmp(&(&b.start, &b.shape)));
            boxes.dedup();
        }
        regions.retain(|_, boxes| !boxes.is_empty());
        self.intent.regions = regions;
        Ok(stale)
    }
}
