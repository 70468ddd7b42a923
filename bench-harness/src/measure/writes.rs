//! Write workloads.

use std::time::Instant;

use zarrsmith_converter::Result;
use zarrsmith_converter::internals::Region;

use super::protocol::{Sample, timing};
use super::{Rig, Suite, mean, seconds_on};
use crate::answer::{Fingerprint, Reader, fingerprint};
use crate::results::Write;
use crate::source_reader::SourceReader;
use crate::storage::Storage;
use crate::workload::Edit;

impl Suite<'_> {
    /// Makes each edit once, since a second time would find the store changed.
    pub(super) fn write_store(&self, rig: &Rig<'_>, name: &str, edits: &[Edit]) -> Result<Vec<Write>> {
        let (source, mut samples) = (SourceReader::parallel(self.subject)?, Vec::new());
        let counts: Vec<_> =
            edits.iter().map(|edit| self.counter(rig.layout, &edit.shape).write(&edit.regions)).collect();
        self.observer.start(name, counts.iter().map(|count| count.object_bytes).sum());
        for (position, edit) in edits.iter().enumerate() {
            let values: Vec<_> =
                edit.regions.iter().map(|it| self.new_values(&source, it)).collect::<Result<_>>()?;
            let mut expected = self.fingerprint(rig, &touched_objects(rig, edit), edit)?;
            expected -= self.fingerprint(rig, &edit.regions, edit)?;
            for (region, values) in edit.regions.iter().zip(&values) {
                expected += Fingerprint::of(region, region, values, &edit.shape);
            }

            rig.meter.take();
            let started = Instant::now();
            rig.client.edit(edit, &values)?;
            samples.push(Sample {
                position,
                seconds: started.elapsed().as_secs_f64(),
                traffic: rig.meter.take(),
                ..Sample::default()
            });
            if self.fingerprint(rig, &touched_objects(rig, edit), edit)? != expected {
                return Err(
                    self.wrong(rig.client.location(), format!("{name} left other values than it should"))
                );
            }
            self.observer.advance(counts[position].object_bytes);
        }
        let bytes_changed = mean(&counts, |count| count.changed_bytes as f64);
        let row = |Storage { name: storage, model }: &Storage| Write {
            workload: name.into(),
            storage: storage.clone(),
            modelled: model.is_some(),
            bytes_changed,
            objects_rewritten: mean(&samples, |it| it.traffic.puts.requests as f64),
            bytes_rewritten: mean(&samples, |it| it.traffic.puts.bytes as f64),
            write_amplification: mean(&counts, |count| count.object_bytes as f64) / bytes_changed,
            timing: timing(&samples, |it| seconds_on(model.as_ref(), it)),
            cost_usd: model.as_ref().map(|model| mean(&samples, |it| model.cost_usd(&it.traffic))),
        };
        Ok(rig.storages.iter().copied().map(row).collect())
    }

    /// The source's values with their lowest bit flipped: all are new, and they compress as the old ones do.
    /// An append repeats the source's last steps.
    fn new_values(&self, source: &SourceReader, region: &Region) -> Result<Vec<u8>> {
        let (array, mut inside) = (self.subject.array(), region.clone());
        for ((start, length), room) in inside.start.iter_mut().zip(&region.shape).zip(&array.shape) {
            *start = (*start).min(room - length);
        }
        let mut values = source.elements(&inside, array.data_type.size(), self.observer)?;
        values.iter_mut().step_by(array.data_type.size()).for_each(|lowest| *lowest ^= 1);
        Ok(values)
    }

    fn fingerprint(&self, rig: &Rig<'_>, regions: &[Region], edit: &Edit) -> Result<Fingerprint> {
        let mut sum = Fingerprint::default();
        for region in regions {
            sum += fingerprint(&rig.client, region, &edit.shape, self.observer)?;
        }
        Ok(sum)
    }
}

/// Disjoint boxes that hold all of the objects that `edit` rewrites, so that its neighbours are checked too.
fn touched_objects(rig: &Rig<'_>, edit: &Edit) -> Vec<Region> {
    let (grid, whole) = (rig.layout.object_grid(), Region::whole(&edit.shape));
    // An edit is one box or single cells, so two of these are either equal or disjoint.
    let mut boxes: Vec<_> =
        edit.regions.iter().map(|it| grid.span(&grid.cells(it)).intersect(&whole)).collect();
    boxes.sort_by(|a, b| a.start.cmp(&b.start));
    boxes.dedup();
    boxes
}
