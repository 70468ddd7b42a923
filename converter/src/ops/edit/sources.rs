//! Opens new sources as the store's own were: with its selection, and under its names.

use std::collections::HashMap;
use std::sync::Arc;

use super::Edit;
use crate::join::{Fit, Fitted, JoinOptions, Opener};
use crate::model::{Array, Dataset, IndexRange, Selection, is_named};
use crate::source::Source;
use crate::transform::View;
use crate::transform::derived::Derived;
use crate::transform::provenance::Provenance;
use crate::{Error, Result};

/// The memory that holding files against a store takes for each of its arrays, besides the files' own descriptions.
const FIT_BYTES_PER_ARRAY: u64 = 4 << 10;

/// The files or stores that bring new values.
pub struct Sources {
    /// A path or URL for each, as [`source::Inputs::expand`] gives them.
    pub locations: Vec<String>,
    pub open: Opener,
}

/// The sources, held against the store.
pub struct Incoming {
    pub fitted: Arc<Fitted>,
    /// The same arrays, rounded as the store's are.
    pub(super) values: Derived,
}

impl Edit<'_> {
    /// The user's options for joining, and the store's where there are none.
    pub fn join_options(&self) -> JoinOptions {
        let join = self.options.join.over(self.provenance.join.clone());
        JoinOptions {
            concat: join.concat.or_else(|| crate::join::likeliest_dimension(self.base().dataset())),
            ..join
        }
    }

    /// The arrays of `sources` that the store has, in its encoding. They are joined if `join` names a dimension.
    /// With `is_partial`, they may lack arrays of the store, and their units.
    pub fn incoming(&mut self, sources: Sources, join: &JoinOptions, is_partial: bool) -> Result<Incoming> {
        let (Sources { locations, open }, asked) = (sources, &self.options.selection);
        let recorded = self.provenance.selection.clone();
        let is_joined = |range: &IndexRange| Some(&range.dimension) == join.concat.as_ref();
        if let Some(range) = asked.ranges.iter().find(|it| is_joined(it) && locations.len() > 1) {
            return Err(Error::Usage(format!(
                "--select can cut {} only in a single source. Name just the files that you need.",
                range.dimension
            )));
        }
        let group = asked.group.clone().or(recorded.group);
        let root = format!("{}/", group.as_deref().unwrap_or_default().trim_matches('/'));
        let inside = |names: &[String]| -> Vec<_> {
            names
                .iter()
                .map(|name| name.trim_start_matches('/').strip_prefix(&root).unwrap_or(name).to_owned())
                .collect()
        };
        let vars = inside(if asked.vars.is_empty() { &recorded.vars } else { &asked.vars });
        let names = Selection {
            vars,
            drop: inside(&[&asked.drop[..], &recorded.drop].concat()),
            ..Selection::default()
        };
        let optional = inside(&[&recorded.vars[..], &recorded.drop].concat());

        let (base, asked_ranges) = (self.base(), asked.ranges.clone());
        let recorded_ranges: Vec<_> = recorded.ranges.into_iter().filter(|it| !is_joined(it)).collect();
        self.require_room(self.size.nodes * FIT_BYTES_PER_ARRAY)?;
        let numbers: HashMap<_, _> =
            base.dataset().arrays.iter().map(|it| it.path.clone()).zip(0_usize..).collect();
        let open = move |location: &str| -> Result<Arc<dyn Source>> {
            let file = open(location)?;
            let applies = |range: &&IndexRange| {
                let is_replaced = asked_ranges.iter().any(|it| it.dimension == range.dimension);
                !is_replaced && cuts_to_size(range, file.dataset(), base.dataset())
            };
            let ranges = recorded_ranges.iter().filter(applies).chain(&asked_ranges).cloned().collect();
            let mut view =
                View::new(file, &Selection { group: group.clone(), ranges, ..Selection::default() })?;
            view.describe_anew(|array| {
                let twin = numbers.get(&array.path).map(|&it| &base.dataset().arrays[it]);
                twin.inspect(|twin| borrow_description(array, twin, is_partial));
            });
            Ok(Arc::new(view))
        };
        let fit = Fit { store: self.base(), selection: &names, optional: &optional, join, is_partial };
        let fitted = fit.of(&locations, Box::new(open))?;
        let is_expected = |path: &str| {
            self.stored.skipped().iter().any(|it| it.path == path)
                || names.drop.iter().any(|name| is_named(path, name))
        };
        let unsupported = fitted.dataset().unsupported.iter().filter(|it| !is_expected(&it.path));
        let notes = fitted.dataset().notes.iter().filter(|it| !self.stored.notes().contains(it));
        self.report
            .warnings
            .extend(unsupported.map(|it| format!("left out {it}")).chain(notes.map(ToString::to_string)));
        let fitted = Arc::new(fitted);
        let rounding = Provenance { pyramid: None, ..self.provenance.clone() };
        Ok(Incoming { values: Derived::new(fitted.clone(), &rounding)?, fitted })
    }
}

/// Whether a recorded range makes of a file what the store has. If not, the file may be cut already.
fn cuts_to_size(range: &IndexRange, file: &Dataset, store: &Dataset) -> bool {
    let length = |dataset: &Dataset| dataset.arrays.iter().find_map(|it| it.length_along(&range.dimension));
    let cut = length(file).and_then(|length| range.resolve(length));
    cut.is_some_and(|cut| Some(cut.end - cut.start) == length(store))
}

/// Where a file says nothing, it does not contradict the store. Names that were made up depend on lengths.
fn borrow_description(array: &mut Array, twin: &Array, is_partial: bool) {
    if array.dimensions.len() == twin.dimensions.len() {
        for (own, other) in array.dimensions.iter_mut().zip(&twin.dimensions) {
            if own.name.starts_with("phony_dim_") {
                own.name.clone_from(&other.name);
            }
        }
    }
    let counts_time = twin.text_attribute("units").is_some_and(|units| units.contains(" since "));
    if let Some(units) = twin.attributes.get("units").filter(|_| is_partial && !counts_time) {
        array.attributes.entry("units".into()).or_insert_with(|| units.clone());
    }
}
