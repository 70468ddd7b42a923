//! The native half of the Python package: it reads keywords as the library's requests, and runs those.

mod xarray;

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex, PoisonError};
use std::thread;
use std::time::Duration;

use pyo3::prelude::*;
use xarray::XarraySource;
use zarrsmith_bench::request::{AdviseRequest, BenchRequest};
use zarrsmith_converter::{
    AppendRequest, Context, ConvertRequest, DiffRequest, Error, ErrorReport, FinishRequest, InspectRequest,
    LogRequest, ManifestRequest, Observer, PlanRequest, Report, Request, ResetRequest, Result, RunRequest,
    Source, SyncRequest, Traffic, UpdateRequest, VerifyRequest,
};

/// How often signals are looked for and progress is shown.
const TICK: Duration = Duration::from_millis(100);
/// The stack size of a main thread, for which the limits on nesting were chosen.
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
        let mut phase = self.phase.lock().unwrap_or_else(PoisonError::into_inner);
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
        let phase = self.phase.lock().unwrap_or_else(PoisonError::into_inner).clone();
        let Some((callback, (number, label, total))) = callback.zip(phase) else { return Ok(()) };
        callback.call1((number, label, self.done.load(Relaxed), total)).map(drop)
    }
}

/// What the command's `--json` prints.
#[derive(serde::Serialize)]
struct Document<'a, T> {
    #[serde(flatten)]
    report: &'a T,
    #[serde(skip_serializing_if = "Option::is_none")]
    fetched: Option<Traffic>,
}

/// A report as JSON, and what is to be issued as warnings.
type Answer = (String, Vec<String>);

fn answer<R: Request>(keywords: &str, context: &Context<'_>) -> Result<Answer> {
    // Python spells the bytes of a name that is not UTF-8 as lone surrogates, which this refuses.
    let keywords = serde_json::from_str(keywords)
        .map_err(|_| Error::Usage("a path or an option is not valid UTF-8. Rename it.".into()))?;
    let report = R::from_keywords(keywords)?.run(context)?;
    let fetched = Some(context.traffic.read()).filter(|it| it.requests > 0);
    let document = serde_json::to_string(&Document { report: &report, fetched })
        .map_err(|it| Error::io("write", "the report")(it.into()))?;
    Ok((document, [report.warnings(), report.notes()].concat()))
}

fn dispatch(operation: &str, keywords: &str, context: &Context<'_>) -> Result<Answer> {
    match operation {
        "advise" => answer::<AdviseRequest>(keywords, context),
        "append" => answer::<AppendRequest>(keywords, context),
        "bench" => answer::<BenchRequest>(keywords, context),
        "convert" => answer::<ConvertRequest>(keywords, context),
        "diff" => answer::<DiffRequest>(keywords, context),
        "finish" => answer::<FinishRequest>(keywords, context),
        "inspect" => answer::<InspectRequest>(keywords, context),
        "log" => answer::<LogRequest>(keywords, context),
        "manifest" => answer::<ManifestRequest>(keywords, context),
        "plan" => answer::<PlanRequest>(keywords, context),
        "reset" => answer::<ResetRequest>(keywords, context),
        "run" => answer::<RunRequest>(keywords, context),
        "sync" => answer::<SyncRequest>(keywords, context),
        "update" => answer::<UpdateRequest>(keywords, context),
        "verify" => answer::<VerifyRequest>(keywords, context),
        _ => Err(Error::Usage(format!("there is no operation {operation:?}."))),
    }
}

fn exception(py: Python<'_>, error: &Error) -> PyResult<PyErr> {
    let document = serde_json::json!(ErrorReport::from(error)).to_string();
    Ok(PyErr::from_value(py.import("zarrsmith.errors")?.call_method1("_from_json", (document,))?))
}

/// Runs the request that `keywords`, a JSON object, make for `operation`. The GIL is released meanwhile.
#[pyfunction]
#[pyo3(signature = (operation, keywords, variables, on_progress, datasets = Vec::new()))]
fn run(
    py: Python<'_>,
    operation: String,
    keywords: String,
    variables: BTreeMap<String, String>,
    on_progress: Option<Bound<'_, PyAny>>,
    datasets: Vec<Bound<'_, PyAny>>,
) -> PyResult<Answer> {
    let datasets =
        datasets.iter().map(|it| XarraySource::new(it).map(Arc::new)).collect::<PyResult<Vec<_>>>()?;
    let preopened = datasets.iter().map(|it| it.clone() as Arc<dyn Source>).collect();
    let progress = Arc::<Progress>::default();
    let (observer, caller, is_over) = (progress.clone(), thread::current(), Arc::<AtomicBool>::default());
    let ended = is_over.clone();
    let worker = thread::Builder::new().stack_size(STACK_BYTES).spawn(move || {
        let cancelled = observer.is_cancelled.clone();
        let context =
            Context { observer: &*observer, cancelled, variables, preopened, ..Context::embedded() };
        let outcome = dispatch(&operation, &keywords, &context);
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
    outcome.or_else(|error| {
        let exception = exception(py, &error)?;
        exception.set_cause(py, datasets.iter().find_map(|it| it.raised()).map(|it| it.clone_ref(py)));
        Err(exception)
    })
}

/// Runs a command line as the binary does, and gives its exit status.
#[pyfunction]
fn main(py: Python<'_>, words: Vec<OsString>) -> u8 {
    py.detach(|| zarrsmith::main(words))
}

/// Sets the command that starts a worker process, which must call [`serve_as_worker`].
#[pyfunction]
fn set_worker_command(program: OsString, arguments: Vec<OsString>) {
    zarrsmith_converter::set_worker_command(program, arguments);
}

/// Turns this interpreter into a worker process. It does not return.
#[pyfunction]
fn serve_as_worker() {
    zarrsmith_converter::serve_as_worker()
}

#[pymodule]
fn _native(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add("__version__", env!("CARGO_PKG_VERSION"))?;
    module.add_function(wrap_pyfunction!(run, module)?)?;
    module.add_function(wrap_pyfunction!(set_worker_command, module)?)?;
    module.add_function(wrap_pyfunction!(serve_as_worker, module)?)?;
    module.add_function(wrap_pyfunction!(main, module)?)
}
