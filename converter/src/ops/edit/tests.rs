//! Random sequences of convert, append and update, killed at random requests and held against a model.
//! Values are read back by zarrs.

mod cube;

use std::collections::BTreeMap;
use std::sync::Arc;

use cube::Cube;
use rand::prelude::*;
use serde_json::Value;

use super::{EditOptions, Outcome};
use crate::layout::{Region, ZarrFormat};
use crate::model::IndexRange;
use crate::ops::append::{AppendOptions, append};
use crate::ops::convert::convert_to;
use crate::ops::update::{UpdateOptions, update};
use crate::store::{ByteRange, Faulty, MemoryStore, Store, ZarrsAdapter};
use crate::transaction::{Destination, Unfinished};
use crate::transform::pyramid::{LevelCount, PyramidOptions};
use crate::zarr::manifest::verify_store;
use crate::{ConvertOptions, Error, Result};

/// What a command is to do.
#[derive(Clone, Debug)]
enum Command {
    Append(Cube),
    Update(Cube, Region),
}

struct World {
    random: SmallRng,
    options: ConvertOptions,
    store: MemoryStore,
    is_remote: bool,
    model: Cube,
    /// How often each way out of a killed command was taken.
    seen: BTreeMap<String, u32>,
}

fn any_box(within: &Region, random: &mut SmallRng) -> Region {
    Region::from_ranges(within.ranges().map(|range| {
        let start = random.random_range(range.clone());
        start..random.random_range(start..range.end) + 1
    }))
}

/// The path of an array at full resolution.
fn path_in(store: &MemoryStore, name: &str) -> String {
    let has_levels = store.folders("").unwrap().contains(&"0".into());
    if has_levels { format!("0/{name}") } else { name.into() }
}

/// The values of `v` by its own metadata.
fn read(store: &MemoryStore, like: &Cube) -> Cube {
    let array = zarrs::array::Array::open(
        Arc::new(ZarrsAdapter::new(Arc::new(store.clone()), &path_in(store, "v"))),
        "/",
    )
    .unwrap();
    let values = array.retrieve_array_subset::<Vec<i16>>(&array.subset_all()).unwrap();
    Cube { region: Region::whole(array.shape()), values, ..*like }
}

/// The lengths of `time` and of `v` along it, as xarray sees them.
fn consolidated_steps(store: &MemoryStore, axis: usize) -> [u64; 2] {
    let root =
        [".zmetadata", "zarr.json"].into_iter().find_map(|key| store.get(key, ByteRange::Whole).unwrap());
    let root: Value = serde_json::from_slice(&root.unwrap()).unwrap();
    [("time", 0), ("v", axis)].map(|(name, axis)| {
        let path = path_in(store, name);
        let v3 = root["consolidated_metadata"]["metadata"][&path]["shape"][axis].as_u64();
        v3.or(root["metadata"][format!("{path}/.zarray")]["shape"][axis].as_u64()).unwrap()
    })
}

impl World {
    fn new(seed: u64) -> Self {
        let mut random = SmallRng::seed_from_u64(seed);
        // Now and then a shard has so many chunks that several threads append to it.
        let is_crowded = seed % 8 == 7;
        let mut lengths = |most: u64| [(); 3].map(|()| random.random_range(1..=most));
        let (shape, chunk, counts) =
            if is_crowded { ([9; 3], [1; 3], [12; 3]) } else { (lengths(6), lengths(4), lengths(3)) };
        let spec =
            |lengths: [u64; 3]| format!("v:{},{},{}", lengths[0], lengths[1], lengths[2]).parse().unwrap();
        let mut options = ConvertOptions::default();
        options.layout.chunks = vec![spec(chunk), "time:3".parse().unwrap()];
        options.layout.codec =
            ["none", "gzip:1", "blosc-lz4:5"].choose(&mut random).unwrap().parse().unwrap();
        options.resources.threads = Some(if is_crowded { 3 } else { random.random_range(1..3) });
        match seed % 4 {
            0 => options.layout.format = ZarrFormat::V2,
            1 => {}
            _ => options.layout.shards = vec![spec([0, 1, 2].map(|axis| chunk[axis] * counts[axis]))],
        }
        let (time, is_masked, region) =
            (random.random_range(0..3), random.random_bool(0.7), Region::whole(&shape));
        if seed.is_multiple_of(3) {
            let side = (0..3).filter(|&axis| axis != time).map(|axis| shape[axis]).max().unwrap();
            let levels = LevelCount::Exactly(1 + side.next_power_of_two().ilog2().min(2) as u8);
            let resampling = vec!["mean".parse().unwrap()];
            options.pyramid = Some(PyramidOptions { levels, resampling, ..PyramidOptions::default() });
        }
        let empty = Cube { region: Region::whole(&[0; 3]), time, is_masked, values: Vec::new() };
        let model = empty.scrambled(region.clone(), &region, &mut random);
        Self {
            is_remote: random.random(),
            random,
            options,
            store: MemoryStore::default(),
            model,
            seen: BTreeMap::new(),
        }
    }

