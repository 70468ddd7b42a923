//! What a failed request means, and what may be said of it.
//!
//! object_store keeps its error types private, so the status is read from the text. That text also quotes the
//! URL and the server's answer, which may echo keys and signatures; only the answer's code and message are kept.

use std::error::Error as _;
use std::io::{self, ErrorKind};

use object_store::client::{HttpError, HttpErrorKind};

use super::redact;

const STATUS_MARK: &str = "status code: ";
/// Bare words such as a one-letter password are not worth mangling a message for.
const SHORTEST_SECRET: usize = 4;

/// The last attempt at a request.
#[derive(Debug)]
pub struct Failure {
    pub status: Option<u16>,
    /// Set if there was no whole answer.
    pub transport: Option<HttpErrorKind>,
    kind: ErrorKind,
    /// The server's name for the error.
    code: String,
    message: String,
}

fn element<'a>(xml: &'a str, name: &str) -> Option<&'a str> {
    xml.split_once(&format!("<{name}>"))?.1.split(['<', '\n']).next()
}

impl Failure {
    pub fn new(error: &object_store::Error, secrets: &[String]) -> Self {
        let text = error.to_string();
        let causes: Vec<_> = std::iter::successors(error.source(), |&it| it.source()).collect();
        let transport = causes.iter().find_map(|it| it.downcast_ref::<HttpError>()).map(HttpError::kind);
        let status_line = text.split_once(STATUS_MARK).and_then(|(_, rest)| rest.split(':').next());
        let status = status_line.and_then(|line| line.get(..3)?.parse().ok());
        let code = element(&text, "Code").unwrap_or_default().to_owned();
        let kind = match (error, status) {
            (_, Some(416)) => ErrorKind::UnexpectedEof,
            (_, Some(401 | 403)) => ErrorKind::PermissionDenied,
            (_, Some(507)) => ErrorKind::StorageFull,
            // A 404 in any other variant may be a token service's.
            (object_store::Error::NotFound { .. }, None | Some(404)) => ErrorKind::NotFound,
            (object_store::Error::AlreadyExists { .. } | object_store::Error::Precondition { .. }, _)
            | (_, Some(412)) => ErrorKind::AlreadyExists,
            (object_store::Error::NotSupported { .. }, _) => ErrorKind::Unsupported,
            _ => ErrorKind::Other,
        };
        let mut message = match (status_line, causes.last()) {
            (Some(line), _) => match element(&text, "Message") {
                Some(said) => format!("the server answers {line} ({code}: {})", said.trim_end_matches('.')),
                None => format!("the server answers {line}"),
            },
            (None, Some(cause)) if transport.is_some() => format!("the connection failed ({cause})"),
            _ if !code.is_empty() => format!("the server answers {code}"),
            (None, Some(cause)) => cause.to_string(),
            (None, None) => text.clone(),
        };
        for secret in secrets.iter().filter(|it| it.len() >= SHORTEST_SECRET) {
            message = message.replace(secret, "***");
        }
        Self { status, transport, kind, code, message: redact(&message) }
    }

    /// Whether the same request may yet succeed.
    pub fn is_passing(&self) -> bool {
        // S3 may report the first two under status 200, once it has begun to answer.
        let codes = ["InternalError", "SlowDown", "RequestTimeout", "ConditionalRequestConflict"];
        self.transport.is_some()
            || matches!(self.status, Some(408 | 429 | 500 | 502..=504))
            || codes.contains(&&*self.code)
    }

    /// Whether the object is absent. A missing bucket has the same status, and must never read as fill.
    pub fn is_absence(&self) -> bool {
        (self.kind == ErrorKind::NotFound && ["", "NoSuchKey", "BlobNotFound"].contains(&&*self.code))
            || self.code == "NoSuchUpload"
    }

    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    /// Adds how often the request was made.
    pub fn after(mut self, attempts: u32) -> Self {
        if attempts > 1 {
            self.message += &format!(", after {attempts} attempts");
        }
        self
    }
}

impl From<Failure> for io::Error {
    fn from(failure: Failure) -> Self {
        // Error::Io gives a remedy for each kind, and a refusal by a server has other ones than a file's.
        let hint = match (failure.kind, failure.status) {
            (ErrorKind::PermissionDenied, _) => "; the credentials are wrong, expired or not enough",
            // S3 answers 301 without a location, for which object_store gives no status.
            (_, status) if status == Some(301) || failure.message.contains("redirect without LOCATION") => {
                "; AWS_REGION may be wrong"
            }
            _ if failure.message.contains("Content-Length Header missing") => {
                "; download the file, and convert the copy"
            }
            _ => "",
        };
        Self::new(failure.kind, failure.message + hint)
    }
}
