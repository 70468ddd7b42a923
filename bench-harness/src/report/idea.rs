//! The picture of why layouts differ: the same query on the fastest layout and on the slowest.

use zarrsmith_converter::internals::Cuts;

use super::analysis::{Condition, extremes, opposed};
use super::plot::cuts::{Axis, Slice};
use super::units::Unit;
use crate::results::{Dataset, Layout, Trial, Workload};

/// For each of the workloads that pull against each other, its fastest store and its slowest.
pub fn slices(dataset: &Dataset, condition: Condition<'_>) -> Vec<Vec<Slice>> {
    let names = opposed(dataset, condition).map_or_else(|| condition.queries(dataset), Vec::from);
    let row = |name: &str| {
        let workload = dataset.workloads.iter().find(|it| it.name == name)?;
        let shown = telling_axes(&dataset.shape, workload)?;
        let [best, worst] = extremes(dataset, |it| it.layout.zarr_format.and(condition.latency(it, name)))?;
        // Chunks explain nothing of a query that wants them all, or of stores that differ only in their codecs.
        let [a, b] = [best, worst].map(|(it, _)| (&it.layout.chunks, &it.layout.shards));
        if workload.query_shape == dataset.shape || (a == b && worst.1 > best.1) {
            return None;
        }
        let slice = |rank: &str, (trial, time): (&Trial, f64)| {
            let read = condition.read(trial, name)?;
            Some(Slice {
                title: format!("{name}, {rank}: {}", trial.layout.label),
                remark: format!(
                    "{}; chunks touched: {}; {} decoded for {} wanted",
                    Unit::Milliseconds.show(time),
                    Unit::Count.show(read.chunks_touched),
                    Unit::Bytes.show(read.read_amplification * read.bytes_wanted),
                    Unit::Bytes.show(read.bytes_wanted)
                ),
                axes: shown.map(|index| axis(dataset, &trial.layout, workload, index)),
            })
        };
        let slowest = slice("slowest", worst).filter(|_| worst.1 > best.1);
        Some([slice("fastest", best), slowest].into_iter().flatten().collect())
    };
    names.into_iter().filter_map(row).collect()
}

/// The axes to draw across and down: the one that the query covers most, and the one that it covers least.
/// An array of one axis has none to draw down.
fn telling_axes(shape: &[u64], workload: &Workload) -> Option<[Option<usize>; 2]> {
    if workload.query_shape.len() != shape.len() {
        return None;
    }
    let share = |axis: &usize| workload.query_shape[*axis] as f64 / shape[*axis] as f64;
    let most = (0..shape.len()).max_by(|a, b| share(a).total_cmp(&share(b)))?;
    let others = (0..shape.len()).rev().filter(|axis| *axis != most && shape[*axis] > 1);
    Some(match others.min_by(|a, b| share(a).total_cmp(&share(b))) {
        None => [Some(most), None],
        // The last two axes are a map or an image, whose rows run across.
        Some(least) if most.min(least) + 2 == shape.len() => [Some(most.max(least)), Some(most.min(least))],
        Some(least) => [Some(most.min(least)), Some(most.max(least))],
    })
}

fn axis(dataset: &Dataset, layout: &Layout, workload: &Workload, index: Option<usize>) -> Axis {
    let Some(index) = index else {
        return Axis {
            name: "no further axis".into(),
            length: 1,
            chunks: Cuts::every(1),
            shards: None,
            query: 0..1,
        };
    };
    let (length, start) = (dataset.shape[index], workload.query_start[index]);
    let mut chunks = Cuts::every(layout.chunks.get(index).copied().unwrap_or(length));
    let mut shards = layout.shards.as_ref().map(|shape| Cuts::every(shape[index]));
    if let Some(rectilinear) = &layout.rectilinear {
        *shards.as_mut().unwrap_or(&mut chunks) = rectilinear.grid().0[index].clone();
    }
    let query = start..start + workload.query_shape[index];
    Axis { name: dataset.dimensions[index].clone(), length, chunks, shards, query }
}
