//! A source as a store holds it when the store is more than a copy: rounded to a precision, and with coarser levels.

use std::collections::HashMap;
use std::sync::{Arc, OnceLock};

use crate::error::Place;
use crate::layout::{Grid, Layout, LayoutOptions, Written};
use crate::model::{Array, DataType, Dataset, Finding, element};
use crate::plan::{Demand, Limits, Plan};
use crate::source::{Access, ArrayReader, ReadPath, Source, Stamp, ZarrSource};
use crate::store::Store;
use crate::transform::periods::Periods;
use crate::transform::precision::{self, Loss, PrecisionSpec, Rounder};
use crate::transform::provenance::Provenance;
use crate::transform::pyramid::{self, LevelArray, Pyramid, PyramidOptions, Reduction};
use crate::transform::view::require_room;
use crate::zarr::metadata::Documents;
use crate::{Error, Result};

/// What the user asks of a [`Derived`] source.
#[derive(Clone, Copy)]
pub struct Derivation<'a> {
    pub precision: &'a [PrecisionSpec],
    pub pyramid: Option<&'a PyramidOptions>,
    pub layout: &'a LayoutOptions,
}

/// What a store's [`Provenance`] makes of another source. Without a precision or a pyramid, it is that source.
///
/// A coarser level is read from the stored level before it, so [`Self::attach`] comes before [`Self::plan`].
pub struct Derived {
    base: Arc<dyn Source>,
    /// None where it is that of `base`.
    dataset: Option<Dataset>,
    pyramid: Option<Pyramid>,
    level_arrays: Vec<LevelArray>,
    /// For each array, or empty if `dataset` is none.
    rounders: Vec<Option<Arc<Rounder>>>,
    stored: OnceLock<Stored>,
    warnings: Vec<Finding>,
}

struct Stored {
    source: Arc<dyn Source>,
    by_path: HashMap<String, usize>,
}

impl Derived {
    /// What `options` make of `base`, for a new store. The choices are added to its `provenance`.
    pub fn choose(
        base: Arc<dyn Source>,
        options: Derivation<'_>,
        provenance: &mut Provenance,
    ) -> Result<Self> {
        let (mut warnings, about) = (Vec::new(), |error: Error| error.about(&base.location()));
        provenance.precision =
            precision::budgets(options.precision, base.dataset(), &mut warnings).map_err(about)?;
        let pyramid = options.pyramid.map(|it| it.resolve(&*base, &options.layout.axes, &mut warnings));
        provenance.pyramid = pyramid.transpose().map_err(about)?;
        let methods = provenance.pyramid.as_ref().map(|it| &it.methods);
        let is_computed = |array: &&Array| {
            provenance.precision.contains_key(&array.path)
                || methods.is_some_and(|it| it.contains_key(&array.path))
        };
        let computed = base.dataset().arrays.iter().filter(is_computed);
        provenance.fills =
            computed.filter_map(|it| Some((it.path.clone(), element::storage_fill(it)?))).collect();
        let periods = base.dataset().arrays.iter().map(|it| (it.path.clone(), options.layout.periods(it)));
        provenance.periods = periods.filter(|(_, periods)| !periods.is_empty()).collect();
        Ok(Self { warnings, ..Self::new(base, provenance)? })
    }

    /// `base` is the selected part of the source.
    pub fn new(base: Arc<dyn Source>, provenance: &Provenance) -> Result<Self> {
        let copies = || (0..base.dataset().arrays.len()).map(LevelArray::copy).collect();
        let (mut dataset, level_arrays) = match &provenance.pyramid {
            Some(pyramid) => {
                require_room(&*base, pyramid.levels.into())?;
                pyramid.describe(&*base).map(|(dataset, arrays)| (Some(dataset), arrays))?
            }
            None if provenance.precision.is_empty() => (None, copies()),
            None => {
                require_room(&*base, 1)?;
                (Some(base.dataset().clone()), copies())
            }
        };
        let place = Place::file(base.location());
        let rounders = (dataset.iter_mut().flat_map(|it| &mut it.arrays).zip(&level_arrays))
            .map(|(array, level_array)| {
                let path = &base.dataset().arrays[level_array.base].path;
                // The store's record names the fill, not the source. So a file that is appended later, and a level
                // that is computed from the store, take the same values for missing.
                array.storage.fill = match (&array.data_type, provenance.fills.get(path)) {
                    (DataType::Number(scalar), Some(fill)) => scalar.encode(fill),
                    _ => None,
                };
                let masks_fill = provenance.pyramid.as_ref().is_some_and(|it| it.masked.contains(path));
                if masks_fill && level_array.reduction.is_some() {
                    array.mask = array.mask.take().or(array.storage.fill.clone());
                }
                if level_array.reduction.is_some() || provenance.precision.contains_key(path) {
                    array.storage.no_copy = Some("its values are computed".into());
                }
                let budget = provenance.precision.get(path)?;
                Rounder::adopt(array, *budget, &place).map(Arc::new)
            })
            .collect();
        Ok(Self {
            base,
            dataset,
            pyramid: provenance.pyramid.clone(),
            level_arrays,
            rounders,
            stored: OnceLock::new(),
            warnings: Vec::new(),
        })
    }

    /// The layout of each array. `options` name arrays as the base does.
    pub fn layouts(&self, options: Derivation<'_>) -> Result<Vec<Layout>> {
        let (tile, options) = (options.pyramid.map(|it| it.tile).unwrap_or_default(), options.layout);
        let periods = Periods::new(&*self.base);
        let divide = |array: &Array, axis, period| periods.divide(array, axis, period);
        match &self.pyramid {
            Some(pyramid) => pyramid::layouts(
                self.base.dataset(),
                self.dataset(),
                &self.level_arrays,
                options,
                pyramid,
                tile,
                &divide,
            ),
            None => options.resolve_with(self.dataset(), &divide),
        }
    }

