//! The plan as a file: a line of JSON with its version and hash, a line with the settings, and a line with the
//! index of each source file, so that no part parses a file again.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, BufRead, BufReader, BufWriter, Read, Seek, Write};
use std::path::Path;
use std::sync::{Arc, Mutex};

use serde::{Deserialize, Serialize};

use crate::error::Place;
use crate::join::SavedSeries;
use crate::layout::{Layout, LayoutOptions, ZarrFormat};
use crate::plan::Plan;
use crate::source::{Inputs, OpenOptions, ReadPath, Source, Stamp};
use crate::store::{RemoteOptions, TrafficMeter};
use crate::transaction::{Backend, CommitOptions};
use crate::transform::provenance::Provenance;
use crate::zarr::manifest::HashKind;
use crate::{ConvertOptions, Error, Resources, Result, lock};

const VERSION: u32 = 1;
const PROGRAM: &str = env!("CARGO_PKG_VERSION");
const LONGEST_HEADER: u64 = 1024;
const PLAN_AGAIN: &str = "Run `zarrsmith plan` again, with --resume to keep the finished work.";

/// All that a process needs to do any part of a conversion. It holds no credentials but those in URLs.
pub struct ClusterPlan {
    /// The hash of the settings and the indexes.
    pub(super) id: String,
    pub(super) settings: Settings,
    /// Their lines are kept in a temporary file, as there may be more than the budget has room for.
    indexes: Mutex<File>,
}

