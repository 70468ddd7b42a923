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
mod saved;
mod survey;
mod timeline;
mod unify;

use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

use assemble::Assembler;
use decide::Outcome;
use files::Files;
pub use files::Opener;
pub use fit::{Fit, Fitted};
use frame::Frame;
use keys::Keys;
pub use likelihood::likeliest_dimension;
use member::{Member, MemberReader};
pub use saved::SavedSeries;
use serde::{Deserialize, Serialize};
use survey::Survey;
use timeline::Timeline;

use crate::model::{Dataset, Finding, Group, Selection};
use crate::source::{Access, ArrayReader, ReadPath, Source, Stamp};
use crate::{Error, Result};

/// How files are joined. The default refuses whatever would need a choice.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct JoinOptions {
    /// The dimension to join along, which may be new. Without one, the unlimited or time dimension.
    pub concat: Option<String>,
    pub overlap: Overlap,
    /// How far the values of a coordinate may lie from the first file's, in its own units.
    pub tolerance: f64,
    /// Whether a variable is missing at the steps of files that lack it, and not refused.
    pub fill_missing: bool,
}

/// The [`JoinOptions`] that the user gave.
#[derive(Clone, Debug, Default)]
pub struct JoinWishes {
    pub concat: Option<String>,
    pub overlap: Option<Overlap>,
    pub tolerance: Option<f64>,
    pub fill_missing: bool,
}

impl JoinWishes {
    /// With the options that a store has `recorded`, if any, in place of those that are not given.
    pub fn over(&self, recorded: Option<JoinOptions>) -> JoinOptions {
        let recorded = recorded.unwrap_or_default();
        JoinOptions {
            concat: self.concat.clone().or(recorded.concat),
            overlap: self.overlap.unwrap_or(recorded.overlap),
            tolerance: self.tolerance.unwrap_or(recorded.tolerance),
            fill_missing: self.fill_missing || recorded.fill_missing,
        }
    }
}

/// What happens to a step that a variable has more than once.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Overlap {
    #[default]
    Refuse,
    /// The file that starts first gives it.
    First,
    /// The file that starts last gives it.
    Last,
}

impl FromStr for Overlap {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        match text.trim().to_lowercase().as_str() {
            "refuse" => Ok(Self::Refuse),
            "first" => Ok(Self::First),
            "last" => Ok(Self::Last),
            _ => Err(Error::Usage("choose refuse, first or last".into())),
        }
    }
}

/// How files were made one.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Joining {
    pub files: usize,
    /// None if they were only merged.
    pub dimension: Option<String>,
    /// The variables whose packing differs between files.
    pub unpacked: Vec<String>,
    pub options: JoinOptions,
}

impl fmt::Display for Joining {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} file{}", self.files, if self.files == 1 { "" } else { "s" })?;
        match &self.dimension {
            Some(dimension) => write!(f, " joined along {dimension}"),
            None => f.write_str(" merged"),
        }
    }
}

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

    fn saved(&self) -> Option<SavedSeries> {
        Some(SavedSeries::of(self))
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
