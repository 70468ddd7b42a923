//! Weighs one pass that reads the source again and again against several passes through scratch files.

use super::blocks::{Tiling, tilings};
use super::price::{Candidate, SCRATCH_COST};
use super::{Demand, Limits, MIB, Needs, Stage};
use crate::layout::{Grid, Region};
use crate::model::volume;

/// An array up to this size is one block, without a search.
const SMALL_ARRAY_BYTES: u64 = 4 * MIB;
const MOST_PASSES: usize = 5;
/// Without the space to stage, reading again may take this many times as long before the run is refused.
const WORST_SLOWDOWN: f64 = 4.0;
/// The budget that is advised takes at most this many times as long as a generous one.
const ADVISED_SLOWDOWN: f64 = 1.4;
/// An array is staged in slabs of at least this size, and in no more of them than this.
const SMALLEST_SLAB_BYTES: u64 = 256 * MIB;
const MOST_SLABS: u64 = 64;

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

/// A stage for each pass over the array, or over each of its slabs.
pub fn stages(demand: &Demand<'_>, limits: &Limits, room: u64) -> Result<Vec<Stage>, Shortage> {
    if demand.array.bytes_of(demand.region.volume()) <= SMALL_ARRAY_BYTES {
        let ends: Vec<_> = demand.region.ranges().map(|range| range.end).collect();
        let tiling = Tiling::plain(Grid::regular(&ends), demand);
        let pass = Candidate { demand, tiling: &tiling, from: None, to: None };
        let needs = pass.needs(limits, limits.threads, limits.threads);
        if needs.bytes(1) <= room {
            return Ok(vec![pass.stage(needs, limits, room)]);
        }
    }
    let stages_of = |demand: &Demand<'_>, route: Route| -> Vec<_> {
        let tilings: Vec<_> = route.passes.iter().map(|(tiling, _)| tiling).collect();
        let passes = chain(demand, &tilings).zip(&route.passes);
        passes.map(|(pass, (_, needs))| pass.stage(*needs, limits, room)).collect()
    };
    let route = best_route(demand, limits, room);
    if let Err(Shortage::Memory(least)) = route {
        return Err(Shortage::Memory(advised_room(demand, limits, least)));
    }
    let slabs = match &route {
        Ok(route) if route.passes.len() == 1 => Vec::new(),
        _ => slabs(demand, limits),
    };
    if slabs.len() < 2 {
        return Ok(stages_of(demand, route?));
    }
    let mut stages = Vec::new();
    for region in slabs {
        let slab = Demand { region, ..demand.clone() };
        stages.extend(stages_of(&slab, best_route(&slab, limits, room)?));
    }
    Ok(stages)
}

/// Runs of whole objects along the first axis, to be staged one after the other. Each reuses the scratch space of
/// the one before, and has a better chance to stay in the page cache. A cluster would wait between them.
fn slabs(demand: &Demand<'_>, limits: &Limits) -> Vec<Region> {
    let (Some(objects), Some(source)) = (demand.objects.0.first(), demand.access.grid.0.first()) else {
        return Vec::new();
    };
    if limits.processes > 1 || demand.written.is_some() {
        return Vec::new();
    }
    let (length, bytes) = (demand.region.shape[0], demand.array.bytes_of(demand.region.volume()));
    // A source chunk that lies in two slabs is decoded twice, so few may.
    let shortest = (SMALLEST_SLAB_BYTES.div_ceil((bytes / length).max(1)))
        .max(length.div_ceil(MOST_SLABS))
        .max((source.longest() - 1).saturating_mul(16));
    let mut grid = Grid::regular(&demand.region.ranges().map(|range| range.end).collect::<Vec<_>>());
    grid.0[0] = objects.grouped(shortest.div_ceil(objects.longest()));
    grid.split(&demand.region).collect()
}

fn best_route(demand: &Demand<'_>, limits: &Limits, room: u64) -> Result<Route, Shortage> {
    let direct = tilings(demand, &demand.access.grid);
    let Some(mut best) = quickest(direct.iter().filter_map(|it| Route::price(demand, &[it], limits, room)))
    else {
        let least = |tiling| Candidate { demand, tiling, from: None, to: None }.needs(limits, 1, 1).bytes(1);
        return Err(Shortage::Memory(direct.iter().map(least).min().unwrap_or(u64::MAX)));
    };
    let rereading = (best.passes[0].0.repeats - 1.0) * demand.access.cost;
    if rereading > 2.0 * SCRATCH_COST && !demand.array.data_type.is_variable() {
        let (possible, too_large): (Vec<_>, Vec<_>) = (staged_routes(demand, &direct, limits, room)
            .into_iter())
        .partition(|it| it.scratch_bytes() <= limits.scratch_bytes);
        best = quickest(possible.into_iter().filter(|route| route.time < best.time)).unwrap_or(best);
        let far_quicker = too_large.iter().filter(|route| route.time * WORST_SLOWDOWN < best.time);
        if let Some(needed) = far_quicker.map(Route::scratch_bytes).min() {
            return Err(Shortage::Scratch(needed));
        }
    }
    Ok(best)
}

/// The room to advise, given the `least` with which there is a plan. That one may have a large source chunk decoded
/// anew for every small block, where room for one more copy of it would have it decoded once.
fn advised_room(demand: &Demand<'_>, limits: &Limits, least: u64) -> u64 {
    let cell_bytes = demand.array.bytes_of(volume(&demand.access.grid.largest_cell()));
    if demand.written_bytes() <= SMALL_ARRAY_BYTES {
        return least;
    }
    let limits = Limits { threads: 1, processes: 1, ..*limits };
    let time = |room| best_route(demand, &limits, room).map_or(f64::MAX, |route| route.time);
    let extra = cell_bytes.saturating_mul(2).saturating_add(8 * MIB);
    let generous = time(least.saturating_add(extra));
    let mut rooms = (0..8).map(|eighths| least.saturating_add(extra / 8 * eighths));
    rooms.find(|&room| time(room) <= generous * ADVISED_SLOWDOWN).unwrap_or(least.saturating_add(extra))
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

    /// The most that is staged at once: what one pass reads and what it writes.
    fn scratch_bytes(&self) -> u64 {
        let staged: Vec<_> = self.passes.iter().rev().skip(1).map(|(tiling, _)| tiling.bytes).collect();
        staged
            .windows(2)
            .map(|pair| pair[0].saturating_add(pair[1]))
            .chain(staged.iter().copied())
            .max()
            .unwrap_or(0)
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
