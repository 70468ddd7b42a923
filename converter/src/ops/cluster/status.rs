//! What the processes of a plan tell each other, in the destination's work folder: which plan holds, and which
//! parts are done.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use crate::Result;
use crate::engine::ScratchSpace;
use crate::plan::Part;
use crate::store::{self, Store, Subfolder};
use crate::transaction::WORK_FOLDER;
use crate::transform::precision::Errors;

/// Holds the id of the plan. It is in the scratch space too, to show that every process sees the same one.
const CURRENT: &str = "plan";
const MOST_NAMED: usize = 10;

pub(super) struct PlanStatus<'a> {
    store: Subfolder,
    id: &'a str,
}

impl<'a> PlanStatus<'a> {
    pub fn new(store: &Arc<dyn Store>, id: &'a str) -> Self {
        Self { store: Subfolder::new(store.clone(), WORK_FOLDER), id }
    }

    /// The same plan's, through another handle on the store.
    pub fn in_store(&self, store: &Arc<dyn Store>) -> Self {
        Self::new(store, self.id)
    }

    /// Makes this the plan that holds, with no part done.
    pub fn open(&self, scratch: &ScratchSpace, is_staged: bool) -> Result<()> {
        let mut stale = Vec::new();
        self.store.list("parts", &mut |key, _| stale.push(key.to_owned()))?;
        stale.iter().try_for_each(|key| self.store.delete(key))?;
        if is_staged {
            scratch.store().put(&self.scratch_key(), &[])?;
        }
        self.store.put(CURRENT, self.id.as_bytes())
    }

    /// In a folder of its own, so that clearing the scratch space removes it.
    fn scratch_key(&self) -> String {
        format!("{CURRENT}/{}", self.id)
    }

    pub fn is_current(&self) -> Result<bool> {
        Ok(self.store.get(CURRENT, store::ByteRange::Whole)?.is_some_and(|it| it == self.id.as_bytes()))
    }

    pub fn is_seen_in(&self, scratch: &ScratchSpace) -> Result<bool> {
        Ok(scratch.store().size(&self.scratch_key())?.is_some())
    }

    /// A name that no other part of any plan has.
    pub fn name(&self, stage: usize, part: Part) -> String {
        format!("{}/{stage}/{}/{}", self.id, part.count(), part.index())
    }

    /// What the part measured of the rounded arrays, if it is done. A note that a power cut has torn does not count.
    pub fn outcome(&self, stage: usize, part: Part) -> Result<Option<Vec<Errors>>> {
        let note = self.store.get(&format!("parts/{}", self.name(stage, part)), store::ByteRange::Whole)?;
        Ok(note.and_then(|bytes| serde_json::from_slice(&bytes).ok()))
    }

    pub fn mark_done(&self, stage: usize, part: Part, errors: &[Errors]) -> Result<()> {
        self.store.put(
            &format!("parts/{}", self.name(stage, part)),
            serde_json::json!(errors).to_string().as_bytes(),
        )
    }

    /// How many parts the stage was done in, or else what it lacks, in words.
    pub fn progress(&self, stage: usize) -> Result<Result<u64, String>> {
        let mut done = BTreeMap::<u64, BTreeSet<u64>>::new();
        self.store.list(&format!("parts/{}/{stage}", self.id), &mut |key, size| {
            let mut numbers = key.rsplit('/').map(|it| it.parse().ok());
            if let (Some(Some(index)), Some(Some(count)), 1..) = (numbers.next(), numbers.next(), size) {
                done.entry(count).or_default().extend(Some(index).filter(|it| *it < count));
            }
        })?;
        let Some((&count, done)) = done.iter().min_by_key(|(count, done)| **count - done.len() as u64) else {
            return Ok(Err(format!("no part of stage {stage} is done")));
        };
        let lacking = (0..count).filter(|it| !done.contains(it)).take(MOST_NAMED);
        let names: Vec<_> = lacking.map(|index| format!("{index}/{count}")).collect();
        let more = count - (done.len() + names.len()) as u64;
        let more = if more > 0 { format!(" and {more} more") } else { String::new() };
        Ok(if names.is_empty() {
            Ok(count)
        } else {
            Err(format!("stage {stage} lacks the parts {}{more}", names.join(", ")))
        })
    }
}
