//! The Python process that runs `driver.py`, and the exchange of lines with it.

use std::fs::File;
use std::io::{BufRead, BufReader, Read, Seek, Write};
use std::path::Path;
use std::process::{Child, ChildStdin, Command, Stdio};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::time::Duration;

use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use zarrsmith_converter::{Error, Observer, Result};

use crate::answer::go_on;

const SCRIPT: &str = include_str!("driver.py");
/// How soon a wait for a reply notices an interruption.
const PATIENCE: Duration = Duration::from_millis(100);

/// What a method of the script returned, or the exception that it raised.
pub type Returned<T> = std::result::Result<T, String>;

/// Ends when it is dropped.
pub struct Process {
    python: String,
    child: Child,
    requests: ChildStdin,
    replies: Receiver<Returned<Value>>,
    /// Its standard error, which tells why it has died.
    log: File,
}

impl Process {
    pub fn start(python: &Path) -> Result<Self> {
        let name = python.display().to_string();
        let (log, copy) = tempfile::tempfile()
            .and_then(|log| Ok((log.try_clone()?, log)))
            .map_err(Error::io("write", std::env::temp_dir().display()))?;
        let started = Command::new(python)
            .args(["-c", SCRIPT])
            // Otherwise a folder called `zarr` in the working directory would be imported.
            .env("PYTHONSAFEPATH", "1")
            .envs([("no_proxy", "127.0.0.1"), ("NO_PROXY", "127.0.0.1")])
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(copy)
            .spawn()
            .and_then(|mut child| {
                let pipes = child.stdin.take().zip(child.stdout.take());
                Ok((pipes.ok_or(std::io::ErrorKind::BrokenPipe)?, child))
            });
        let ((requests, output), child) = started.map_err(|cause| {
            Error::Usage(format!(
                "cannot run {name}: {cause}. Name your Python program with --python, or pass --client native, which needs none."
            ))
        })?;
        let (sender, replies) = mpsc::channel();
        std::thread::spawn(move || {
            // A wrapper script or a site's start-up file may print lines of its own.
            let lines = BufReader::new(output).split(b'\n').map_while(std::io::Result::ok);
            lines.filter_map(|line| serde_json::from_slice(&line).ok()).try_for_each(|it| sender.send(it))
        });
        Ok(Self { python: name, child, requests, replies, log })
    }

    /// Calls a `method` of the script's `Driver`, which can read `bytes` after its `arguments`.
    pub fn call<T: DeserializeOwned>(
        &mut self,
        method: &str,
        arguments: &Value,
        bytes: &[u8],
        observer: &dyn Observer,
    ) -> Result<Returned<T>> {
        let line = format!("{}\n", json!([method, arguments]));
        if self.requests.write_all(line.as_bytes()).and_then(|()| self.requests.write_all(bytes)).is_err() {
            return go_on(observer).and(Err(self.death()));
        }
        loop {
            match self.replies.recv_timeout(PATIENCE) {
                Ok(reply) => return Ok(reply.and_then(|it| T::deserialize(it).map_err(|it| it.to_string()))),
                Err(RecvTimeoutError::Timeout) => go_on(observer)?,
                Err(RecvTimeoutError::Disconnected) => return go_on(observer).and(Err(self.death())),
            }
        }
    }

    fn death(&mut self) -> Error {
        let status = self.end().map_or_else(|error| error.to_string(), |status| status.to_string());
        let mut log = Vec::new();
        let _ = self.log.rewind().and_then(|()| self.log.read_to_end(&mut log));
        let log = String::from_utf8_lossy(&log);
        let last = log.trim().lines().last().map(|line| format!(", saying {line:?}")).unwrap_or_default();
        Error::Destination {
            location: self.python.clone(),
            problem: format!("it ended before it had answered ({status}){last}"),
            remedy: "Check that --python names Python 3.11 or later, and that the queries fit in memory."
                .into(),
        }
    }

    fn end(&mut self) -> std::io::Result<std::process::ExitStatus> {
        self.child.kill().and_then(|()| self.child.wait())
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.end();
    }
}
