//! The values of a series that no file holds: the times of gaps, and the counts and indices of ragged arrays.

use super::assembly::Assembly;
use super::axis::Axis;
use super::cover::box_in_file;
use super::keys::key;
use super::placement::{NO_FILE, Placement};
use super::regular::{Regular, encode};
use super::unify::with_type;
use crate::Result;
use crate::layout::{Cuts, Grid};
use crate::model::geometry::boxes::unit_box;
use crate::model::{Encoding, Number, Scalar};

impl Assembly<'_> {
    /// The regular axis whose time a variable holds, or the bounds of that time.
    pub fn regular_axis(&self, index: usize) -> Option<(&Axis, &Regular)> {
        let [axis] = self.axes_of(index)[..] else { return None };
        let (key, variable) = (axis.keys.variable()?, &self.survey.variables[index]);
        let is_first = variable.headers().iter().all(|it| it.axis_of(axis.name()).is_none_or(|it| it == 0));
        let are_bounds = variable.parent.as_deref() == Some(self.survey.variables[key].path())
            && variable.time().is_some();
        (index == key || (are_bounds && is_first)).then_some((axis, axis.regular.as_ref()?))
    }

    /// Gives the steps that `--every` adds their times, or their bounds, which follow from those of the first file.
    pub fn compute_gaps(&self, index: usize, target: &Encoding, placement: &mut Placement) -> Result<()> {
        let Some((axis, regular)) = self.regular_axis(index).filter(|it| !it.0.steps.gaps.is_empty()) else {
            return Ok(());
        };
        let (variable, files) = (&self.survey.variables[index], &self.survey.files);
        let model = self.earliest(variable);
        let step = axis.steps.runs.extent(model.file).map_or(0, |it| it.start);
        let row = box_in_file(variable.header(model), model.file, &[axis], &unit_box(&[step]));
        let (row, encoding) = (variable.read(files, model, &row)?, variable.encoding(model));
        let bounds: Vec<_> = row.iter().map(|it| key(encoding?, encoding?.time(), it)?.whole()).collect();
        let time = target.time();
        for gap in &axis.steps.gaps {
            let element = |added: u64, bound: &Option<i128>| {
                let instant = match self.is_key(index) {
                    true => regular.instant(added),
                    false => regular.advance((*bound)?, i128::from(added) - i128::from(step)),
                };
                encode(target, time?, instant)
            };
            let mut bytes = Vec::new();
            for (added, bound) in gap.clone().flat_map(|added| bounds.iter().map(move |it| (added, it))) {
                bytes.extend(element(added, bound).ok_or_else(|| {
                    let units = target.units.as_deref().unwrap_or_default();
                    let problem = format!(
                        "has no value for {} as {} in {units:?}",
                        regular.show(&(added..added + 1)),
                        target.scalar
                    );
                    files
                        .place(model.file, variable.path())
                        .error(problem, "Pass an interval to --every that these units can count.")
                })?);
            }
            placement.computed.push((placement.grid.0[0].cell_of(gap.start) as usize, bytes));
        }
        Ok(())
    }

    /// For the count or index variable of a ragged array: widens `target` if the series outgrows it, and gives a count
    /// its totals. For an index, the result is the axis by which it is renumbered, if any of its values change.
    pub fn compute_link(
        &self,
        index: usize,
        target: &mut Encoding,
        placement: &mut Placement,
    ) -> Option<usize> {
        let link = self.link(index)?;
        let position = self.axes.iter().position(|it| it.name() == link.instances)?;
        let instances = &self.axes[position].steps;
        let greatest =
            link.counts.iter().flatten().copied().max().unwrap_or(instances.length.saturating_sub(1));
        let is_taken = |bits: &u64| {
            Number::from_bits(target.scalar, *bits)
                .whole()
                .is_some_and(|it| (1..=greatest.into()).contains(&it))
        };
        if Number::Integer(greatest.into()).bits(target.scalar).is_none()
            || target.missing.iter().any(is_taken)
        {
            *target = with_type(target, Scalar::I64, target.missing.first().map(|_| Number::Integer(-1)));
        }
        let Some(counts) = &link.counts else {
            return instances.runs.all().iter().any(|it| it.start != it.first).then_some(position);
        };
        let element =
            |count: &u64| target.bytes(Number::Integer((*count).into()).bits(target.scalar).unwrap_or(0));
        if !counts.is_empty() {
            placement.grid = Grid(vec![Cuts::Listed([0, counts.len() as u64].into())]);
            (placement.cells, placement.computed) =
                (vec![NO_FILE], vec![(0, counts.iter().flat_map(element).collect())]);
        }
        None
    }
}
