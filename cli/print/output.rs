//! Everything that reaches the terminal: results, warnings, errors and progress; and Ctrl-C, which comes from it.

use std::ffi::OsString;
use std::fmt::Display;
use std::io::{self, ErrorKind, Write};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use indicatif::{ProgressBar, ProgressDrawTarget, ProgressStyle};
use serde::Serialize;
use signal_hook::consts::{SIGINT, SIGTERM, SIGXFSZ};
use zarrsmith_converter::lock;
use zarrsmith_converter::store::redact;
use zarrsmith_converter::{Error, Observer};

use crate::guest::Guest;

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
    /// Takes the place of the terminal.
    guest: Option<Arc<Guest>>,
    pub json: bool,
    pub quiet: bool,
    bar: ProgressBar,
    has_started: AtomicBool,
    interrupted: Arc<AtomicBool>,
}

impl Output {
    pub fn terminal(words: Vec<OsString>, json: bool, quiet: bool) -> Self {
        // With a handler, a limit on file sizes is an error like a full disk, and not the end of the process.
        let _ = signal_hook::flag::register(SIGXFSZ, Arc::default());
        Self::new(words, None, json, quiet)
    }

    /// Prints nothing, and leaves signals alone.
    pub fn for_guest(words: Vec<OsString>, guest: Arc<Guest>) -> Self {
        Self::new(words, Some(guest), true, true)
    }

    fn new(words: Vec<OsString>, guest: Option<Arc<Guest>>, json: bool, quiet: bool) -> Self {
        let bar = ProgressBar::hidden()
            .with_style(ProgressStyle::with_template(BAR).unwrap_or_else(|_| ProgressStyle::default_bar()));
        Self {
            words,
            guest,
            json,
            quiet,
            bar,
            has_started: AtomicBool::new(false),
            interrupted: Arc::default(),
        }
    }

    /// From now on, the first Ctrl-C stops the work in good order, and the second at once.
    pub fn catch_interrupts(&self) {
        for signal in [SIGINT, SIGTERM].into_iter().filter(|_| self.guest.is_none()) {
            let _ = signal_hook::flag::register_conditional_shutdown(signal, 1, self.interrupted.clone());
            let _ = signal_hook::flag::register(signal, self.interrupted.clone());
        }
    }

    /// Whether any work has begun.
    pub fn has_started(&self) -> bool {
        self.has_started.load(Ordering::Relaxed)
    }

    /// Prints what the user asked to see, as JSON or as `text`.
    pub fn answer(&self, value: &impl Serialize, text: impl FnOnce() -> String) -> io::Result<()> {
        self.bar.finish_and_clear();
        match &self.guest {
            Some(guest) => *lock(&guest.document) = serde_json::to_string(value)?,
            None if self.json => print_json(value)?,
            None => print(&printable(&text()))?,
        }
        Ok(())
    }

    /// Like [`Self::answer`], but `--quiet` drops the text.
    pub fn summary(&self, value: &impl Serialize, text: impl FnOnce() -> String) -> io::Result<()> {
        self.answer(value, || if self.quiet { String::new() } else { text() })
    }

    /// Prints a line of progress, unless `--quiet`.
    pub fn note(&self, line: &str) {
        if !self.quiet {
            self.bar.suspend(|| _ = writeln!(io::stderr(), "{}", printable(line)));
        }
    }

    /// Prints a warning, also under `--quiet`.
    pub fn warn(&self, warning: impl Display) {
        if let Some(guest) = &self.guest {
            return lock(&guest.warnings).push(warning.to_string());
        }
        self.bar.suspend(|| _ = writeln!(io::stderr(), "warning: {}", printable(&warning.to_string())));
    }

    /// Prints an error, and gives its exit status.
    pub fn fail(&self, error: &anyhow::Error) -> Status {
        self.bar.finish_and_clear();
        let message = redact(&error.to_string());
        let _ = writeln!(io::stderr(), "error: {}", printable(&message));
        if self.json {
            let _ = print_json(&serde_json::json!({ "error": message }));
        }
        if matches!(error.downcast_ref(), Some(Error::Usage(_))) {
            Status::WrongUsage
        } else {
            Status::Failed
        }
    }
}

impl Observer for Output {
    fn start(&self, label: &str, total_bytes: u64) {
        if !self.has_started.swap(true, Ordering::Relaxed) && !self.quiet {
            self.bar.set_draw_target(ProgressDrawTarget::stderr());
            self.bar.enable_steady_tick(Duration::from_millis(100));
        }
        self.guest.iter().for_each(|it| it.observer.start(label, total_bytes));
        self.bar.reset();
        self.bar.set_length(total_bytes);
        self.bar.set_message(printable(label));
    }

    fn advance(&self, bytes: u64) {
        self.guest.iter().for_each(|it| it.observer.advance(bytes));
        self.bar.inc(bytes);
    }

    fn cancelled(&self) -> bool {
        self.interrupted.load(Ordering::Relaxed)
            || self.guest.as_ref().is_some_and(|it| it.observer.cancelled())
    }
}

/// `error` with a line about how to go on. Its kind can still be told.
pub fn with_advice(error: Error, advice: impl Display) -> anyhow::Error {
    let message = format!("{error}\n{advice}");
    anyhow::Error::new(error).context(message)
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
        .or_else(|it| if it.kind() == ErrorKind::BrokenPipe { Ok(()) } else { Err(it) })
}

pub fn print_json(value: &impl Serialize) -> io::Result<()> {
    print(&(serde_json::to_string_pretty(value)? + "\n"))
}
