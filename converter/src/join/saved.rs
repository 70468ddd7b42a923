//! A series after its checks, as data, so that another process need not read the headers again.

use std::collections::HashMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::array::JoinedArray;
use super::files::{Files, InputFile};
use super::runs::Runs;
use super::{Joined, Joining, Opener, Preparation, Series};
use crate::model::Dataset;
use crate::source::{Source, Stamp};
use crate::store::anywhere;
use crate::{Error, Result};

/// All that was learnt from the headers of a series. Paths are absolute, and URLs are as they were given.
/// The file that holds it carries the version.
#[derive(Clone, Serialize, Deserialize)]
pub struct SavedSeries {
    inputs: Vec<InputFile>,
    /// If labels may come from the paths: each as it was given.
    given: Vec<Box<str>>,
    capacity: usize,
    unused: Vec<Stamp>,
    dataset: Dataset,
    runs: Vec<Runs>,
    arrays: Vec<JoinedArray>,
    joining: Joining,
    group: Option<String>,
}

impl SavedSeries {
    pub fn of(series: &Series) -> Self {
        let absolute = |input: &InputFile| {
            let location = anywhere(&input.location).unwrap_or_else(|_| input.location.to_string());
            InputFile { location: location.into(), ..input.clone() }
        };
        let (Joined { files, runs, arrays }, has_labels) =
            (&*series.joined, !series.joining.options.label.is_empty());
        Self {
            inputs: files.inputs.iter().map(absolute).collect(),
            given: files.inputs.iter().filter(|_| has_labels).map(|it| it.location.clone()).collect(),
            capacity: files.capacity,
            unused: series.unused.clone(),
            dataset: series.dataset.clone(),
            runs: runs.clone(),
            arrays: arrays.clone(),
            joining: series.joining.clone(),
            group: series.group.clone(),
        }
    }

    /// The series again. A file is opened only when it is read, and refused then if it has changed.
    pub fn open(self, open: Opener) -> Result<Arc<dyn Source>> {
        let Self { inputs, given, capacity, unused, dataset, runs, arrays, joining, group } = self;
        let is_whole = |JoinedArray { variable, placement, .. }: &JoinedArray| {
            variable.is_consistent()
                && variable.file_arrays.iter().all(|it| (it.file as usize) < inputs.len())
                && placement.axes.len() == placement.grid.0.len()
                && placement.axes.iter().all(|it| it.runs < runs.len() && it.position < placement.shape.len())
        };
        if arrays.len() != dataset.arrays.len() || !arrays.iter().all(is_whole) {
            return Err(Error::Usage(
                "the plan's list of sources is damaged. Run `zarrsmith plan` again.".into(),
            ));
        }
        let preparation = Preparation::new(&joining.options, group.as_deref());
        let given: HashMap<_, _> = inputs.iter().map(|it| it.location.clone()).zip(given).collect();
        let mut files = Files::new(Arc::new(move |location: &str| {
            preparation.prepare(given.get(location).map_or(location, |it| it), open(location)?)
        }));
        (files.inputs, files.reopened) = (inputs, Some(Default::default()));
        files.set_capacity(capacity as u64);
        Ok(Arc::new(Series {
            joined: Arc::new(Joined { files, runs, arrays }),
            unused,
            dataset,
            joining,
            group,
        }))
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

    use super::*;
    use crate::join::JoinOptions;
    use crate::layout::Region;
    use crate::model::{Attribute, Scalar, Selection};
    use crate::source::formula::Formula;
    use crate::source::{ReadPath, read_region};

    /// Opens `N.nc` as a file packed by `N + 1`, whose values also follow from `age`.
    fn opener(age: u32, opened: &Arc<AtomicU32>) -> Opener {
        let opened = Arc::clone(opened);
        Box::new(move |location| {
            opened.fetch_add(1, Relaxed);
            let number: u32 = location.rsplit(['/', '.']).nth(1).unwrap().parse().unwrap();
            let mut file = Formula::new(&[("v", &[2, 3]), ("scalar", &[])], number + age);
            let attributes = &mut Arc::get_mut(&mut file).unwrap().dataset.arrays[0].attributes;
            for (name, value) in [("scale_factor", number as f32 + 1.1), ("z", f32::NAN), ("a", 0.1)] {
                attributes.insert(name.into(), Attribute::numbers(Scalar::F32, &value.to_le_bytes()));
            }
            Ok(file)
        })
    }

    #[test]
    fn a_saved_series_is_the_same_and_opens_only_what_is_read() {
        let names: Vec<_> = (0..20).rev().map(|it| format!("{it}.nc")).collect();
        let options = JoinOptions { concat: Some("member".into()), ..JoinOptions::default() };
        let series =
            Series::join(&names, opener(0, &Arc::default()), &Selection::default(), &options).unwrap();
        let text = serde_json::to_string(&SavedSeries::of(&series)).unwrap();
        let (load, opened) = (|| serde_json::from_str::<SavedSeries>(&text).unwrap(), Arc::default());

        let again = load().open(opener(0, &opened)).unwrap();
        let facts = |it: &dyn Source| {
            let Dataset { format, groups, arrays, notes, .. } = it.dataset();
            let notes: Vec<_> = notes.iter().map(ToString::to_string).collect();
            format!(
                "{:?}",
                (format, groups, arrays, notes, it.files(), it.settings(), it.access(0, ReadPath::Parallel))
            )
        };
        assert_eq!(facts(&*again), facts(&series));
        let (one, scalars) = (Region { start: vec![7, 0, 0], shape: vec![1, 2, 3] }, Region::whole(&[20]));
        assert_eq!(read_region(&*again, 0, &one).unwrap(), read_region(&series, 0, &one).unwrap());
        assert_eq!(opened.load(Relaxed), 1);
        assert_eq!(read_region(&*again, 1, &scalars).unwrap(), read_region(&series, 1, &scalars).unwrap());

        let changed = read_region(&*load().open(opener(1, &opened)).unwrap(), 0, &one);
        assert!(changed.unwrap_err().to_string().contains("12.nc"));
        let mut damaged = load();
        damaged.inputs.pop();
        assert!(damaged.open(opener(0, &opened)).is_err());
    }
}
