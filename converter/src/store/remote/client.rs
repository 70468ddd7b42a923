//! Requests to one bucket or server: a bounded number at a time, each retried with backoff.

use std::hash::{BuildHasher, RandomState};
use std::io;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use object_store::ObjectStore;
use object_store::client::HttpErrorKind;
use rustix::process::{Resource, getrlimit};
use tokio::runtime::{Builder, Runtime};
use tokio::sync::Semaphore;

use super::RemoteOptions;
use super::address::{Address, Root};
use super::connect::{Backend, Bucket};
use super::failure::Failure;
use crate::{Error, Result, lock, machine};

const FIRST_PAUSE: Duration = Duration::from_millis(100);
const LONGEST_PAUSE: Duration = Duration::from_secs(15);
/// The retries for a server that has never answered, or that has just outlasted another request's retries.
const FEW_RETRIES: u32 = 2;
/// These threads only move bytes to and from sockets: a request is signed by the thread that makes it.
const MOST_NETWORK_THREADS: usize = 4;
/// A source and a destination may each have their sockets, and files need descriptors too.
const DESCRIPTORS_PER_REQUEST: u64 = 6;

/// The runtime of this process. After a fork, as in Python's multiprocessing, the parent's has no threads.
fn runtime() -> io::Result<&'static Runtime> {
    static LATEST: Mutex<Option<(u32, &Runtime)>> = Mutex::new(None);
    let (mut latest, process) = (lock(&LATEST), std::process::id());
    if let Some((_, runtime)) = latest.filter(|(owner, _)| *owner == process) {
        return Ok(runtime);
    }
    let threads = machine::cores().min(MOST_NETWORK_THREADS);
    let runtime = Builder::new_multi_thread()
        .worker_threads(threads)
        .max_blocking_threads(threads)
        .enable_all()
        .build()?;
    Ok(latest.insert((process, Box::leak(Box::new(runtime)))).1)
}

pub struct Client {
    pub root: Root,
    pub runtime: &'static Runtime,
    pub most_requests: usize,
    backend: Backend,
    requests: Semaphore,
    retries: u32,
    has_answered: AtomicBool,
    is_down: AtomicBool,
}

impl Client {
    pub fn new(address: &Address, options: &RemoteOptions) -> Result<Arc<Self>> {
        let backend = Backend::new(&address.root, options);
        let backend = backend.map_err(|problem| Error::Usage(format!("{}: {problem}.", address.shown)))?;
        let runtime = runtime().map_err(Error::io("reach", &address.shown))?;
        let allowed = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX) / DESCRIPTORS_PER_REQUEST;
        let most_requests =
            allowed.min(options.most_requests.min(RemoteOptions::MOST_REQUESTS) as u64).max(1);
        Ok(Arc::new(Self {
            root: address.root.clone(),
            runtime,
            most_requests: most_requests as usize,
            backend,
            requests: Semaphore::new(most_requests as usize),
            retries: options.retries,
            has_answered: AtomicBool::new(false),
            is_down: AtomicBool::new(false),
        }))
    }

    pub fn objects(&self) -> &dyn ObjectStore {
        &*self.backend.objects
    }

    /// Fails for a web server.
    pub fn bucket(&self) -> io::Result<&dyn Bucket> {
        let problem = "over HTTP, objects can be read but neither listed nor written";
        self.backend.bucket.as_deref().ok_or_else(|| io::Error::new(io::ErrorKind::Unsupported, problem))
    }

    /// Repeats `attempt`, which includes reading the whole answer, until it succeeds or never will.
    pub async fn request<T, F>(&self, attempt: impl Fn() -> F) -> Result<T, Failure>
    where
        F: Future<Output = object_store::Result<T>>,
    {
        self.repeat(true, attempt).await
    }

    /// The same without waiting for a turn. It is for the lease, since a late renewal would look like a death.
    pub async fn urgent_request<T, F>(&self, attempt: impl Fn() -> F) -> Result<T, Failure>
    where
        F: Future<Output = object_store::Result<T>>,
    {
        self.repeat(false, attempt).await
    }

    async fn repeat<T, F>(&self, takes_turn: bool, attempt: impl Fn() -> F) -> Result<T, Failure>
    where
        F: Future<Output = object_store::Result<T>>,
    {
        let mut attempts = 0;
        loop {
            let outcome = {
                let _permit = if takes_turn { Some(self.requests.acquire().await) } else { None };
                attempt().await.map_err(|error| Failure::new(&error, &self.backend.secrets))
            };
            attempts += 1;
            let failure = match outcome {
                Err(failure) if failure.is_passing() => failure,
                settled => {
                    self.has_answered.store(true, Ordering::Relaxed);
                    self.is_down.store(false, Ordering::Relaxed);
                    return settled;
                }
            };
            let is_unreachable = failure.transport == Some(HttpErrorKind::Connect)
                && !self.has_answered.load(Ordering::Relaxed);
            let is_hopeless = is_unreachable || self.is_down.load(Ordering::Relaxed);
            if attempts > self.retries || (is_hopeless && attempts > FEW_RETRIES) {
                self.is_down.store(true, Ordering::Relaxed);
                return Err(failure.after(attempts));
            }
            // Chance keeps requests that failed together from coming back together.
            let chance = RandomState::new().hash_one(attempts) as f64 / u64::MAX as f64;
            let pause = FIRST_PAUSE.saturating_mul(2_u32.saturating_pow(attempts - 1)).min(LONGEST_PAUSE);
            tokio::time::sleep(pause.mul_f64(0.5 + chance)).await;
        }
    }
}

/// Takes "no such object" for an answer.
pub fn unless_absent<T>(outcome: Result<T, Failure>) -> Result<Option<T>, Failure> {
    match outcome {
        Err(failure) if failure.is_absence() => Ok(None),
        other => other.map(Some),
    }
}
