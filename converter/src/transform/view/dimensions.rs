//! Which axes of a dataset are one dimension. A name is not enough, as groups can have their own `time`.

use std::collections::{BTreeMap, HashMap};

use indexmap::IndexSet;

use super::Indices;
use crate::model::{Array, Dataset, ancestors};

/// The indices to keep, by the number that [`Dimensions`] gives a dimension.
pub type Kept = BTreeMap<usize, Indices>;

/// Numbers the dimensions. Axes share one if they agree in name, length and index coordinate.
pub struct Dimensions {
    /// The name, the length, and the group that has the coordinate.
    keys: IndexSet<(String, u64, Option<String>)>,
    by_axis: Vec<Vec<usize>>,
}

impl Dimensions {
    pub fn new(dataset: &Dataset) -> Self {
        let mut homes: HashMap<_, Vec<_>> = HashMap::new();
        for array in dataset.arrays.iter().filter(|it| it.is_index_coordinate()) {
            homes.entry((array.name(), array.shape[0])).or_default().push(array.group());
        }
        let (mut keys, mut by_axis) = (IndexSet::new(), Vec::new());
        for array in &dataset.arrays {
            let number = |(name, &length): (String, &u64)| {
                let home = match homes.get(&(name.as_str(), length)).map(Vec::as_slice).unwrap_or_default() {
                    // CF also looks for a coordinate in the groups beside an array.
                    [only] => Some(*only),
                    several => ancestors(array.group()).find(|group| several.contains(group)),
                };
                let home = home.map(str::to_owned);
                keys.insert_full((name, length, home)).0
            };
            by_axis.push(array.dimension_names().into_iter().zip(&array.shape).map(number).collect());
        }
        Self { keys, by_axis }
    }

    /// The dimension of an axis.
    pub fn of(&self, array: usize, axis: usize) -> usize {
        self.by_axis[array][axis]
    }

    /// The dimension of each axis.
    pub fn all_of(&self, array: usize) -> &[usize] {
        &self.by_axis[array]
    }

    pub fn length(&self, dimension: usize) -> u64 {
        self.keys[dimension].1
    }

    /// The dimension that an attribute in `group` means by `name`: that of an array in the group, or else in the
    /// nearest one above, or else anywhere.
    pub fn named(&self, dataset: &Dataset, group: &str, name: &str) -> Option<usize> {
        let name = name.trim();
        let uses = dataset.arrays.iter().enumerate().filter_map(|(index, array)| {
            let axis = array.axis_of(name)?;
            let distance = ancestors(group).position(|it| it == array.group()).unwrap_or(usize::MAX);
            Some((distance, self.of(index, axis)))
        });
        uses.min_by_key(|(distance, _)| *distance).map(|(_, dimension)| dimension)
    }

    /// Gives each of `groups` its own copy of a dimension. Changes nothing, and gives the path of an array, if that
    /// array has the dimension and lies in none of them.
    pub fn split<'a>(
        &mut self,
        dataset: &'a Dataset,
        dimension: usize,
        groups: &[&str],
    ) -> Result<(), &'a str> {
        let users =
            dataset.arrays.iter().enumerate().filter(|(index, _)| self.by_axis[*index].contains(&dimension));
        let home = |(index, array): (usize, &'a Array)| {
            let home = ancestors(array.group()).find(|it| groups.contains(it));
            home.map(|it| (index, it)).ok_or(array.path.as_str())
        };
        let homes = users.map(home).collect::<Result<Vec<_>, _>>()?;
        let (name, length, _) = self.keys[dimension].clone();
        for (index, home) in homes {
            let own = self.keys.insert_full((name.clone(), length, Some(home.to_owned()))).0;
            self.by_axis[index].iter_mut().filter(|it| **it == dimension).for_each(|it| *it = own);
        }
        Ok(())
    }
}
