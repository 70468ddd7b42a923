//! The plan as a file: a line of JSON with its version and hash, then a line with everything else.

use std::collections::BTreeMap;
use std::io::{BufRead, BufReader, Read, Write};
use std::path::Path;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::error::Place;
use crate::join::SavedSeries;
use crate::layout::{Layout, LayoutOptions, ZarrFormat};
use crate::plan::Plan;
use crate::source::{Inputs, OpenOptions, ReadPath, Source, Stamp};
use crate::store::RemoteOptions;
use crate::transaction::Backend;
use crate::transform::provenance::Provenance;
use crate::zarr::manifest::HashKind;
use crate::{ConvertOptions, Error, Resources, Result};

const VERSION: u32 = 1;
const PROGRAM: &str = env!("CARGO_PKG_VERSION");
const LONGEST_HEADER: u64 = 1024;
const PLAN_AGAIN: &str = "Run `zarrsmith plan` again, with --resume to keep the finished work.";

/// All that a process needs to do any part of a conversion. It holds no credentials but those in URLs.
pub struct ClusterPlan {
    /// The hash of the settings.
    pub(super) id: String,
    pub(super) settings: Settings,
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
            ..ConvertOptions::default()
        }
    }

    /// Fails if a file that is opened has changed since it was planned for.
    pub fn open_source(&self) -> Result<Arc<dyn Source>> {
        let inputs = Inputs::new(&self.inputs);
        match &self.source {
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
}

fn id_of(bytes: &[u8]) -> String {
    blake3::hash(bytes).to_hex()[..32].to_owned()
}

impl ClusterPlan {
    pub(super) fn new(settings: Settings) -> Self {
        Self { id: id_of(&settings.bytes()), settings }
    }

    /// Whether the file at `path` is a plan, of any version.
    pub fn is_at(path: &Path) -> bool {
        std::fs::File::open(path).is_ok_and(|file| Header::read(&mut BufReader::new(file)).is_some())
    }

    /// Writes the file.
    pub fn write(&self, mut out: impl Write) -> std::io::Result<()> {
        let header = Header { zarrsmith_plan: VERSION, program: PROGRAM.into(), id: self.id.clone() };
        writeln!(out, "{}", serde_json::json!(header))?;
        out.write_all(&self.settings.bytes())?;
        writeln!(out)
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
        file.read_to_end(&mut bytes).map_err(Error::io("read", name))?;
        let bytes = Some(bytes.trim_ascii()).filter(|it| id_of(it) == header.id);
        match bytes.and_then(|it| serde_json::from_slice(it).ok()) {
            Some(settings) => Ok(Self { id: header.id, settings }),
            None => Err(place.error("is cut off, or was edited", PLAN_AGAIN)),
        }
    }

    /// Gives the plan what it never holds: credentials, as in [`RemoteOptions::variables`], and
    /// [`Resources::host_bytes`].
    pub fn provide(&mut self, variables: &BTreeMap<String, String>, host_bytes: u64) {
        let Settings { inputs, remote, resources, .. } = &mut self.settings;
        (inputs.remote.variables, remote.variables) = (variables.clone(), variables.clone());
        resources.host_bytes = host_bytes;
    }
}

impl Header {
    fn read(file: &mut impl BufRead) -> Option<Self> {
        let mut line = String::new();
        file.take(LONGEST_HEADER).read_line(&mut line).ok()?;
        serde_json::from_str(line.trim_start_matches('\u{feff}')).ok()
    }
}
