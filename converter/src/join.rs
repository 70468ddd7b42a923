//! Many files as one source: joined along a dimension, and merged where they hold different variables.
//!
//! `survey` reads the headers, `frame` finds what is joined, `keys` and `timeline` order the steps, `assemble`
//! gives each step its file, `unify` finds one encoding for all, and `decide` runs those for every variable. Every
//! refusal comes before any read of the result.

mod agreement;
mod assemble;
mod choice;
mod column;
mod compare;
mod decide;
mod describe;
mod files;
mod fit;
mod frame;
mod gaps;
mod keys;
mod likelihood;
mod member;
mod open;
mod saved;
mod survey;
mod timeline;
mod unify;

use std::sync::Arc;

use assemble::Assembler;
use decide::Outcome;
use files::Files;
pub use fit::{Fit, Fitted};
use frame::Frame;
use keys::Keys;
pub use likelihood::likeliest_dimension;
use member::{Member, MemberReader};
pub use open::{Opened, open_all};
pub use saved::SavedSeries;
use survey::Survey;
use timeline::Timeline;

use crate::Result;
use crate::model::{Dataset, Finding, Group, Selection};
pub use crate::model::{Every, JoinOptions, JoinWishes, Joining, Label, Overlap, StackedFile};
pub use crate::source::Opener;
use crate::source::{Access, ArrayReader, ReadPath, Source, Stamp};

/// Files that were checked to make one dataset.
pub struct Series {
    files: Arc<Files>,
    unused: Vec<Stamp>,
    dataset: Dataset,
    members: Vec<Arc<Member>>,
    joining: Joining,
}

impl Series {
    /// Reads every header and makes every check. What `selection` leaves out is not compared; paths stay as they
    /// are in the files and no range is cut, so the caller applies the selection to the result.
    pub fn join(
        locations: &[String],
        open: Opener,
        selection: &Selection,
        options: &JoinOptions,
    ) -> Result<Self> {
        let mut survey = Survey::take(locations, open, selection, &[], options.concat.as_deref())?;
        let mut notes = std::mem::take(&mut survey.notes);
        let frame = Frame::new(&survey, options)?;
        let keys = Keys::choose(&survey, &frame, &|_| Ok(Vec::new()), &mut notes)?;
        let key = keys.column().map(|it| it.path());
        let timeline = Timeline::new(&survey, &frame, &keys, options.overlap, &mut notes)?;
        let assembler = Assembler { files: &survey.files, frame: &frame, timeline: &timeline, options };
        let outcomes = decide::decide(&survey, &assembler, key, &mut notes)?;
        assembler.check_lengths(outcomes.iter().map(|it| (&it.array, it.earliest.file)))?;

        let joining = Joining {
            files: survey.files.inputs.len(),
            dimension: frame.axes.iter().any(Option::is_some).then(|| frame.dimension.clone()),
            unpacked: outcomes.iter().filter(|it| it.is_unpacked).map(|it| it.array.path.clone()).collect(),
            options: options.clone(),
            ..Joining::default()
        };
        let formats = survey.formats.iter().map(String::as_str).collect::<Vec<_>>().join(" and ");
        let mut dataset = Dataset { format: format!("{formats}, {joining}"), ..Dataset::default() };
        for (path, attributes) in &survey.groups {
            describe::note_conflicts(path, attributes, &[], &mut notes);
            dataset.groups.push(Group { path: path.clone(), attributes: attributes.agreed() });
        }
        dataset.unsupported =
            survey.unsupported.iter().map(|(path, reason)| Finding::new(path, reason)).collect();
        dataset.notes = notes;
        let mut members = Vec::new();
        for ((mut column, axis), Outcome { array, pieces, target, .. }) in
            survey.columns.into_values().zip(&frame.axes).zip(outcomes)
        {
            column.slim();
            let (axis, hole) = (
                axis.map(|it| (it, timeline.length)),
                describe::hole(&array, target.as_ref()).unwrap_or(vec![0; array.data_type.size()]),
            );
            members.push(Arc::new(Member {
                column,
                axis,
                pieces,
                target,
                hole,
                rank: array.shape.len(),
                is_checked: true,
            }));
            dataset.arrays.push(array);
        }
        survey.files.drop_readers();
        Ok(Self { files: Arc::new(survey.files), unused: survey.unused, dataset, members, joining })
    }
}

impl Source for Series {
    fn location(&self) -> String {
        self.files.location()
    }

    fn files(&self) -> Vec<Stamp> {
        self.files.inputs.iter().flat_map(|it| &it.stamps).chain(&self.unused).cloned().collect()
    }

    fn settings(&self) -> String {
        // Along a new dimension, the order of the arguments can be that of the steps.
        let files = self.members.iter().flat_map(|it| &it.pieces).filter_map(|it| Some(it.holding?.file));
        let mut order = blake3::Hasher::new();
        files.for_each(|file| _ = order.update(&file.to_le_bytes()));
        format!("{} {}", serde_json::json!(self.joining.options), order.finalize())
    }

    fn joining(&self) -> Option<&Joining> {
        Some(&self.joining)
    }

    fn seams(&self, array: usize, axis: usize) -> Vec<u64> {
        let Member { axis: joined, pieces, .. } = &*self.members[array];
        let file = |position: usize| pieces[position].holding.map(|it| it.file);
        let is_seam =
            |position: &usize| joined.is_some_and(|it| it.0 == axis) && file(position - 1) != file(*position);
        (1..pieces.len()).filter(is_seam).map(|position| pieces[position].start).collect()
    }

    fn dataset(&self) -> &Dataset {
        &self.dataset
    }

    fn access(&self, array: usize, preferred: ReadPath) -> Access {
        self.members[array].access(&self.files, preferred)
    }

    fn open(&self, array: usize, path: ReadPath, cache_bytes: u64) -> Result<Box<dyn ArrayReader>> {
        let (member, files) = (Arc::clone(&self.members[array]), Arc::clone(&self.files));
        let cache_bytes = cache_bytes / member.open_files(&files);
        Ok(Box::new(MemberReader { member, files, path, cache_bytes }))
    }
}
