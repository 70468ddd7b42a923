//! The worker processes in which HDF5 and netCDF-C run.
//!
//! HDF5 has one lock for the whole process, and a damaged file can crash it or make it loop for ever. With a process
//! for each calling thread it uses every core, and its failures become errors.

mod parent;
pub(super) mod protocol;
mod server;

use std::ffi::OsString;
use std::io::{self, BufReader, ErrorKind, Read, Write};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Child, Command, Stdio};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, OnceLock};
use std::time::Duration;

pub(super) use parent::ParentFile;
use protocol::{ArrayAddress, Reply, Request};
pub use server::serve_as_worker;

use super::remote::RemoteFile;
use super::watchdog;
use crate::error::Place;
use crate::machine::CountedProcess;
use crate::{Error, lock};

/// How often a thread that waits for a worker looks whether the run is cancelled.
const CANCEL_INTERVAL: Duration = Duration::from_millis(100);
/// How many workers stay when no array is being read. A plan's reserve covers them.
pub(super) const SPARE_WORKERS: usize = 4;

static COMMAND: OnceLock<(OsString, Vec<OsString>)> = OnceLock::new();

/// Sets the command that starts a worker, which must call [`serve_as_worker`]. The first call counts.
///
/// Only a shared library, such as the Python module, needs this. A program starts itself as its worker.
pub fn set_worker_command(program: OsString, arguments: Vec<OsString>) {
    COMMAND.get_or_init(|| (program, arguments));
}

/// Workers, which start when they are needed and end with the pool.
pub(super) struct WorkerPool {
    state: Mutex<State>,
    cancelled: Arc<AtomicBool>,
}

#[derive(Default)]
struct State {
    /// The most recently used last.
    idle: Vec<Worker>,
    open_readers: usize,
    last_reader: u64,
}

/// Why a worker gave no answer.
pub(super) enum WorkerError {
    Cancelled,
    NotStarted(io::Error),
    OutOfMemory,
    Stuck,
    Signalled(i32),
    Disconnected(String),
}

impl WorkerPool {
    /// Once `cancelled` is set, no thread waits for a worker any more.
    pub fn new(cancelled: Arc<AtomicBool>) -> Self {
        Self { state: Mutex::default(), cancelled }
    }

    /// Lends a worker to `talk`, which must read every reply. If that fails, the worker is ended.
    ///
    /// With a reader's number and address, the worker has that array open. Without, it has none.
    pub fn with_worker<T>(
        &self,
        array: Option<(u64, &ArrayAddress)>,
        talk: impl FnOnce(&mut Worker) -> io::Result<T>,
    ) -> Result<T, WorkerError> {
        let reader = array.map(|(reader, _)| reader);
        let idle = {
            let idle = &mut lock(&self.state).idle;
            let holding = |reader| idle.iter().rposition(|it| it.reader == reader);
            let best = holding(reader).or(holding(None)).or(idle.len().checked_sub(1));
            best.map(|position| idle.remove(position))
        };
        let mut worker = idle
            .map_or_else(|| Worker::start(self.cancelled.clone()), Ok)
            .map_err(WorkerError::NotStarted)?;
        let opened = match array.filter(|_| worker.reader != reader) {
            Some((_, address)) => worker.send(&Request::Open(Box::new(address.clone()))),
            None => Ok(()),
        };
        worker.reader = reader;
        match opened.and_then(|()| talk(&mut worker)) {
            Ok(answer) => {
                lock(&self.state).idle.push(worker);
                Ok(answer)
            }
            Err(_) if self.cancelled.load(Ordering::Relaxed) => Err(WorkerError::Cancelled),
            Err(error) => Err(worker.cause_of(&error)),
        }
    }

    /// Gives a number to a reader, which must end with [`Self::close_reader`].
    pub fn open_reader(&self) -> u64 {
        let mut state = lock(&self.state);
        state.open_readers += 1;
        state.last_reader += 1;
        state.last_reader
    }

    /// Frees the memory that workers hold for a reader.
    pub fn close_reader(&self, reader: u64) {
        let mut state = lock(&self.state);
        state.idle.retain_mut(|worker| {
            worker.reader.take_if(|it| *it == reader).is_none() || worker.send(&Request::Close).is_ok()
        });
        state.open_readers -= 1;
        if state.open_readers == 0 {
            drop(state);
            self.end_idle_workers(SPARE_WORKERS);
        }
    }

    /// Ends all idle workers but `keep`.
    pub fn end_idle_workers(&self, keep: usize) {
        let mut state = lock(&self.state);
        let count = state.idle.len().saturating_sub(keep);
        let ended: Vec<_> = state.idle.drain(..count).collect();
        // Ending a process takes a while, in which other threads want the lock.
        drop(state);
        drop(ended);
    }
}

/// One worker process, which ends when this is dropped. Reading gives the bytes that follow a reply.
pub(super) struct Worker {
    process: Child,
    counted: Option<CountedProcess>,
    socket: BufReader<UnixStream>,
    /// The reader whose array it has open.
    reader: Option<u64>,
    cancelled: Arc<AtomicBool>,
}

