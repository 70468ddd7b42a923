//! A series after its checks, as data, so that another process need not read the headers again.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::Opener;
use super::files::{Files, Input};
use super::member::Member;
use super::{Joining, Series};
use crate::model::Dataset;
use crate::source::{Source, Stamp};
use crate::store::anywhere;
use crate::{Error, Result};

/// All that was learnt from the headers of a series. Paths are absolute, and URLs are as they were given.
/// The file that holds it carries the version.
#[derive(Clone, Serialize, Deserialize)]
pub struct SavedSeries {
    inputs: Vec<Input>,
    unused: Vec<Stamp>,
    dataset: Dataset,
    members: Vec<Member>,
    joining: Joining,
}

impl SavedSeries {
    pub fn of(series: &Series) -> Self {
        let absolute = |input: &Input| {
            let location = anywhere(&input.location).unwrap_or_else(|_| input.location.to_string());
            Input { location: location.into(), ..input.clone() }
        };
        Self {
            inputs: series.files.inputs.iter().map(absolute).collect(),
            unused: series.unused.clone(),
            dataset: series.dataset.clone(),
            members: series.members.iter().map(|it| Member::clone(it)).collect(),
            joining: series.joining.clone(),
        }
    }

    /// The series again. A file is opened only when it is read, and refused then if it has changed.
    pub fn open(self, open: Opener) -> Result<Arc<dyn Source>> {
        let Self { inputs, unused, dataset, members, joining } = self;
        let is_whole = |member: &Member| {
            let mut holdings = member.pieces.iter().filter_map(|it| it.holding);
            holdings.all(|it| (it.file as usize) < inputs.len() && member.column.knows(it))
        };
        if members.len() != dataset.arrays.len() || !members.iter().all(is_whole) {
            return Err(Error::Usage("the plan's list of sources is damaged; make the plan again".into()));
        }
        let mut files = Files::new(open);
        files.inputs = inputs;
        let members = members.into_iter().map(Arc::new).collect();
        Ok(Arc::new(Series { files: Arc::new(files), unused, dataset, members, joining }))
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
            format!("{:?}", (it.dataset(), it.files(), it.settings(), it.access(0, ReadPath::Parallel)))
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
