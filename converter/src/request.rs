//! One request type for each operation. A request holds what the user typed: running it checks the options, opens
//! the sources and stores, and calls the operation. A field has the name and the meaning of the command's flag.

mod cluster;
mod convert;
mod edit;
mod failure;
mod history;
mod inspect;
mod options;
mod references;
mod stores;
mod verify;

use std::collections::BTreeMap;
use std::fmt::Display;
use std::ops::RangeInclusive;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

pub use cluster::{FinishReport, FinishRequest, PlanRequest, Planned, RunReport, RunRequest, SlurmOptions};
pub use convert::{CodecChoice, ConvertRequest};
pub use edit::{AppendRequest, EditRequest, UpdateRequest};
pub use failure::ErrorReport;
pub use history::{History, LogRequest, ResetReport, ResetRequest};
pub use inspect::InspectRequest;
pub use options::{BucketOptions, InputOptions, ResourceOptions, SelectionOptions, size};
pub use references::{ReferenceOptions, open_references};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value, json};
pub use stores::{DiffRequest, ManifestRequest, StoreDiff, SyncRequest};
pub use verify::{Verification, VerifyRequest};

use crate::engine::Observer;
use crate::source::Source;
use crate::store::TrafficMeter;
use crate::{Error, Result, machine};

/// Something to do.
pub trait Request: DeserializeOwned {
    /// What it tells of its work.
    type Report: Report;

    /// Makes every check, then does the work.
    fn run(&self, context: &Context<'_>) -> Result<Self::Report>;

    /// Reads a request from options by name, each with the text or texts that its flag takes.
    ///
    /// ```
    /// use zarrsmith_converter::{ConvertRequest, Request};
    ///
    /// let options = serde_json::from_str(r#"{"chunks": ["time=120"], "memory": "2GB", "verify": true}"#)?;
    /// assert_eq!(ConvertRequest::from_keywords(options)?.resources.memory, Some(2_000_000_000));
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    fn from_keywords(keywords: Map<String, Value>) -> Result<Self> {
        // Among flattened fields, serde neither names the one at fault nor refuses an unknown one, so each is tried
        // alone. No option takes an object: a name for which one is accepted has been ignored.
        for (name, value) in &keywords {
            let flag = format!("--{}", name.replace('_', "-"));
            if Self::deserialize(json!({ name: {} })).is_ok() {
                return Err(Error::Usage(format!("there is no option {flag}.")));
            }
            Self::deserialize(json!({ name: value })).map_err(|it| Error::Usage(format!("{flag}: {it}")))?;
        }
        Self::deserialize(Value::Object(keywords)).map_err(|it| Error::Usage(it.to_string()))
    }
}

/// The outcome of a [`Request`]. Serialised, it is the command's `--json` document.
pub trait Report: Serialize {
    /// What the user has lost, or has to act on.
    fn warnings(&self) -> Vec<String> {
        Vec::new()
    }

    /// Remarks that a quiet run leaves out.
    fn notes(&self) -> Vec<String> {
        Vec::new()
    }
}

/// What the calling program adds to a request. None of it is saved in a store, a plan or a report.
pub struct Context<'a> {
    /// Follows the work, and can stop it.
    pub observer: &'a dyn Observer,
    /// Takes a line of progress from work that has several phases.
    pub announce: &'a dyn Fn(&str),
    /// Once set, it stops downloads and the opening of sources, which the observer does not follow.
    pub cancelled: Arc<AtomicBool>,
    /// Credentials and settings, in place of environment variables of these names.
    pub variables: BTreeMap<String, String>,
    /// The caller's own memory, which the budget does not cover.
    pub host_bytes: u64,
    /// Sources that the caller has opened itself. A request names each by its location.
    pub preopened: Vec<Arc<dyn Source>>,
    /// Counts the requests for sources, and the bytes that they bring.
    pub traffic: Arc<TrafficMeter>,
}

impl Default for Context<'_> {
    fn default() -> Self {
        Self {
            observer: &(),
            announce: &|_| {},
            cancelled: Arc::default(),
            variables: BTreeMap::new(),
            host_bytes: 0,
            preopened: Vec::new(),
            traffic: Arc::default(),
        }
    }
}

impl Context<'_> {
    /// For a program that has work of its own, such as Python: the budget covers what is added from here on.
    pub fn embedded() -> Self {
        machine::tighten_allocator();
        Self { host_bytes: machine::resident_bytes(), ..Self::default() }
    }

    /// Runs `work`, and adds `advice` if it was interrupted, or stopped by the storage, after it had begun.
    fn resumable<T>(&self, advice: impl Display, work: impl FnOnce(&dyn Observer) -> Result<T>) -> Result<T> {
        let observer = StartObserver { inner: self.observer, has_started: AtomicBool::new(false) };
        work(&observer).map_err(|error| match error {
            Error::Cancelled | Error::Io { .. } if observer.has_started.load(Ordering::Relaxed) => {
                error.advising(advice)
            }
            other => other,
        })
    }
}

/// Passes everything on, and remembers whether any phase has begun.
struct StartObserver<'a> {
    inner: &'a dyn Observer,
    has_started: AtomicBool,
}

impl Observer for StartObserver<'_> {
    fn start(&self, label: &str, total_bytes: u64) {
        self.has_started.store(true, Ordering::Relaxed);
        self.inner.start(label, total_bytes);
    }

    fn advance(&self, bytes: u64) {
        self.inner.advance(bytes);
    }

    fn cancelled(&self) -> bool {
        self.inner.cancelled()
    }
}

/// Refuses a value of `flag` that lies outside `range`.
pub fn require_within<T: PartialOrd + Display>(
    flag: &str,
    value: Option<T>,
    range: RangeInclusive<T>,
) -> Result<()> {
    match value.filter(|it| !range.contains(it)) {
        Some(value) => Err(Error::Usage(format!(
            "{flag}: {value} is out of range. Give a number from {} to {}.",
            range.start(),
            range.end()
        ))),
        None => Ok(()),
    }
}

/// Refuses two flags that exclude each other. Each comes with whether it was given.
pub fn require_not_both(first: (&str, bool), second: (&str, bool)) -> Result<()> {
    if first.1 && second.1 {
        return Err(Error::Usage(format!("{} cannot be used with {}. Leave one out.", first.0, second.0)));
    }
    Ok(())
}

fn require_sources(sources: &[String]) -> Result<()> {
    if sources.is_empty() {
        return Err(Error::Usage("the list of sources is empty. Check the pattern that made it.".into()));
    }
    Ok(())
}