impl Worker {
    fn start(cancelled: Arc<AtomicBool>) -> io::Result<Self> {
        let (ours, theirs) = UnixStream::pair()?;
        ours.set_read_timeout(Some(CANCEL_INTERVAL))?;
        let mut command = Self::command()?;
        // In a group of its own, the terminal's Ctrl-C does not reach it and look like a crash.
        command.stdin(OwnedFd::from(theirs)).stdout(Stdio::null()).stderr(Stdio::null()).process_group(0);
        // Printing a backtrace would overwrite the errno that tells a failed allocation from a crash.
        let process = command.env_remove("RUST_BACKTRACE").spawn()?;
        let counted = Some(CountedProcess::new(process.id()));
        Ok(Self { process, counted, socket: BufReader::new(ours), reader: None, cancelled })
    }

    fn command() -> io::Result<Command> {
        if let Some((program, arguments)) = COMMAND.get() {
            let mut command = Command::new(program);
            command.args(arguments);
            return Ok(command);
        }
        // This link leads to the running program even after an upgrade has replaced its file.
        let program =
            if cfg!(target_os = "linux") { "/proc/self/exe".into() } else { std::env::current_exe()? };
        let mut command = Command::new(program);
        command.arg0("zarrsmith-hdf5").env(server::WORKER_VARIABLE, "1");
        Ok(command)
    }

    pub fn send(&mut self, request: &Request) -> io::Result<()> {
        protocol::send(self.socket.get_mut(), request)
    }

    pub fn receive(&mut self) -> io::Result<Reply> {
        protocol::receive(self)
    }

    /// The next reply that does not ask for bytes of `remote`.
    pub fn receive_serving(&mut self, remote: Option<&RemoteFile>) -> io::Result<Reply> {
        loop {
            match (self.receive()?, remote) {
                (Reply::Fetch { offset, length, .. }, Some(remote)) => {
                    remote
                        .serve(offset..offset.saturating_add(length), &mut || (), &mut |it| self.give(it))?;
                }
                (reply, _) => return Ok(reply),
            }
        }
    }

    /// Sends bytes that the worker has asked for.
    pub fn give(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.socket.get_mut().write_all(bytes)
    }

    fn end(&mut self) -> io::Result<std::process::ExitStatus> {
        self.counted = None;
        self.process.kill()?;
        self.process.wait()
    }

    /// Ends a worker with which talking has met `error`.
    fn cause_of(mut self, error: &io::Error) -> WorkerError {
        let has_hung_up = matches!(
            error.kind(),
            ErrorKind::UnexpectedEof | ErrorKind::BrokenPipe | ErrorKind::ConnectionReset
        );
        match self.end().ok().filter(|_| has_hung_up).map(|status| (status.code(), status.signal())) {
            Some((Some(watchdog::STUCK), _)) => WorkerError::Stuck,
            Some((Some(watchdog::OUT_OF_MEMORY), _)) => WorkerError::OutOfMemory,
            Some((Some(code @ watchdog::CRASHED..), _)) => WorkerError::Signalled(code - watchdog::CRASHED),
            Some((Some(code), _)) => WorkerError::Disconnected(format!("exit status {code}")),
            Some((_, Some(signal))) => WorkerError::Signalled(signal),
            _ => WorkerError::Disconnected(error.to_string()),
        }
    }
}

impl Read for Worker {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while !self.cancelled.load(Ordering::Relaxed) {
            match self.socket.read(buffer) {
                Err(error) if matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::TimedOut) => {}
                result => return result,
            }
        }
        Err(io::Error::other("the run is cancelled"))
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        // It only ever reads, so killing it loses nothing.
        let _ = self.end();
    }
}

/// The error for a reply that does not belong to the request.
pub(super) fn unexpected_reply() -> io::Error {
    io::Error::new(ErrorKind::InvalidData, "its reply makes no sense")
}

impl WorkerError {
    /// The error for a worker that was reading `place`.
    pub fn into_error(self, place: &Place) -> Error {
        const DAMAGED: &str = "It looks damaged: get a fresh copy. If other programs read it, report this.";
        match self {
            Self::Cancelled => Error::Cancelled,
            Self::NotStarted(cause) => place.error(
                format_args!("no worker process could be started to read it ({cause})"),
                "Pass fewer --threads, or raise the limits that `ulimit -a` shows.",
            ),
            Self::OutOfMemory => place.error(
                "reading it took more memory than there is",
                "It may be damaged: get a fresh copy. Otherwise check --memory against what the machine has.",
            ),
            Self::Stuck => place.error(
                format_args!(
                    "reading it made no progress in {} s of computing, so the library is in an endless loop",
                    watchdog::STUCK_SECONDS
                ),
                DAMAGED,
            ),
            Self::Signalled(libc::SIGKILL) => place.error(
                "the worker process that read it was killed",
                "If the system ran out of memory, pass a smaller --memory.",
            ),
            Self::Signalled(signal) => {
                place.error(format_args!("reading it ended in a crash (signal {signal})"), DAMAGED)
            }
            Self::Disconnected(cause) => place.error(
                format_args!("the worker process that read it failed ({cause})"),
                "If other programs read it, report this.",
            ),
        }
    }
}
