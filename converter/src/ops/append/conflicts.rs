//! What an append may do about values of the store that differ from those of its sources.

use super::steps::StepMap;
use super::{Extension, SHARE_CONSTANTS};
use crate::model::geometry::boxes::unit_box;
use crate::ops::edit::{BitSet, Delta, Difference, Edit};
use crate::transform::coordinate::show_region;
use crate::{Error, Result};

impl Extension<'_> {
    /// Refuses any change of a stored value that `replace` does not allow. Gives the steps that are only filled, and
    /// those in which values are replaced.
    pub(super) fn settle_conflicts(
        &self,
        edit: &Edit<'_>,
        steps: &StepMap,
        deltas: &[Delta],
        replace: bool,
    ) -> Result<(BitSet, BitSet)> {
        let (fitted, arrays) = (&self.incoming.fitted, &self.base.dataset().arrays);
        for delta in deltas.iter().filter(|it| it.patch.axis.is_none()) {
            if let Some(difference) = &delta.difference {
                return Err(self.refusal(delta, difference, "", SHARE_CONSTANTS));
            }
        }
        let filled: BitSet = deltas.iter().flat_map(|it| it.filled.iter()).collect();
        let mut replaced = BitSet::default();
        for delta in deltas {
            let Some((conflict, axis)) = delta.conflict.as_ref().zip(delta.patch.axis) else { continue };
            // `--every` has made up the time and the bounds of a blank step, and its file knows better. A killed run
            // may have filled the step and not got to them.
            let was_made_up = |step| filled.contains(step) || edit.is_unfinished_at(self.dimension, step);
            if fitted.offset().is_some()
                && self.is_made_up_in_gaps(delta.patch.array)
                && delta.replaced.iter().all(was_made_up)
            {
                continue;
            }
            // With `--every`, a time is a label within its period, so replacing it moves no step.
            let is_label = fitted.offset().is_some() && fitted.key() == Some(delta.patch.from);
            let moves_axis = self.is_time_axis(&arrays[delta.patch.array]) && !is_label;
            let is_doubtful = delta.replaced.iter().any(|step| steps.doubtful.contains(step));
            if replace && !moves_axis && !is_doubtful {
                replaced.extend(delta.replaced.iter());
                continue;
            }
            let remedy = match steps.stacked {
                _ if is_doubtful => {
                    "Observations may share a time. Give the files that the store has for that time together with this one, so that all are kept."
                }
                _ if moves_axis => {
                    "An append never moves an axis. To replace it, run `zarrsmith update` with --vars."
                }
                Some(_) => {
                    "If the file holds new steps, give it another name or pass --allow-repeats. If it corrects the old ones, pass --replace."
                }
                None => {
                    "If the file is to take the place of the store's values, pass --replace. Otherwise leave it out."
                }
            };
            let context = format!(" for {}", self.show_step(steps, conflict.index[axis])?);
            return Err(self.refusal(delta, conflict, &context, remedy));
        }
        Ok((filled.iter().filter(|&step| !replaced.contains(step)).collect(), replaced))
    }

    fn refusal(&self, delta: &Delta, difference: &Difference, context: &str, remedy: &str) -> Error {
        let (Difference { index, stored, new }, patch) = (difference, &delta.patch);
        let place = show_region(self.base, patch.array, &unit_box(index));
        let (store, at) =
            (self.base.location(), if index.is_empty() { place } else { format!("at {place} ") });
        let problem =
            format!("{store} has other values{context}: {at}it has {stored:.200}, and this file {new:.200}");
        self.incoming.fitted.place(patch.from, &patch.in_source(index)).error(problem, remedy)
    }
}
