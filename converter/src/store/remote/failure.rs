//! What a failed request means, and what may be said of it.
//!
//! object_store's error text quotes the URL, which may hold a signature, so only its innermost cause is kept.

use std::error::Error as _;
use std::io::{self, ErrorKind};
use std::time::Duration;

use object_store::client::{HttpError, HttpErrorKind};

use super::answer::Refusal;
use super::redact;
use crate::Error;

/// Bare words such as a one-letter password are not worth mangling a message for.
const SHORTEST_SECRET: usize = 4;

/// A failure that our own code below object_store has found.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{message}")]
pub struct Problem {
    pub kind: ErrorKind,
    pub message: String,
    /// Whether the same request may yet succeed.
    pub is_passing: bool,
}

impl Problem {
    pub fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        Self { kind, message: message.into(), is_passing: false }
    }

    pub fn other(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Other, message)
    }
}

impl From<Problem> for HttpError {
    fn from(problem: Problem) -> Self {
        Self::new(HttpErrorKind::Unknown, problem)
    }
}

/// The last attempt at a request.
#[derive(Debug)]
pub struct Failure {
    pub refusal: Option<Box<Refusal>>,
    /// Set if there was no whole answer.
    pub transport: Option<HttpErrorKind>,
    kind: ErrorKind,
    is_passing: bool,
    /// Whether a 403 came from the object's own server, and not from a token service.
    is_denied: bool,
    message: String,
}

/// The cause of an error for which [`may_hide_absence`] holds.
#[derive(Debug, thiserror::Error)]
#[error(
    "{0}. Either the credentials do not allow reading it, or it does not exist: S3 answers so for an absent object \
    unless you have the permission s3:ListBucket"
)]
struct ForbiddenOrAbsent(String);

/// Whether a read was refused in the way that S3 also answers for an absent object, if the bucket may not be listed.
pub fn may_hide_absence(error: &Error) -> bool {
    matches!(error, Error::Io { cause, .. } if cause.get_ref().is_some_and(|it| it.is::<ForbiddenOrAbsent>()))
}

impl Failure {
    /// `refusal` is the last answer, unless that was a success.
    pub fn new(error: &object_store::Error, refusal: Option<Refusal>, secrets: &[String]) -> Self {
        use object_store::Error::{AlreadyExists, NotFound, NotSupported, Precondition};
        let causes: Vec<_> = std::iter::successors(error.source(), |&it| it.source()).collect();
        let problem = causes.iter().find_map(|it| it.downcast_ref::<Problem>());
        let transport = causes.iter().find_map(|it| it.downcast_ref::<HttpError>()).map(HttpError::kind);
        let transport = transport.filter(|_| problem.is_none());
        let status = refusal.as_ref().map(|it| it.status.as_u16());
        let kind = match (error, status) {
            (_, Some(416)) => ErrorKind::UnexpectedEof,
            (_, Some(401 | 403)) => ErrorKind::PermissionDenied,
            (_, Some(507)) => ErrorKind::StorageFull,
            // A 404 in any other variant may be a token service's.
            (NotFound { .. }, Some(404)) => ErrorKind::NotFound,
            (AlreadyExists { .. } | Precondition { .. }, _) | (_, Some(412)) => ErrorKind::AlreadyExists,
            (NotSupported { .. }, _) => ErrorKind::Unsupported,
            _ => problem.map_or(ErrorKind::Other, |it| it.kind),
        };
        let mut message = match (&refusal, causes.last()) {
            (Some(Refusal { status, code, message: Some(said), .. }), _) => {
                format!("the server answers {status} ({code}: {})", said.trim_end_matches('.'))
            }
            (Some(Refusal { status, code, .. }), _) => {
                format!("the server answers {status} {code}").trim_end().into()
            }
            (None, Some(cause)) if transport.is_some() => format!("the connection failed ({cause})"),
            (None, Some(cause)) => cause.to_string(),
            (None, None) => error.to_string(),
        };
        for secret in secrets.iter().filter(|it| it.len() >= SHORTEST_SECRET) {
            message = message.replace(secret, "***");
        }
        let codes = ["InternalError", "SlowDown", "RequestTimeout", "ConditionalRequestConflict"];
        let is_passing = transport.is_some()
            || problem.is_some_and(|it| it.is_passing)
            || matches!(status, Some(408 | 429 | 500 | 502..=504))
            || refusal.as_ref().is_some_and(|it| codes.contains(&&*it.code));
        let is_denied = matches!(error, object_store::Error::PermissionDenied { .. });
        let refusal = refusal.map(Box::new);
        Self { refusal, transport, kind, is_passing, is_denied, message: redact(&message) }
    }

    pub fn status(&self) -> Option<u16> {
        self.refusal.as_ref().map(|it| it.status.as_u16())
    }

    /// The server's name for the error, or empty.
    pub fn code(&self) -> &str {
        self.refusal.as_ref().map_or("", |it| &it.code)
    }

    /// How long the server has asked us to wait.
    pub fn retry_after(&self) -> Option<Duration> {
        self.refusal.as_ref()?.retry_after
    }

    /// Whether the same request may yet succeed.
    pub fn is_passing(&self) -> bool {
        self.is_passing
    }

    /// Whether the object is absent. A missing bucket has the same status, and must never read as fill.
    pub fn is_absence(&self) -> bool {
        (self.kind == ErrorKind::NotFound && ["", "NoSuchKey", "BlobNotFound"].contains(&self.code()))
            || self.code() == "NoSuchUpload"
    }

    /// Whether this is a 403 that blames neither the key, nor the signature, nor their age.
    pub fn is_plain_403(&self) -> bool {
        self.is_denied && ["", "AccessDenied"].contains(&self.code()) && !self.message.contains("expired")
    }

    /// The error for a read that [`Self::is_plain_403`].
    pub fn into_forbidden_or_absent(self) -> io::Error {
        let advice = self.refusal.and_then(|it| it.advice).map(|it| format!("; {it}")).unwrap_or_default();
        io::Error::new(self.kind, ForbiddenOrAbsent(self.message + &advice))
    }

    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    /// Adds to the message.
    pub fn adding(mut self, words: &str) -> Self {
        self.message += words;
        self
    }

    /// Adds how often the request was made.
    pub fn after(self, attempts: u32) -> Self {
        if attempts > 1 { self.adding(&format!(", after {attempts} attempts")) } else { self }
    }
}

impl From<Failure> for io::Error {
    fn from(failure: Failure) -> Self {
        // Error::Io gives a remedy for each kind, and a refusal by a server has other ones than a file's.
        let hint = match (failure.refusal.as_ref().and_then(|it| it.advice.as_ref()), failure.status()) {
            (Some(advice), _) => format!("; {advice}"),
            (_, Some(401 | 403)) => "; the credentials are wrong, expired or not enough".into(),
            (_, Some(301)) => "; the endpoint or AWS_REGION may be wrong".into(),
            _ => String::new(),
        };
        Self::new(failure.kind, failure.message + &hint)
    }
}
