//! Checks that a study's clients can do its work, and starts those that run in Python.

use std::path::Path;

use bytesize::ByteSize;
use zarrsmith_converter::{Error, Observer, Result};

use super::entry::Entry;
use crate::driver::{Driver, Setup};
use crate::measure::{ClientSpec, PythonClient};
use crate::results::{ClientName, ContestantKind};
use crate::storage::Storage;
use crate::workload::Operations;

/// Starts all at once, since their imports take seconds. Each process then serves the whole study.
pub fn start(
    specs: &[ClientSpec],
    python: Option<&Path>,
    storages: &[Storage],
    entries: &[Entry],
    observer: &dyn Observer,
) -> Result<Vec<PythonClient>> {
    let mut contestants = entries.iter().flat_map(|entry| &entry.contestants);
    let has_references = contestants.any(|it| it.described.kind == ContestantKind::References);
    let start = |spec: &ClientSpec| {
        let network = has_references || storages.iter().any(|it| it.model.is_some() && spec.reads_on(it));
        let setup =
            Setup { client: spec.name, python: python.map(Into::into), threads: spec.threads, network };
        Ok(PythonClient { spec: spec.clone(), driver: Driver::start(&setup, observer)? })
    };
    std::thread::scope(|scope| {
        let in_python = specs.iter().filter(|spec| spec.name != ClientName::Native);
        let starting: Vec<_> = in_python.map(|spec| scope.spawn(|| start(spec))).collect();
        starting
            .into_iter()
            .map(|it| it.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
            .collect()
    })
}

/// Fails if a client would hold more than `memory` for one of the entry's queries.
pub fn require_room(spec: &ClientSpec, entry: &Entry, memory: u64) -> Result<()> {
    for placed in entry.workloads.iter().filter(|it| spec.runs(&it.name)) {
        let Operations::Reads(queries) = &placed.operations else { continue };
        let is_streamed = spec.name == ClientName::Dask && !queries[0].mean.is_empty();
        // The stored numbers, and a copy that is unpacked or that has no missing values.
        let cell_bytes = entry.subject.array().bytes_of(1) + size_of::<f64>() as u64;
        let needed = queries[0].region.volume().saturating_mul(cell_bytes);
        if spec.name != ClientName::Native && !is_streamed && needed > memory {
            return Err(Error::Usage(format!(
                "the client {} holds all that workload {} reads, which takes about {}, and the budget is {}. Select less, or pass more --memory. Only dask and native average piece by piece.",
                spec.name,
                placed.name,
                ByteSize(needed),
                ByteSize(memory)
            )));
        }
    }
    Ok(())
}
