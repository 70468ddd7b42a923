//! Everything that reaches the terminal: results, warnings, errors and progress; and Ctrl-C, which comes from it.

use std::ffi::OsString;
use std::fmt::Display;
use std::io::{self, Write};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use indicatif::{ProgressBar, ProgressDrawTarget, ProgressStyle};
use serde::Serialize;
use signal_hook::consts::{SIGINT, SIGTERM, SIGXFSZ};
use zarrsmith_converter::{
    Context, Error, ErrorKind, ErrorReport, Observer, Report, Request, Result, Traffic, TrafficMeter,
};

use crate::print::table::{counted, size};

const BAR: &str = "{msg} {wide_bar} {percent:>3}%  {decimal_bytes_per_sec}  {eta} left";

/// The exit status.
pub enum Status {
    Done = 0,
    /// Or different.
    Failed = 1,
    WrongUsage = 2,
}

/// How a subcommand speaks. It is also the [`Observer`] that shows progress and reports Ctrl-C.
pub struct Output {
    /// The command line, from the program on.
    pub words: Vec<OsString>,
    pub json: bool,
    pub quiet: bool,
    bar: ProgressBar,
    has_started: AtomicBool,
    interrupted: Arc<AtomicBool>,
    traffic: Arc<TrafficMeter>,
}

/// What `--json` prints.
#[derive(Serialize)]
struct Document<'a, T> {
    #[serde(flatten)]
    report: &'a T,
    #[serde(skip_serializing_if = "Option::is_none")]
    fetched: Option<Traffic>,
}

impl Output {
    pub fn new(words: Vec<OsString>, json: bool, quiet: bool) -> Self {
        // With a handler, a limit on file sizes is an error like a full disk, and not the end of the process.
        let _ = signal_hook::flag::register(SIGXFSZ, Arc::default());
        let bar = ProgressBar::hidden()
            .with_style(ProgressStyle::with_template(BAR).unwrap_or_else(|_| ProgressStyle::default_bar()));
        Self {
            words,
            json,
            quiet,
            bar,
            has_started: AtomicBool::new(false),
            interrupted: Arc::default(),
            traffic: Arc::default(),
        }
    }

    /// Runs a request, and prints its warnings. The first Ctrl-C stops the work in good order, and the second at once.
    pub fn run<R: Request>(&self, request: &R) -> Result<R::Report> {
        for signal in [SIGINT, SIGTERM] {
            let _ = signal_hook::flag::register_conditional_shutdown(signal, 1, self.interrupted.clone());
            let _ = signal_hook::flag::register(signal, self.interrupted.clone());
        }
        let report = request.run(&Context {
            observer: self,
            announce: &|line| self.note(line),
            cancelled: self.interrupted.clone(),
            traffic: self.traffic.clone(),
            ..Context::default()
        })?;
        report.warnings().iter().for_each(|warning| self.warn(warning));
        report.notes().iter().for_each(|note| self.note(&format!("warning: {note}")));
        Ok(report)
    }

    /// Prints what the user asked to see, as JSON or as `text`.
    pub fn answer(&self, value: &impl Serialize, text: impl FnOnce() -> String) -> Result<()> {
        self.bar.finish_and_clear();
        let fetched = Some(self.traffic.read()).filter(|it| it.requests > 0);
        let printed = if self.json {
            print_json(&Document { report: value, fetched })
        } else {
            // The last line stays the last: it may be a command to paste.
            let traffic = fetched
                .filter(|_| !self.quiet)
                .map(|it| format!("Fetched {} in {}.\n", size(it.bytes), counted(it.requests, "request")));
            print(&printable(&(traffic.unwrap_or_default() + &text())))
        };
        printed.map_err(Error::io("write", "the standard output"))
    }

    /// Like [`Self::answer`], but `--quiet` drops the text.
    pub fn summary(&self, value: &impl Serialize, text: impl FnOnce() -> String) -> Result<()> {
        self.answer(value, || if self.quiet { String::new() } else { text() })
    }

    /// Prints a line of progress, unless `--quiet`.
    fn note(&self, line: &str) {
        if !self.quiet {
            self.bar.suspend(|| _ = writeln!(io::stderr(), "{}", printable(line)));
        }
    }

    /// Prints a warning, also under `--quiet`.
    pub fn warn(&self, warning: impl Display) {
        self.bar.suspend(|| _ = writeln!(io::stderr(), "warning: {}", printable(&warning.to_string())));
    }

    /// Prints an error, and gives its exit status.
    pub fn fail(&self, error: &Error) -> Status {
        self.bar.finish_and_clear();
        let report = ErrorReport::from(error);
        let _ = writeln!(io::stderr(), "error: {}", printable(&report.message));
        if self.json {
            let _ = print_json(&report);
        }
        if report.kind == ErrorKind::Usage { Status::WrongUsage } else { Status::Failed }
    }
}

impl Observer for Output {
    fn start(&self, label: &str, total_bytes: u64) {
        if !self.has_started.swap(true, Ordering::Relaxed) && !self.quiet {
            self.bar.set_draw_target(ProgressDrawTarget::stderr());
            self.bar.enable_steady_tick(Duration::from_millis(100));
        }
        self.bar.reset();
        self.bar.set_length(total_bytes);
        self.bar.set_message(printable(label));
    }

    fn advance(&self, bytes: u64) {
        self.bar.inc(bytes);
    }

    fn cancelled(&self) -> bool {
        self.interrupted.load(Ordering::Relaxed)
    }
}

/// Names and attributes come from strangers' files, and must not steer the terminal.
fn printable(text: &str) -> String {
    let escape = |it: char| {
        if it.is_control() && it != '\n' && it != '\t' { it.escape_default().to_string() } else { it.into() }
    };
    text.chars().map(escape).collect()
}

fn print(text: &str) -> io::Result<()> {
    // `zarrsmith inspect big.nc | head` is no failure.
    io::stdout()
        .write_all(text.as_bytes())
        .or_else(|it| if it.kind() == io::ErrorKind::BrokenPipe { Ok(()) } else { Err(it) })
}

pub fn print_json(value: &impl Serialize) -> io::Result<()> {
    print(&(serde_json::to_string_pretty(value)? + "\n"))
}
