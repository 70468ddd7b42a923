//! The variables of the sources that the store lacks.

use std::collections::HashMap;

use super::Extension;
use crate::Result;
use crate::model::Array;
use crate::source::Source;

impl Extension<'_> {
    /// Each of them as the store will describe it, with the store's present number of steps.
    pub(super) fn new_variables(&self) -> Result<Vec<Array>> {
        let fitted = &*self.incoming.fitted;
        let found = fitted.dataset().arrays.iter().enumerate().skip(fitted.twins().count());
        let mut lengths = HashMap::new();
        for array in self.base.dataset().arrays.iter().filter(|_| found.len() > 0) {
            lengths.extend(array.dimensions.iter().map(|it| (array.group(), &it.name)).zip(&array.shape));
        }
        let describe = |(from, found): (usize, &Array)| {
            let mut array = found.clone();
            if let Some(axis) = found.axis_of(self.dimension) {
                array.shape[axis] = self.length;
            }
            for (dimension, length) in array.dimensions.iter().zip(&array.shape) {
                let name = &dimension.name;
                if let Some(wanted) = lengths.get(&(array.group(), name)).filter(|it| **it != length) {
                    let problem =
                        format!("has {name}={length}, but {} has {name}={wanted}", self.base.location());
                    return Err(fitted.place(from, &[]).error(problem, "Leave it out with --drop."));
                }
            }
            Ok(array)
        };
        found.map(describe).collect()
    }
}