    /// Runs `work` on `store`, and kills it at a random request if `is_killed`. Gives none if that made it fail.
    fn attempt<T>(
        &mut self,
        store: &MemoryStore,
        is_killed: bool,
        work: impl Fn(&Destination) -> Result<T>,
    ) -> Option<T> {
        let is_remote = self.is_remote;
        let run = |store: MemoryStore, allowed| {
            let store =
                Arc::new(Faulty::new(Arc::new(if is_remote { store.distant() } else { store }), allowed));
            (work(&Destination::store(store.clone())), store.operations())
        };
        let mut allowed = u64::MAX;
        if is_killed {
            let rehearsal = MemoryStore::default();
            store.objects().iter().for_each(|(key, bytes)| rehearsal.put(key, bytes).unwrap());
            let requests = run(rehearsal, u64::MAX).1;
            // The later requests publish the change and have more ways to go wrong, so they are chosen more often.
            allowed = self.random.random_range(0..requests).max(self.random.random_range(0..requests));
        }
        match run(store.clone(), allowed) {
            (Err(Error::Io { .. }), requests) if requests > allowed => None,
            (outcome, _) => Some(outcome.unwrap()),
        }
    }

    fn convert(&mut self) {
        let (store, mut options) =
            (self.store.clone(), ConvertOptions { overwrite: true, ..self.options.clone() });
        let (source, mut is_killed) = (self.model.source(), self.random.random());
        while self.attempt(&store, is_killed, |to| convert_to(source.clone(), to, &options, &())).is_none() {
            (is_killed, options.resume) = (false, self.random.random());
        }
    }

    fn run(&mut self, command: &Command, is_killed: bool, abandon: bool) -> Option<Option<Outcome>> {
        let edit =
            EditOptions { abandon, resources: self.options.resources.clone(), ..EditOptions::default() };
        let report = self.attempt(&self.store.clone(), is_killed, |to| execute(command, to, edit.clone()))?;
        Some(report.earlier_change)
    }

    /// A command, and the cube that it makes of the model.
    fn any_command(&mut self) -> (Command, Cube) {
        let (model, random) = (&self.model, &mut self.random);
        if random.random_bool(0.4) {
            let (steps, more) = (model.steps(), random.random_range(0..5));
            let after =
                model.scrambled(model.during(0..steps + more), &model.during(steps..steps + more), random);
            let first = random.random_range(steps.saturating_sub(3)..steps + more.min(1));
            return (Command::Append(after.cut(model.during(first..steps + more))), after);
        }
        let region =
            if random.random_bool(0.3) { model.region.clone() } else { any_box(&model.region, random) };
        let after = model.scrambled(model.region.clone(), &region, random);
        // Outside the region, a source of the store's shape has values that must not arrive.
        let part = after.cut(region.clone());
        let whole = after.with(model.region.clone(), |index| part.at(&index).unwrap_or(1000));
        (Command::Update(if random.random() { whole } else { part }, region), after)
    }

