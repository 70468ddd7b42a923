//! Writes the chunks that cannot be pointed to, through the engine and the one writer of chunks.

use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering};

use super::survey::{Survey, written};
use crate::engine::{Drain, Engine, Observer, Output, ScratchSpace};
use crate::layout::{Region, Written};
use crate::ops::convert::Conversion;
use crate::plan::Plan;
use crate::source::{ReadPath, Source};
use crate::store::Store;
use crate::zarr::writer::{ArraySink, Ledger, StoredObject};
use crate::{Result, lock};

/// Space that no other run uses. Python can run several at once in one process.
pub(super) fn scratch(conversion: &Conversion<'_>) -> ScratchSpace {
    static STARTED: AtomicU64 = AtomicU64::new(0);
    let name =
        format!("zarrsmith-virtual-{}-{}", std::process::id(), STARTED.fetch_add(1, Ordering::Relaxed));
    conversion.options.resources.scratch_space(&std::env::temp_dir(), &name)
}

/// A plan for the arrays that have chunks to store.
pub(super) fn plan(
    conversion: &Conversion<'_>,
    survey: &Survey,
    store: &dyn Store,
    scratch: &ScratchSpace,
) -> Result<Plan> {
    let (source, mut demands) = (&conversion.source, Vec::new());
    for (number, stored) in
        survey.stored.iter().enumerate().filter(|it| it.1.as_ref().is_none_or(|it| !it.is_empty()))
    {
        let target = conversion.target(number, store);
        let wanted = || {
            let Some(positions) = stored else { return written(conversion, number) };
            let (grid, shape) = (target.layout.chunk_grid(), &target.array.shape);
            let cells = grid.cells(&Region::whole(shape));
            // The sink passes over all other chunks, so it does not matter what they would be filled with.
            let fill = vec![0; target.array.data_type.size()];
            Ok(Written::of_chunks(&grid, shape, positions.iter().map(|it| cells.index_at(*it)), fill))
        };
        let mut demand = target.demand(source.access(number, ReadPath::Parallel)).skipping(wanted)?;
        demand.shares_files =
            conversion.original.joining().is_some() && demand.access.path == ReadPath::Parallel;
        demands.push(demand);
    }
    let is_remote = store.is_remote() || conversion.original.is_remote();
    source.plan(&demands, &conversion.options.resources.limits(scratch, is_remote, 0))
}

/// Gives the number and the size of each array's stored chunks.
pub(super) fn write(
    conversion: &Conversion<'_>,
    survey: &Survey,
    store: &dyn Store,
    observer: &dyn Observer,
) -> Result<Vec<(u64, u64)>> {
    let scratch = scratch(conversion);
    let plan = plan(conversion, survey, store, &scratch)?;
    let output = Storing { conversion, survey, store, sizes: vec![(0, 0); survey.stored.len()].into() };
    let engine = Engine {
        source: &conversion.source,
        reader: ReadPath::Parallel,
        scratch: &scratch,
        output: &output,
        observer,
    };
    engine.run(&plan, "storing").and(scratch.clear())?;
    Ok(std::mem::take(&mut *lock(&output.sizes)))
}

/// An output to which a chunk that is pointed to counts as finished.
struct Storing<'a> {
    conversion: &'a Conversion<'a>,
    survey: &'a Survey,
    store: &'a dyn Store,
    sizes: Mutex<Vec<(u64, u64)>>,
}

impl Ledger for Storing<'_> {
    fn has(&self, array: usize, object: u64) -> bool {
        self.survey.stored[array].as_ref().is_some_and(|it| it.binary_search(&object).is_err())
    }

    fn add(&self, array: usize, _: u64, stored: StoredObject) -> Result<()> {
        let (objects, bytes) = &mut lock(&self.sizes)[array];
        (*objects, *bytes) = (*objects + u64::from(stored.bytes > 0), *bytes + stored.bytes);
        Ok(())
    }
}

impl Output for Storing<'_> {
    fn open(&self, array: usize) -> Result<Box<dyn Drain + '_>> {
        Ok(Box::new(ArraySink::new(self.conversion.target(array, self.store), self)))
    }
}
