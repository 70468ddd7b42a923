//! Weighs one pass that reads the source again and again against several passes through scratch files.

use super::blocks::{Tiling, tilings};
use super::price::{Candidate, SCRATCH_COST};
use super::{Demand, Limits, MIB, Needs, Stage};
use crate::layout::Grid;
use crate::model::volume;

/// An array up to this size is one block, without a search.
const SMALL_ARRAY_BYTES: u64 = 4 * MIB;
const MOST_PASSES: usize = 5;
/// Without the space to stage, reading again may take this many times as long before the run is refused.
const WORST_SLOWDOWN: f64 = 4.0;

/// Why an array has no plan, with the bytes that would do.
pub enum Shortage {
    Memory(u64),
    Scratch(u64),
}

/// Passes in order, and their time.
struct Route {
    time: f64,
    passes: Vec<(Tiling, Needs)>,
}

/// A stage for each pass.
pub fn cheapest(demand: &Demand<'_>, limits: &Limits, room: u64) -> Result<Vec<Stage>, Shortage> {
    let bytes = demand.array.bytes_of(demand.region.volume());
    if bytes <= SMALL_ARRAY_BYTES {
        let ends: Vec<_> = demand.region.ranges().map(|range| range.end).collect();
        let tiling = Tiling::plain(Grid::regular(&ends), demand);
        let pass = Candidate { demand, tiling: &tiling, from: None, to: None };
        let needs = pass.needs(limits, limits.threads, limits.threads);
        if needs.bytes(1) <= room {
            return Ok(vec![pass.stage(needs, limits, room)]);
        }
    }
    let direct = tilings(demand, &demand.access.grid);
    let Some(mut best) = quickest(direct.iter().filter_map(|it| Route::price(demand, &[it], limits, room)))
    else {
        let least = |tiling| Candidate { demand, tiling, from: None, to: None }.needs(limits, 1, 1).bytes(1);
        return Err(Shortage::Memory(direct.iter().map(least).min().unwrap_or(u64::MAX)));
    };
    let rereading = (best.passes[0].0.repeats - 1.0) * demand.access.cost;
    if rereading > 2.0 * SCRATCH_COST && !demand.array.data_type.is_variable() {
        let routes = staged_routes(demand, &direct, limits, room);
        let scratch = |route: &Route| bytes.saturating_mul(route.passes.len().min(3) as u64 - 1);
        let (possible, too_large): (Vec<_>, Vec<_>) =
            routes.into_iter().partition(|it| scratch(it) <= limits.scratch_bytes);
        best = quickest(possible.into_iter().filter(|route| route.time < best.time)).unwrap_or(best);
        if let Some(needed) =
            too_large.iter().filter(|route| route.time * WORST_SLOWDOWN < best.time).map(scratch).min()
        {
            return Err(Shortage::Scratch(needed));
        }
    }
    let tilings: Vec<_> = best.passes.iter().map(|(tiling, _)| tiling).collect();
    Ok(chain(demand, &tilings)
        .zip(&best.passes)
        .map(|(pass, (_, needs))| pass.stage(*needs, limits, room))
        .collect())
}

fn quickest(routes: impl Iterator<Item = Route>) -> Option<Route> {
    routes.min_by(|a, b| a.time.total_cmp(&b.time))
}

fn chain<'a>(demand: &'a Demand<'a>, tilings: &'a [&'a Tiling]) -> impl Iterator<Item = Candidate<'a>> {
    (0..tilings.len()).map(move |pass| Candidate {
        demand,
        tiling: tilings[pass],
        from: pass.checked_sub(1).map(|before| tilings[before]),
        to: tilings.get(pass + 1).copied(),
    })
}

impl Route {
    fn price(demand: &Demand<'_>, tilings: &[&Tiling], limits: &Limits, room: u64) -> Option<Self> {
        let mut route = Self { time: 0.0, passes: Vec::new() };
        for pass in chain(demand, tilings) {
            let (time, needs) = pass.cheapest(limits, room)?;
            route.time += time;
            route.passes.push((pass.tiling.clone(), needs));
        }
        Some(route)
    }
}

/// The quickest route for each number of passes. Blocks of neighbouring passes should overlap widely, since
/// each overlap is one write and one read.
fn staged_routes(demand: &Demand<'_>, direct: &[Tiling], limits: &Limits, room: u64) -> Vec<Route> {
    let Some(smallest) = direct.iter().min_by_key(|tiling| volume(&tiling.shape)) else { return Vec::new() };
    let most = room / demand.array.bytes_of(1);
    let sizes = std::iter::successors(Some(most), |size| Some(size / 3 * 2));
    let sizes = sizes.take_while(|&size| size == most || demand.array.bytes_of(size) >= SMALL_ARRAY_BYTES);
    let mut ends = Vec::new();
    for size in sizes.filter(|&size| size > 0) {
        let first = grown_towards(demand, &smallest.shape, size);
        let fitting = tilings(demand, &first.blocks)
            .into_iter()
            .filter(|it| volume(&it.shape) <= size.max(volume(&smallest.shape)));
        if let Some(last) = fitting.min_by(|a, b| a.repeats.total_cmp(&b.repeats)) {
            ends.push((first, last));
        }
    }
    let route = |passes: usize, (first, last): &(Tiling, Tiling)| {
        let between = |pass: usize| {
            let share = pass as f64 / (passes - 1) as f64;
            let length = |(a, b): (&u64, &u64)| {
                ((*a as f64).powf(1.0 - share) * (*b as f64).powf(share)).max(1.0) as u64
            };
            Tiling::plain(
                Grid::regular(&first.shape.iter().zip(&last.shape).map(length).collect::<Vec<_>>()),
                demand,
            )
        };
        let middle: Vec<_> = (1..passes - 1).map(between).collect();
        Route::price(
            demand,
            &[first].into_iter().chain(&middle).chain([last]).collect::<Vec<_>>(),
            limits,
            room,
        )
    };
    (2..=MOST_PASSES).filter_map(|passes| quickest(ends.iter().filter_map(|it| route(passes, it)))).collect()
}

/// Blocks of whole source cells with up to `size` elements, lengthened where `target` is the longer.
fn grown_towards(demand: &Demand<'_>, target: &[u64], size: u64) -> Tiling {
    let (source, lengths) = (&demand.access.grid, &demand.region.shape);
    let cell = source.largest_cell();
    let mut counts = vec![1_u64; cell.len()];
    let shape = |counts: &[u64]| -> Vec<_> {
        (0..cell.len()).map(|axis| cell[axis].saturating_mul(counts[axis]).min(lengths[axis])).collect()
    };
    loop {
        let now = shape(&counts);
        let lack = |axis: &usize| target[*axis] as f64 / now[*axis] as f64;
        let short =
            (0..cell.len()).filter(|axis| lack(axis) > 1.0).max_by(|a, b| lack(a).total_cmp(&lack(b)));
        let Some(axis) = short.or((0..cell.len()).rfind(|&axis| now[axis] < lengths[axis])) else { break };
        let mut longer = counts.clone();
        longer[axis] += counts[axis].div_ceil(8);
        if volume(&shape(&longer)) > size {
            break;
        }
        counts = longer;
    }
    Tiling::plain(
        Grid(source.0.iter().zip(counts).map(|(cuts, count)| cuts.grouped(count)).collect()),
        demand,
    )
}
