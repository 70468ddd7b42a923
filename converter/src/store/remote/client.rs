//! Requests to one bucket or server: a bounded number at a time, each retried with backoff.

use std::hash::{BuildHasher, RandomState};
use std::io;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, OnceLock};
use std::time::{Duration, Instant};

use object_store::ObjectStore;
use object_store::client::HttpErrorKind;
use rustix::process::{Resource, getrlimit};
use tokio::runtime::{Builder, Runtime};
use tokio::sync::Semaphore;

use super::RemoteOptions;
use super::address::{Address, Root};
use super::answer::with_refusal;
use super::connect::{Backend, Bucket};
use super::failure::Failure;
use super::web::Session;
use crate::{Error, Result, lock, machine};

const FIRST_PAUSE: Duration = Duration::from_millis(100);
const LONGEST_PAUSE: Duration = Duration::from_secs(15);
/// A server that asks for a longer wait with `Retry-After` is given up.
const LONGEST_ASKED_PAUSE: Duration = Duration::from_secs(300);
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
    pub forbidden_is_absent: bool,
    backend: Backend,
    /// Takes the backend's place once S3 has named the bucket's own region.
    relocated: OnceLock<Backend>,
    /// Until when the server has asked to be left alone. That holds for all requests.
    paused_until: Mutex<Instant>,
    requests: Semaphore,
    retries: u32,
    has_answered: AtomicBool,
    is_down: AtomicBool,
    cancelled: Arc<AtomicBool>,
}

impl Client {
    pub fn new(address: &Address, options: &RemoteOptions, session: &Arc<Session>) -> Result<Arc<Self>> {
        let backend = Backend::new(&address.root, options, session);
        let backend = backend.map_err(|problem| Error::Usage(format!("{}: {problem}.", address.shown)))?;
        let runtime = runtime().map_err(Error::io("reach", &address.shown))?;
        let allowed = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX) / DESCRIPTORS_PER_REQUEST;
        let most_requests =
            allowed.min(options.most_requests.min(RemoteOptions::MOST_REQUESTS) as u64).max(1);
        Ok(Arc::new(Self {
            root: address.root.clone(),
            runtime,
            most_requests: most_requests as usize,
            forbidden_is_absent: options.forbidden_is_absent,
            backend,
            relocated: OnceLock::new(),
            paused_until: Mutex::new(Instant::now()),
            requests: Semaphore::new(most_requests as usize),
            retries: options.retries,
            has_answered: AtomicBool::new(false),
            is_down: AtomicBool::new(false),
            cancelled: options.cancelled.clone(),
        }))
    }

    fn backend(&self) -> &Backend {
        self.relocated.get().unwrap_or(&self.backend)
    }

    /// To be called for each attempt, as the region may have changed.
    pub fn objects(&self) -> &dyn ObjectStore {
        &*self.backend().objects
    }

    /// Fails for a web server.
    pub fn bucket(&self) -> io::Result<&dyn Bucket> {
        let problem = "over HTTP, objects can be read but neither listed nor written";
        self.backend().bucket.as_deref().ok_or_else(|| io::Error::new(io::ErrorKind::Unsupported, problem))
    }

    /// [`Self::bucket`] for each attempt.
    pub fn bucket_each_time<'a>(&'a self) -> io::Result<impl Fn() -> &'a dyn Bucket> {
        let first = self.bucket()?;
        Ok(move || self.bucket().unwrap_or(first))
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
        let (mut attempts, mut has_renewed) = (0, false);
        loop {
            let permit = if takes_turn { Some(self.requests.acquire().await) } else { None };
            if takes_turn {
                self.wait_as_asked().await;
            }
            let (began, was_relocated) = (Instant::now(), self.relocated.get().is_some());
            let (outcome, refusal) = with_refusal(attempt()).await;
            let outcome = outcome.map_err(|error| Failure::new(&error, refusal, &self.backend.secrets));
            if let Err(failure) = &outcome {
                self.heed_retry_after(failure);
                if !was_relocated && self.relocate(failure) {
                    continue;
                }
                // The answer to a HEAD request has no code.
                let is_expired = failure.status() == Some(400)
                    && ["ExpiredToken", "TokenRefreshRequired", ""].contains(&failure.code());
                if let Some(account) = self.backend.account.as_ref().filter(|_| is_expired && !has_renewed) {
                    account.expire(began).await;
                    has_renewed = true;
                    continue;
                }
            }
            drop(permit);
            attempts += 1;
            let failure = match outcome {
                Err(failure) if failure.is_passing() => failure,
                settled => {
                    self.has_answered.store(true, Ordering::Relaxed);
                    self.is_down.store(false, Ordering::Relaxed);
                    return settled;
                }
            };
            let asked = failure.retry_after().unwrap_or_default();
            if asked > LONGEST_ASKED_PAUSE {
                return Err(failure.adding(&format!(", and asks to try again in {} s", asked.as_secs())));
            }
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
            if !asked.is_zero() && !self.wait_as_asked().await {
                return Err(failure.adding(", and the wait that it asks for was interrupted"));
            }
        }
    }

    /// Waits until the server takes requests again. False if the run is cancelled before that.
    async fn wait_as_asked(&self) -> bool {
        let rest = || lock(&self.paused_until).checked_duration_since(Instant::now());
        while let Some(rest) = rest() {
            if self.cancelled.load(Ordering::Relaxed) {
                return false;
            }
            tokio::time::sleep(rest.min(FIRST_PAUSE)).await;
        }
        true
    }

    fn heed_retry_after(&self, failure: &Failure) {
        if let Some(pause) =
            failure.retry_after().filter(|it| failure.is_passing() && *it <= LONGEST_ASKED_PAUSE)
        {
            let mut until = lock(&self.paused_until);
            *until = (Instant::now() + pause).max(*until);
        }
    }

    /// Moves to the region that `failure` names, and tells whether the request is worth making there.
    fn relocate(&self, failure: &Failure) -> bool {
        let refusal = failure.refusal.as_ref().filter(|it| matches!(it.status.as_u16(), 301 | 307 | 400));
        let Some(region) = refusal.and_then(|it| it.region.as_deref()) else { return false };
        if self.relocated.get().is_none()
            && let Some(backend) = self.backend.in_region(region)
        {
            let _ = self.relocated.set(backend);
        }
        self.relocated.get().is_some()
    }
}

/// Takes "no such object" for an answer.
pub fn unless_absent<T>(outcome: Result<T, Failure>) -> Result<Option<T>, Failure> {
    match outcome {
        Err(failure) if failure.is_absence() => Ok(None),
        other => other.map(Some),
    }
}