#[derive(Serialize, Deserialize)]
struct Header {
    zarrsmith_plan: u32,
    program: String,
    id: String,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Settings {
    pub destination: String,
    pub backend: Backend,
    pub inputs: OpenOptions,
    pub remote: RemoteOptions,
    pub resources: Resources,
    pub format: ZarrFormat,
    pub keeps_codec: bool,
    pub reader: ReadPath,
    pub hash: HashKind,
    pub verify: bool,
    pub no_sync: bool,
    #[serde(default)]
    pub commit: CommitOptions,
    pub provenance: Provenance,
    pub layouts: Vec<Layout>,
    pub plan: Plan,
    pub source: SavedSource,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum SavedSource {
    One { location: String, stamps: Vec<Stamp> },
    Series(Box<SavedSeries>),
}

impl Settings {
    fn bytes(&self) -> Vec<u8> {
        // Nothing in it has a form that JSON refuses.
        serde_json::to_vec(self).unwrap_or_default()
    }

    pub fn options(&self) -> ConvertOptions {
        let Self { format, keeps_codec, reader, hash, verify, no_sync, .. } = *self;
        let layout = LayoutOptions { format, keeps_codec, ..LayoutOptions::default() };
        let (remote, resources) = (self.remote.clone(), self.resources.clone());
        ConvertOptions {
            layout,
            remote,
            resources,
            reader,
            hash,
            verify,
            no_sync,
            icechunk: self.backend == Backend::Icechunk,
            commit: self.commit.clone(),
            ..ConvertOptions::default()
        }
    }
}

/// The id of a plan. An editor may have changed the ends of its lines.
fn id_of(settings: &[u8], mut indexes: &File) -> io::Result<String> {
    let mut hasher = blake3::Hasher::new();
    hasher.update(settings.trim_ascii());
    indexes.rewind()?;
    for line in BufReader::new(indexes).split(b'\n') {
        hasher.update(line?.trim_ascii());
    }
    Ok(hasher.finalize().to_hex()[..32].to_owned())
}

impl ClusterPlan {
    /// The plan with these `settings`, and the indexes that `inputs` has taken.
    pub(super) fn new(settings: Settings, inputs: &Inputs) -> Result<Self> {
        let keep = || {
            let mut out = BufWriter::new(tempfile::tempfile()?);
            inputs.write_indexes(&mut out)?;
            let indexes = out.into_inner()?;
            Ok((id_of(&settings.bytes(), &indexes)?, indexes))
        };
        let (id, indexes) = keep().map_err(Error::io("write", std::env::temp_dir().display()))?;
        Ok(Self { id, settings, indexes: Mutex::new(indexes) })
    }

    /// Fails if a file that is opened has changed since it was planned for.
    pub(super) fn open_source(&self) -> Result<Arc<dyn Source>> {
        let inputs = Inputs::new(&self.settings.inputs);
        let mut indexes = lock(&self.indexes);
        indexes.rewind().map_err(Error::io("read", "the plan"))?;
        inputs.read_indexes(&mut BufReader::new(&*indexes))?;
        match &self.settings.source {
            SavedSource::Series(series) => series.clone().open(inputs.opener()),
            SavedSource::One { location, stamps } => match inputs.open(location)? {
                source if source.files() == *stamps => Ok(source),
                _ => Err(Place::file(location).error(
                    "has changed since the plan was made",
                    "Run `zarrsmith plan` again, with --overwrite.",
                )),
            },
        }
    }

    /// Whether the file at `path` is a plan, of any version.
    pub fn is_at(path: &Path) -> bool {
        File::open(path).is_ok_and(|file| Header::read(&mut BufReader::new(file)).is_some())
    }

    /// Writes the file.
    pub fn write(&self, mut out: impl Write) -> io::Result<()> {
        let header = Header { zarrsmith_plan: VERSION, program: PROGRAM.into(), id: self.id.clone() };
        writeln!(out, "{}", serde_json::json!(header))?;
        out.write_all(&self.settings.bytes())?;
        writeln!(out)?;
        let mut indexes = lock(&self.indexes);
        indexes.rewind()?;
        io::copy(&mut *indexes, &mut out).map(drop)
    }

    /// Reads a plan, which messages call `name`. A plan that was edited or cut off is refused.
    pub fn read(file: impl Read, name: &str) -> Result<Self> {
        let (place, mut file) = (Place::file(name), BufReader::new(file));
        let header = Header::read(&mut file).ok_or_else(|| {
            place.error("is not a plan", "Name the file that `zarrsmith plan --out` wrote.")
        })?;
        // Another version may encode a chunk in other bytes, and parts that run twice must agree.
        if (header.zarrsmith_plan, &*header.program) != (VERSION, PROGRAM) {
            let problem = format!("was made by zarrsmith {}, and this is {PROGRAM}", header.program);
            return Err(place.error(problem, "Use the same version on every machine, or plan again."));
        }
        let mut bytes = Vec::new();
        let mut split = || {
            file.read_until(b'\n', &mut bytes)?;
            let mut indexes = tempfile::tempfile()?;
            io::copy(&mut file, &mut indexes)?;
            Ok((id_of(&bytes, &indexes)?, indexes))
        };
        let (id, indexes) = split().map_err(Error::io("read", name))?;
        match serde_json::from_slice(&bytes).ok().filter(|_| id == header.id) {
            Some(settings) => Ok(Self { id, settings, indexes: Mutex::new(indexes) }),
            None => Err(place.error("is cut off, or was edited", PLAN_AGAIN)),
        }
    }

    /// Gives the plan what it never holds: credentials, as in [`RemoteOptions::variables`],
    /// [`Resources::host_bytes`], and the meter for its sources.
    pub fn provide(
        &mut self,
        variables: &BTreeMap<String, String>,
        host_bytes: u64,
        traffic: &Arc<TrafficMeter>,
    ) {
        let Settings { inputs, remote, resources, .. } = &mut self.settings;
        (inputs.remote.variables, remote.variables) = (variables.clone(), variables.clone());
        (resources.host_bytes, inputs.remote.traffic) = (host_bytes, traffic.clone());
    }
}

impl Header {
    fn read(file: &mut impl BufRead) -> Option<Self> {
        let mut line = String::new();
        file.take(LONGEST_HEADER).read_line(&mut line).ok()?;
        serde_json::from_str(line.trim_start_matches('\u{feff}')).ok()
    }
}