    /// The levels, if there are any.
    pub fn pyramid(&self) -> Option<&Pyramid> {
        self.pyramid.as_ref()
    }

    /// [`Self::attach`] for a store whose `documents` are not in it yet.
    pub fn attach_unpublished(&self, store: &Arc<dyn Store>, documents: &Documents) -> Result<()> {
        if self.pyramid.is_some() {
            self.attach(Arc::new(ZarrSource::unpublished(store.clone(), documents)?));
        }
        Ok(())
    }

    /// Names the store from which levels are read. Only the first call counts.
    pub fn attach(&self, source: Arc<dyn Source>) {
        let by_path = source.dataset().arrays.iter().map(|array| array.path.clone()).zip(0..).collect();
        let _ = self.stored.set(Stored { source, by_path });
    }

    /// A plan for `demands`, which are in the order of their arrays, that finishes each level before the next.
    pub fn plan(&self, demands: &[Demand<'_>], limits: &Limits) -> Result<Plan> {
        let level = |demand: &Demand<'_>| self.level_arrays[demand.index].level;
        Plan::in_order(demands.chunk_by(|a, b| level(a) == level(b)), limits, &self.location())
    }

    /// The stored array that an array is computed from, then the one that that is computed from, and so on.
    pub fn parents(&self, array: usize) -> impl Iterator<Item = usize> + '_ {
        let parent = |array: &usize| self.level_arrays[*array].reduction.as_ref().map(|it| it.parent);
        std::iter::successors(parent(&array), parent)
    }

    /// For each array that is rounded, the errors in the values that have been read so far.
    pub fn losses(&self) -> Vec<Loss> {
        self.rounders().map(Rounder::loss).collect()
    }

    /// One for each array that is rounded.
    pub(crate) fn rounders(&self) -> impl Iterator<Item = &Rounder> {
        self.rounders.iter().flatten().map(|rounder| &**rounder)
    }

    /// What [`Self::choose`] guessed or passed over.
    pub fn warnings(&self) -> &[Finding] {
        &self.warnings
    }

    /// The store's array that a reduction is computed from, if it has the right shape and type.
    fn stored_parent(&self, reduction: &Reduction) -> Option<(&dyn Source, usize)> {
        let (Stored { source, by_path }, wanted) =
            (self.stored.get()?, &self.dataset().arrays[reduction.parent]);
        let index = *by_path.get(&wanted.path)?;
        let found = &source.dataset().arrays[index];
        (found.shape == wanted.shape && found.data_type == wanted.data_type).then_some((&**source, index))
    }
}

impl Source for Derived {
    fn location(&self) -> String {
        self.base.location()
    }

    fn files(&self) -> Vec<Stamp> {
        self.base.files()
    }

    fn require_unchanged(&self) -> Result<()> {
        self.base.require_unchanged()
    }

    fn is_remote(&self) -> bool {
        self.base.is_remote()
    }

    fn settings(&self) -> String {
        self.base.settings()
    }

    fn dataset(&self) -> &Dataset {
        self.dataset.as_ref().unwrap_or_else(|| self.base.dataset())
    }

    fn access(&self, array: usize, preferred: ReadPath) -> Access {
        let LevelArray { base, reduction, .. } = &self.level_arrays[array];
        let Some(reduction) = reduction else { return self.base.access(*base, preferred) };
        let parent = &self.dataset().arrays[reduction.parent];
        match self.stored_parent(reduction) {
            Some((stored, index)) => reduction.access(parent, stored.access(index, preferred)),
            // Without a store the level cannot be opened, but a dry run still plans it.
            None => Access {
                path: ReadPath::Parallel,
                reason: None,
                grid: Grid::regular(&parent.shape),
                cost: Access::DECODE_COST,
                scratch_bytes: 0,
                index_bytes: 0,
                cached_chunk_bytes: None,
            },
        }
    }

    fn written(&self, array: usize, path: ReadPath) -> Result<Option<Written>> {
        let written = match &self.level_arrays[array] {
            LevelArray { reduction: None, base, .. } => self.base.written(*base, path)?,
            LevelArray { reduction: Some(reduction), .. } => {
                self.written(reduction.parent, path)?.and_then(|it| reduction.written(it))
            }
        };
        let Some(Some(rounder)) = self.rounders.get(array) else { return Ok(written) };
        let written = written.filter(|it| rounder.passes_over(&it.fill));
        Ok(written.inspect(|it| rounder.expect_only(it.volume())))
    }

    fn open(&self, array: usize, preferred: ReadPath, cache_bytes: u64) -> Result<Box<dyn ArrayReader>> {
        let reader = match &self.level_arrays[array] {
            LevelArray { reduction: None, base, .. } => self.base.open(*base, preferred, cache_bytes)?,
            LevelArray { reduction: Some(reduction), .. } => {
                let parent = &self.dataset().arrays[reduction.parent];
                let (stored, index) = self.stored_parent(reduction).ok_or_else(|| {
                    let place = Place::file(self.location()).variable(&parent.path);
                    place.error("the store lacks this level, or has it in another shape", "Convert it again.")
                })?;
                reduction.reader(parent, stored.access(index, preferred), stored.open(index, preferred, 0)?)
            }
        };
        Ok(match self.rounders.get(array) {
            Some(Some(rounder)) => rounder.clone().reader(reader),
            _ => reader,
        })
    }
}
