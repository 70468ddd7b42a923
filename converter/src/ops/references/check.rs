//! Finds the files that have moved or changed since references to them were made.

use std::fmt;
use std::sync::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering};

use serde::Serialize;

use super::report::counted;
use crate::engine::{Observer, ThreadPool};
use crate::store::{ReferencedFile, Resolver, is_url, redact};
use crate::{Result, lock};

const PARALLEL_REQUESTS: usize = 16;
/// How many files the text names.
const MOST_NAMED: usize = 20;

/// The outcome of [`check_references`].
#[derive(Clone, Debug, Serialize)]
pub struct ReferenceCheck {
    pub intact: bool,
    /// The files that are pointed into, and those of them of which the references record no time or entity tag.
    pub files: usize,
    pub files_without_version: usize,
    /// A sentence for each file that is gone or has changed.
    pub faults: Vec<String>,
}

/// Looks at each of `files`, and reads none.
pub fn check_references(
    files: &[std::sync::Arc<ReferencedFile>],
    resolver: &Resolver,
    observer: &dyn Observer,
) -> Result<ReferenceCheck> {
    let threads = files.iter().filter(|it| is_url(&it.location)).count().clamp(1, PARALLEL_REQUESTS);
    let (next, faults) = (AtomicUsize::new(0), Mutex::new(Vec::new()));
    ThreadPool::run(threads, threads, observer, |lane| {
        while let Some(file) = files.get(next.fetch_add(1, Ordering::Relaxed)) {
            lane.pool().check()?;
            let fault = resolver.check(file)?.map(|problem| format!("{} {problem}", redact(&file.location)));
            lock(&faults).extend(fault);
        }
        Ok(())
    })?;
    let mut faults = std::mem::take(&mut *lock(&faults));
    faults.sort();
    let files_without_version = files.iter().filter(|it| it.version.is_none()).count();
    Ok(ReferenceCheck { intact: faults.is_empty(), files: files.len(), files_without_version, faults })
}

/// Continues a sentence that starts with the name of the references.
impl fmt::Display for ReferenceCheck {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let files = counted(self.files as u64, "file");
        if self.intact && self.files_without_version == 0 {
            return writeln!(f, "points into {files}, of which none has moved or changed.");
        }
        if self.intact {
            writeln!(f, "points into {files}, of which none has moved.")?;
            let unknown = self.files_without_version;
            return writeln!(
                f,
                "Of {unknown} it records no time or tag. To compare values, name the sources too."
            );
        }
        writeln!(f, "points into {files}, and no longer gives the values of {}:", self.faults.len())?;
        self.faults.iter().take(MOST_NAMED).try_for_each(|it| writeln!(f, "  {it}"))?;
        if self.faults.len() > MOST_NAMED {
            writeln!(f, "  and {} more", self.faults.len() - MOST_NAMED)?;
        }
        writeln!(f, "Put the files back, or make the references again.")
    }
}
