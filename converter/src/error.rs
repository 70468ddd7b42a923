//! The one error type. Every message names the file, the variable where there is one, and the remedy.

mod finding;
mod kind;

use std::fmt::Display;
use std::io;

use finding::sentence;
pub use finding::{Finding, shown};
pub use kind::ErrorKind;

/// Names that are less alike than this, from 0 to 1, are no slip of the keyboard.
const LEAST_LIKENESS: f64 = 0.6;

/// A result with this crate's [`Error`].
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a run stopped.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The options are malformed, or contradict each other.
    #[error("{0}")]
    Usage(String),
    /// The options do not suit a file or a variable: they name something that it lacks, for example.
    #[error("{}{message}", file.as_ref().map(|it| format!("{it}: ")).unwrap_or_default())]
    Inapplicable { file: Option<String>, variable: Option<String>, message: String },
    /// A source is damaged, or is not what it claims to be.
    #[error(
        "{file}: {}. {remedy}",
        variable.as_ref().map_or(problem.clone(), |name| sentence(&format!("variable {name}"), problem))
    )]
    Source { file: String, variable: Option<String>, problem: String, remedy: String },
    /// Some variables have no Zarr form.
    #[error(
        "{file}: these variables cannot be converted:\n{}Pass --skip-unsupported to leave them out, or choose with --vars or --drop.",
        variables.iter().map(|v| format!("  {v}\n")).collect::<String>()
    )]
    Unsupported { file: String, variables: Vec<Finding> },
    /// No plan fits the memory budget. With an empty `variable`, the file's metadata does not.
    #[error(
        "{file}: {} a memory budget of {}. Pass at least --memory {}MiB{}.",
        match variable.as_str() {
            "" => "its metadata (variables, attributes or long strings) does not fit".into(),
            name => format!("variable {name} cannot be processed within"),
        },
        bytesize::ByteSize(*budget),
        needed.div_ceil(1 << 20),
        if variable.is_empty() { "" } else { ", or choose smaller chunks" }
    )]
    Budget { file: String, variable: String, budget: u64, needed: u64 },
    /// The only plan that ends in reasonable time needs more scratch space than there is.
    #[error(
        "{file}: variable {variable} needs {} of scratch space, and {} is free. Name a larger disk with --scratch, or pass more --memory.",
        bytesize::ByteSize(*needed), bytesize::ByteSize(*free)
    )]
    Scratch { file: String, variable: String, free: u64, needed: u64 },
    /// The destination may not be written.
    #[error("{location}: {problem}. {remedy}")]
    Destination { location: String, problem: String, remedy: String },
    /// The operating system or the network refused.
    #[error("cannot {action} {location}: {cause}. {}", io_remedy(cause))]
    Io { action: &'static str, location: String, cause: io::Error },
    /// The store that was just written differs from its source.
    #[error(
        "{location} differs from its source: {first}. Convert again with --reader library, and report this."
    )]
    Differs { location: String, variable: Option<String>, first: String },
    /// The caller asked the run to stop.
    #[error("interrupted")]
    Cancelled,
    /// `cause` has stopped a write part of the way, and `advice` says how to go on.
    #[error("{cause}\n{advice}")]
    Unfinished { cause: Box<Error>, advice: String },
}

fn io_remedy(cause: &io::Error) -> &'static str {
    match cause.kind() {
        io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded | io::ErrorKind::FileTooLarge => {
            "Free some space, or choose another disk."
        }
        io::ErrorKind::NotFound => "Check the path.",
        io::ErrorKind::PermissionDenied | io::ErrorKind::ReadOnlyFilesystem => "Check its permissions.",
        io::ErrorKind::OutOfMemory => "Pass a smaller --memory.",
        _ => "Check the path and the disk or server behind it, and try again.",
    }
}

impl Error {
    /// For `map_err`: an I/O failure with what was being done, and to what.
    pub fn io(action: &'static str, location: impl Display) -> impl FnOnce(io::Error) -> Self {
        move |cause| Self::Io { action, location: location.to_string(), cause }
    }

    /// A usage error for a name that does not exist, suggesting the nearest one that does.
    pub fn unknown_name<'a>(
        kind: &str,
        name: &str,
        flag: &str,
        known: impl IntoIterator<Item = &'a str>,
    ) -> Self {
        let wanted = name.to_lowercase();
        let likeness = |other: &str| {
            let leaf = other.rsplit('/').next().unwrap_or(other);
            [other, leaf]
                .map(|text| strsim::jaro_winkler(&wanted, &text.to_lowercase()))
                .into_iter()
                .fold(0.0, f64::max)
        };
        let nearest = known.into_iter().min_by(|a, b| likeness(b).total_cmp(&likeness(a)));
        let hint = nearest.filter(|it| likeness(it) > LEAST_LIKENESS);
        let hint = hint.map(|nearest| format!(" Did you mean {nearest:?}?")).unwrap_or_default();
        Self::Inapplicable {
            file: None,
            variable: (kind.starts_with("variable") || kind == "coordinate").then(|| name.to_owned()),
            message: format!(
                "{flag}: there is no {kind} {name:?}.{hint} `zarrsmith inspect` lists them all."
            ),
        }
    }

    /// Names the file that a usage error is about.
    #[must_use]
    pub fn about(self, file: &str) -> Self {
        let file = Some(file.to_owned());
        match self {
            Self::Usage(message) => Self::Inapplicable { file, variable: None, message },
            Self::Inapplicable { file: None, variable, message } => {
                Self::Inapplicable { file, variable, message }
            }
            other => other,
        }
    }

    /// Names the flag that a usage error is about.
    #[must_use]
    pub fn of_flag(self, flag: &str) -> Self {
        match self {
            Self::Usage(message) => Self::Usage(format!("{flag}: {message}")),
            other => other,
        }
    }

    /// Adds a line on how to complete the work that this error has stopped.
    #[must_use]
    pub fn advising(self, advice: impl Display) -> Self {
        Self::Unfinished { cause: Box::new(self), advice: advice.to_string() }
    }
}

/// A file, or a variable in one, for the errors that reading it may raise.
#[derive(Clone, Debug)]
pub struct Place {
    file: String,
    variable: Option<String>,
}

impl Place {
    /// The file as a whole.
    pub fn file(file: impl Display) -> Self {
        Self { file: file.to_string(), variable: None }
    }

    /// One variable of this file.
    #[must_use]
    pub fn variable(&self, path: &str) -> Self {
        Self { file: self.file.clone(), variable: Some(path.to_owned()) }
    }

    /// An error here, with its own remedy.
    pub fn error(&self, problem: impl Display, remedy: &str) -> Error {
        let Self { file, variable } = self.clone();
        Error::Source { file, variable, problem: problem.to_string(), remedy: remedy.to_owned() }
    }

    /// An error for a read that failed. Only an early end is the file's own fault.
    pub fn unreadable(&self, cause: io::Error) -> Error {
        match cause.kind() {
            io::ErrorKind::UnexpectedEof => self.error("the file is cut off", "Download or copy it again."),
            _ => Error::io("read", &self.file)(cause),
        }
    }

    /// An error for bytes that are not what the format demands.
    pub fn damaged(&self, problem: impl Display) -> Error {
        let remedy = match self.variable {
            Some(_) => "It looks damaged: get a fresh copy, or leave the variable out with --drop.",
            None => "It looks damaged: get a fresh copy.",
        };
        self.error(problem, remedy)
    }
}
