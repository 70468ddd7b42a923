//! The one array whose layouts are compared.

use std::sync::Arc;

use zarrsmith_converter::internals::{
    Array, AxisFinder, ConvertOptions, DataType, Derived, Role, Scalar, View, is_named,
};
use zarrsmith_converter::{AxisNames, Budget, Error, PrecisionSpec, Provenance, Result, Selection, Source};

/// A variable of a source.
pub struct Subject {
    /// Holds only the variable and its coordinates.
    pub source: Arc<dyn Source>,
    /// The variable's number in that source.
    pub index: usize,
    /// What each of its axes means.
    pub roles: Vec<Option<Role>>,
    /// How much of the variable is selected, from 0 to 1.
    pub share: f64,
}

impl Subject {
    /// The `variable`, or else the largest array of numbers, in the selected part of `source`.
    pub fn new(
        source: Arc<dyn Source>,
        variable: Option<&str>,
        selection: &Selection,
        axes: &AxisNames,
    ) -> Result<Self> {
        let file = source.location();
        let choose = || {
            let (dataset, origins) = selection.apply(source.dataset())?;
            if let Some(found) =
                dataset.unsupported.iter().find(|it| variable.is_some_and(|name| is_named(&it.path, name)))
            {
                return Err(Error::Usage(format!("variable {found}. Choose another with --var.")));
            }
            let array = variable
                .map_or_else(|| largest(&dataset.arrays), |name| named(&dataset.arrays, name.trim()))?;
            scalar_of(array)?;
            let roles = AxisFinder::new(&dataset, axes)?.roles(array);
            let whole = origins[dataset.arrays.iter().take_while(|it| it.path != array.path).count()].array;
            let share = array.bytes() as f64 / source.dataset().arrays[whole].bytes().max(1) as f64;
            // A view may rename arrays, but it keeps their order.
            let alone =
                Selection { vars: vec![format!("/{}", array.path)], ranges: Vec::new(), ..selection.clone() };
            let kept = alone.apply(source.dataset())?.0.arrays;
            let has = |name: &str| kept.iter().flat_map(|it| &it.dimensions).any(|it| it.name == name);
            let ranges = selection.ranges.iter().filter(|range| has(&range.dimension)).cloned().collect();
            Ok((
                kept.iter().take_while(|it| it.path != array.path).count(),
                roles,
                share,
                Selection { ranges, ..alone },
            ))
        };
        let (index, roles, share, alone) = choose().map_err(|error| error.about(&file))?;
        Ok(Self { source: Arc::new(View::new(source, &alone)?), index, roles, share })
    }

    /// The option that rounds the variable, if there is a `budget`.
    pub fn precision(&self, budget: Option<Budget>) -> Vec<PrecisionSpec> {
        Vec::from_iter(
            budget.map(|value| PrecisionSpec { variable: Some(format!("/{}", self.array().path)), value }),
        )
    }

    /// The same variable with the values that a conversion with that option stores.
    pub fn rounded(&self, budget: Option<Budget>) -> Result<Self> {
        let options = ConvertOptions { precision: self.precision(budget), ..ConvertOptions::default() };
        let source = Derived::choose(self.source.clone(), options.derivation(), &mut Provenance::default())?;
        Ok(Self { source: Arc::new(source), index: self.index, roles: self.roles.clone(), share: self.share })
    }

    /// The variable.
    pub fn array(&self) -> &Array {
        &self.source.dataset().arrays[self.index]
    }
}

fn largest(arrays: &[Array]) -> Result<&Array> {
    let numbers = arrays.iter().rev().filter(|array| scalar_of(array).is_ok());
    numbers
        .max_by_key(|array| array.bytes())
        .ok_or_else(|| Error::Usage("it has no array of numbers. Choose another source.".into()))
}

fn named<'a>(arrays: &'a [Array], name: &str) -> Result<&'a Array> {
    let found: Vec<_> = arrays.iter().filter(|array| is_named(&array.path, name)).collect();
    match (found.iter().find(|array| array.path == name.trim_matches('/')), &found[..]) {
        (Some(array), _) | (None, [array]) => Ok(array),
        (None, []) => {
            Err(Error::unknown_name("variable", name, "--var", arrays.iter().map(|it| it.path.as_str())))
        }
        (None, [first, ..]) => Err(Error::Usage(format!(
            "--var: several groups have a variable {name:?}. Give its path, as in {}.",
            first.path
        ))),
    }
}

pub(crate) fn scalar_of(array: &Array) -> Result<Scalar> {
    match &array.data_type {
        DataType::Number(scalar) => Ok(*scalar),
        other => Err(Error::Usage(format!(
            "variable {} holds {other}, and only real numbers can be measured. Choose another with --var.",
            array.path
        ))),
    }
}
