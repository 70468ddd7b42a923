//! The native half of the Python package: it runs the command's subcommands inside the interpreter.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::Duration;

use pyo3::prelude::*;
use zarrsmith::{Failure, Host};
use zarrsmith_converter::lock;
use zarrsmith_converter::{Error, Observer, machine};

/// How often signals are looked for and progress is shown.
const TICK: Duration = Duration::from_millis(100);
/// That of a main thread, for which the limits on nesting were chosen.
const STACK_BYTES: usize = 8 << 20;

/// What the working threads leave for the one that may call Python.
#[derive(Default)]
struct Progress {
    /// The phase's number, label and total.
    phase: Mutex<Option<(u64, String, u64)>>,
    done: AtomicU64,
    is_cancelled: Arc<AtomicBool>,
}

impl Observer for Progress {
    fn start(&self, label: &str, total_bytes: u64) {
        let mut phase = lock(&self.phase);
        *phase = Some((phase.as_ref().map_or(0, |it| it.0 + 1), label.into(), total_bytes));
        self.done.store(0, Relaxed);
    }

    fn advance(&self, bytes: u64) {
        self.done.fetch_add(bytes, Relaxed);
    }

    fn cancelled(&self) -> bool {
        self.is_cancelled.load(Relaxed)
    }
}

impl Progress {
    fn show(&self, callback: Option<&Bound<'_, PyAny>>) -> PyResult<()> {
        let phase = lock(&self.phase).clone();
        let Some((callback, (number, label, total))) = callback.zip(phase) else { return Ok(()) };
        callback.call1((number, label, self.done.load(Relaxed), total)).map(drop)
    }
}

fn exception(py: Python<'_>, Failure { message, cause }: Failure) -> PyResult<PyErr> {
    let class = match &cause {
        Some(Error::Usage(_)) => "UsageError",
        Some(Error::Source { .. }) => "SourceError",
        Some(Error::Unsupported { .. }) => "UnsupportedError",
        Some(Error::Budget { .. } | Error::Scratch { .. }) => "BudgetError",
        Some(Error::Destination { .. }) => "DestinationError",
        Some(Error::Io { cause, .. }) if cause.kind() == std::io::ErrorKind::NotFound => "NotFoundError",
        Some(Error::Io { .. }) => "StorageError",
        Some(Error::Differs { .. }) => "VerificationError",
        _ => "ZarrsmithError",
    };
    Ok(PyErr::from_value(py.import("zarrsmith.errors")?.getattr(class)?.call1((message,))?))
}

/// Runs a command line without the GIL, and gives its JSON document and its warnings.
#[pyfunction]
fn call(
    py: Python<'_>,
    words: Vec<OsString>,
    variables: BTreeMap<String, String>,
    on_progress: Option<Bound<'_, PyAny>>,
) -> PyResult<(String, Vec<String>)> {
    machine::tighten_allocator();
    let progress = Arc::<Progress>::default();
    let host = Host {
        variables,
        resident_bytes: machine::resident_bytes(),
        cancelled: progress.is_cancelled.clone(),
    };
    let (observer, caller, is_over) = (progress.clone(), thread::current(), Arc::<AtomicBool>::default());
    let ended = is_over.clone();
    let worker = thread::Builder::new().stack_size(STACK_BYTES).spawn(move || {
        let outcome = zarrsmith::call(words, host, observer);
        ended.store(true, Relaxed);
        caller.unpark();
        outcome
    })?;
    let mut raised = Ok(());
    while !is_over.load(Relaxed) && !worker.is_finished() {
        py.detach(|| thread::park_timeout(TICK));
        // The work has to stop in good order before the exception goes on.
        raised = raised.and_then(|()| py.check_signals()).and_then(|()| progress.show(on_progress.as_ref()));
        progress.is_cancelled.store(raised.is_err(), Relaxed);
    }
    let outcome = py.detach(|| worker.join()).unwrap_or_else(|panic| std::panic::resume_unwind(panic));
    raised?;
    outcome.or_else(|failure| Err(exception(py, failure)?))
}

/// Runs a command line as the binary does, and gives its exit status.
#[pyfunction]
fn main(py: Python<'_>, words: Vec<OsString>) -> u8 {
    py.detach(|| zarrsmith::main(words))
}

/// The long options of a subcommand, each with whether it takes a value.
#[pyfunction]
fn options_of(subcommand: &str) -> BTreeMap<String, bool> {
    zarrsmith::options_of(subcommand)
}

#[pymodule]
fn _native(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add("__version__", env!("CARGO_PKG_VERSION"))?;
    module.add_function(wrap_pyfunction!(call, module)?)?;
    module.add_function(wrap_pyfunction!(main, module)?)?;
    module.add_function(wrap_pyfunction!(options_of, module)?)
}