    /// What a reader may see of a change from the model to `after` that was killed.
    fn check_killed(&self, after: &Cube) -> Cube {
        let (found, before) = (read(&self.store, after), &self.model);
        assert!([&before.region, &after.region].contains(&&found.region));
        for (index, &value) in found.region.indices().zip(&found.values) {
            assert!([before.at(&index), after.at(&index)].contains(&Some(value)), "{value} at {index:?}");
        }
        let seen = consolidated_steps(&self.store, after.time);
        assert!(seen == [before.steps(); 2] || (seen == [after.steps(); 2] && found.region == after.region));
        let report = verify_store(Arc::new(self.store.clone()), &self.options.resources, &()).unwrap();
        let is_settled = report.intact && (found == *before || found == *after);
        assert!(report.unfinished.is_some() || is_settled, "{report:?}");
        found
    }

    fn change(&mut self) {
        let (command, after) = self.any_command();
        let (mut found, mut kills) = (None, 0);
        while kills < 2 && self.random.random_bool(0.6) {
            kills += 1;
            found = self.run(&command, true, false).is_none().then(|| self.check_killed(&after));
            if found.is_none() {
                break;
            }
        }
        let is_unfinished = Unfinished::of(&self.store).unwrap().is_some();
        if is_unfinished {
            let (options, before) =
                (ConvertOptions { resume: true, ..self.options.clone() }, self.store.objects());
            assert!(
                convert_to(after.source(), &Destination::store(Arc::new(self.store.clone())), &options, &())
                    .is_err()
            );
            assert_eq!(self.store.objects(), before);
        }
        let (way, outcome) = match (found, &command, self.random.random_range(0..3)) {
            (Some(_), Command::Update(_, region), 0) => {
                ("reverted", self.run(&Command::Update(self.model.clone(), region.clone()), false, false))
            }
            (Some(found), _, 1) => {
                let nothing = Command::Append(found.cut(found.during(0..1)));
                let outcome = self.run(&nothing, false, true);
                self.model = if outcome == Some(Some(Outcome::Completed)) { after } else { found };
                ("dropped", outcome)
            }
            _ => {
                self.model = after;
                ("repeated", self.run(&command, false, false))
            }
        };
        *self.seen.entry(format!("{way} {:?}", outcome.unwrap())).or_default() += 1;
    }

    /// The store has the model's values, and every byte of a new conversion of it.
    fn check(&self, store: &MemoryStore) {
        assert_eq!(read(store, &self.model), self.model);
        let fresh = MemoryStore::default();
        convert_to(self.model.source(), &Destination::store(Arc::new(fresh.clone())), &self.options, &())
            .unwrap();
        let (found, wanted) = (store.objects(), fresh.objects());
        let differing: Vec<_> =
            found.keys().chain(wanted.keys()).filter(|key| found.get(*key) != wanted.get(*key)).collect();
        assert!(differing.is_empty(), "{differing:?}");
    }
}

fn execute(command: &Command, to: &Destination, edit: EditOptions) -> Result<super::EditReport> {
    match command {
        Command::Append(cube) => {
            append(cube.sources(), to, &AppendOptions { edit, ..AppendOptions::default() }, &())
                .map(|it| it.edit)
        }
        Command::Update(cube, region) => {
            let range = |(name, range): (&str, std::ops::Range<u64>)| IndexRange {
                dimension: name.into(),
                start: Some(range.start as i64),
                stop: Some(range.end as i64),
            };
            let region = cube.names().into_iter().zip(region.ranges()).map(range).collect();
            update(cube.sources(), to, &UpdateOptions { edit, region }, &())
        }
    }
}

#[test]
fn random_commands_with_faults_agree_with_the_model() {
    let mut seen = BTreeMap::new();
    for seed in 0..32 {
        println!("seed {seed}");
        let mut world = World { seen, ..World::new(seed) };
        world.convert();
        for _ in 0..8 {
            match world.random.random_range(0..10) {
                0 => {
                    world.model = world.any_command().1;
                    world.convert();
                }
                _ => world.change(),
            }
            world.check(&world.store);
        }
        seen = world.seen;
    }
    for way in [
        "repeated Some(Repeated)",
        "repeated Some(Completed)",
        "reverted Some(Repeated)",
        "dropped Some(Abandoned)",
    ] {
        assert!(seen.contains_key(way), "no {way} in {seen:?}");
    }
}
