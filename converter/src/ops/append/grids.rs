//! More listed lengths for the rectilinear arrays that an append outgrows.

use std::collections::BTreeMap;

use super::Run;
use crate::Result;
use crate::join::Fitted;
use crate::layout::Rectilinear;
use crate::source::{Source, ZarrSource};
use crate::transform::periods::Steps;
use crate::transform::provenance::Provenance;

/// By folder, the grids that hold the `new` steps of `incoming`. New objects follow the period that the store
/// records, or else repeat the last length. `base` is the full resolution of `stored`.
pub(super) fn grown(
    stored: &ZarrSource,
    base: &dyn Source,
    incoming: &Fitted,
    dimension: &str,
    new: Run,
) -> Result<BTreeMap<String, Rectilinear>> {
    let provenance = Provenance::of(stored)?;
    let (mut grids, length) = (BTreeMap::new(), new.at + new.length);
    for (index, array) in stored.dataset().arrays.iter().enumerate() {
        let (Some(axis), Some(listed)) = (array.axis_of(dimension), &array.storage.rectilinear) else {
            continue;
        };
        let mut grid = listed.grid().clone();
        if grid.0[axis].end() >= length {
            continue;
        }
        let in_level = provenance.pyramid.as_ref().and(array.path.split_once('/'));
        let path = in_level.map_or(&*array.path, |(_, path)| path);
        let period = provenance.periods.get(path).and_then(|it| it.get(dimension));
        let twins = incoming.twins().enumerate().find(|(_, twin)| base.dataset().arrays[*twin].path == path);
        if let (Some(&period), Some((from, twin))) = (period, twins) {
            let before = Steps { source: base, array: twin, axis, range: 0..new.at };
            let steps = Steps { source: incoming, array: from, axis, range: new.from..new.from + new.length };
            let ends = steps.ends(period, Some(&before))?.into_iter().map(|end| new.at + end);
            let grain =
                array.storage.shards.as_ref().and(array.storage.chunks.as_ref()).map_or(1, |it| it[axis]);
            grid.0[axis] = grid.0[axis].extended(ends, grain);
        }
        grid.0[axis] = grid.0[axis].covering(length);
        grids.extend(Rectilinear::of(grid).map(|grid| (stored.folder(index).to_owned(), grid)));
    }
    Ok(grids)
}
