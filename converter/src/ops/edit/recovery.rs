//! What a run does about the change of one that was killed.
//!
//! If that had written all its objects, it is completed, which needs no source. Otherwise the store has its old
//! shapes, and the new change must cover the old one, so that nothing half done is forgotten.

use std::collections::BTreeMap;

use super::report::Outcome;
use super::{Delta, Edit, Patch};
use crate::Result;
use crate::layout::Region;
use crate::model::geometry::boxes::hull;
use crate::source::Source;
use crate::transaction::{ChangeKind, EditIntent, Record};

impl Edit<'_> {
    /// Brings the manifests in line with what a killed run left. Gives what became of its change, if that now
    /// only has to be published.
    pub(super) fn recover(&mut self) -> Result<Option<Outcome>> {
        let (command, intent) = match self.transaction.as_ref().and_then(|it| it.earlier()).cloned() {
            Some(Record::Append(intent)) => (ChangeKind::Append, intent),
            Some(Record::Update(intent)) => (ChangeKind::Update, intent),
            _ => return Ok(None),
        };
        let earlier = intent.detail;
        if earlier.is_written {
            self.record = earlier.clone();
            self.regrid(earlier.grids.clone())?;
        }
        for array in 0..self.stored.dataset().arrays.len() {
            let folder = self.stored.folder(array);
            let Some(boxes) = intent.touched.get(folder) else { continue };
            let shape =
                self.record.shapes.get(folder).unwrap_or(&self.stored.dataset().arrays[array].shape).clone();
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
        self.record = EditIntent { shapes: BTreeMap::new(), grids: BTreeMap::new(), ..earlier };
        match self.record.dimension.clone() {
            Some(dimension) => self.trim(&dimension)?,
            None => self.catch_up()?,
        }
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

    /// Brings the levels of a pyramid in line with what a killed update made of the first.
    fn catch_up(&mut self) -> Result<()> {
        let (stored, stale) = (self.stored.clone(), self.record.regions.clone());
        let delta = |array| Some(self.as_it_is(array, stale.get(stored.folder(array))?.clone()));
        let deltas: Vec<_> = (0..self.base.dataset().arrays.len()).filter_map(delta).collect();
        let levels = self.follow(&deltas, &stale)?;
        self.write(&*stored, &deltas, levels.as_ref())
    }

    /// A clean delta whose values come from the store itself.
    fn as_it_is(&self, array: usize, region: Region) -> Delta {
        let (shape, origin) = (self.stored.dataset().arrays[array].shape.clone(), region.start.clone());
        Delta::new(Patch { array, shape, region, from: array, origin }, self.stored.raw_chunks(array).chunks)
    }

    /// Records what `deltas` may leave half written. They must cover what a killed run has, which is given.
    pub(super) fn take_over(&mut self, deltas: &[Delta]) -> Result<BTreeMap<String, Region>> {
        let folder = |delta: &Delta| self.stored.folder(delta.patch.array);
        if let Some((command, earlier)) = &self.unfinished {
            let is_covered = |(path, region): (&String, &Region)| {
                deltas.iter().any(|it| folder(it) == path && region.intersect(&it.patch.region) == *region)
            };
            if earlier.first_step != self.record.first_step || !earlier.regions.iter().all(is_covered) {
                let sources = &earlier.sources;
                let loss = match command {
                    ChangeKind::Append => "its steps are then left out",
                    _ => "its chunks then stay as they are, some old and some new",
                };
                return Err(self.refusal(
                    format!("the {command} from {sources} is unfinished, and this does not cover it"),
                    &format!("Run that again first, or pass --abandon: {loss}."),
                ));
            }
            self.report.earlier_change = Some(Outcome::Repeated);
        }
        let stale = self.unfinished.take().map(|(_, it)| it.regions).unwrap_or_default();
        let at_risk = |delta: &Delta| {
            let boxes = delta.dirty_region().into_iter().chain(stale.get(folder(delta)).cloned());
            Some((folder(delta).to_owned(), hull(boxes)?))
        };
        self.record.regions = deltas.iter().filter_map(at_risk).collect();
        Ok(stale)
    }
}
