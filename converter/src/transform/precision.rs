//! Rounds floats so that they compress better, within a budget for the error. The result is plain floats.

mod budget;
mod rounder;

use std::collections::BTreeMap;

pub use budget::Budget;
pub use rounder::Loss;
pub(crate) use rounder::{Errors, Rounder};

use crate::model::PerVariable;
use crate::model::cf;
use crate::model::{Array, DataType, Dataset, Finding};
use crate::{Error, Result};

/// One `--precision` value.
pub type PrecisionSpec = PerVariable<Budget>;

/// Why an array must stay as it is, if it must.
fn obstacle(array: &Array, is_coordinate: bool) -> Option<String> {
    Some(match array.data_type {
        _ if is_coordinate => "is a coordinate, or belongs to one".into(),
        _ if cf::is_flag(array) => "holds flags".into(),
        _ if cf::is_packed(array) => "is packed with scale_factor or add_offset already".into(),
        DataType::Number(scalar) if scalar.is_float() => return None,
        _ => format!("holds {}, not floats", array.data_type),
    })
}

/// The budget of each array that `specs` have rounded, by path. Data that one might expect to be rounded, and is
/// not, goes to `warnings`.
pub fn budgets(
    specs: &[PrecisionSpec],
    dataset: &Dataset,
    warnings: &mut Vec<Finding>,
) -> Result<BTreeMap<String, Budget>> {
    PerVariable::check(specs, dataset, "--precision")?;
    let mut budgets = BTreeMap::new();
    if specs.iter().all(|spec| spec.value == Budget::Lossless) {
        return Ok(budgets);
    }
    let mut has_floats = false;
    for (array, is_coordinate) in dataset.arrays.iter().zip(cf::coordinates(dataset)) {
        let obstacle = obstacle(array, is_coordinate);
        has_floats |= obstacle.is_none() && !array.shape.is_empty();
        let Some(spec) = PerVariable::choose(specs, array).filter(|it| it.value != Budget::Lossless) else {
            continue;
        };
        match (obstacle, &spec.variable) {
            (Some(obstacle), Some(_)) => {
                return Err(Error::Usage(format!(
                    "--precision: variable {} {obstacle}, so it cannot be rounded. Name only data variables of plain floats.",
                    array.path
                )));
            }
            (Some(obstacle), None) if !is_coordinate && cf::is_packed(array) => {
                warnings.push(Finding::new(&array.path, format!("stays lossless, as it {obstacle}")));
            }
            (Some(_), None) => {}
            // Rounding a single number saves nothing.
            (None, None) if array.shape.is_empty() || cf::is_named_like_a_coordinate(array) => {}
            (None, _) => drop(budgets.insert(array.path.clone(), spec.value)),
        }
    }
    if !has_floats && budgets.is_empty() {
        return Err(Error::Usage(
            "--precision: no data variable holds plain floats, so nothing can be rounded. Leave the option out.".into(),
        ));
    }
    Ok(budgets)
}
