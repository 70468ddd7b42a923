//! AWS credentials and settings, found where AWS's own tools find them, and renewed before they expire.
//!
//! reqsign's default chain would end at the machine's metadata service, and pass over a login that fails for the
//! next one, which is another identity. So the chain is ours, and each link is reqsign's.

mod login;
mod system;

use std::fmt;
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use async_trait::async_trait;
use login::Logins;
use object_store::aws::AwsCredential;
use object_store::{ClientOptions, CredentialProvider};
use tokio::sync::Mutex;

use super::RemoteOptions;
use super::failure::Problem;
use super::settings::{Outcome, Settings};

/// Credentials are renewed this long before they expire, or halfway through a shorter life.
const RENEWAL_MARGIN: Duration = Duration::from_secs(5 * 60);
/// Keeps a login that fails, or that gives expired credentials, from being asked once for each request.
const SHORTEST_REST: Duration = Duration::from_millis(500);
const REST_AFTER_FAILURE: Duration = Duration::from_secs(10);

/// The user's AWS setup.
pub struct Account {
    logins: Logins,
    latest: Mutex<Latest>,
}

#[derive(Default)]
struct Latest {
    held: Option<Held>,
    failure: Option<(Instant, Problem)>,
    /// When a server last called them expired.
    expired: Option<Instant>,
}

struct Held {
    credential: Arc<AwsCredential>,
    /// By the wall clock, which goes on while a laptop sleeps. None if they do not expire.
    expires: Option<SystemTime>,
    renew_at: Option<SystemTime>,
}

impl fmt::Debug for Account {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Account").finish_non_exhaustive()
    }
}

impl Account {
    /// Makes no request, and starts no program.
    pub fn new(settings: &Settings, options: &RemoteOptions, client: &ClientOptions) -> Self {
        Self { logins: Logins::new(settings, options, client), latest: Mutex::default() }
    }

    /// Whether the user has set up any login. It is an error if that cannot work.
    pub fn has_login(&self) -> Outcome<bool> {
        Ok(self.logins.find()?.is_some())
    }

    /// The region that the variables or the profile name.
    pub fn region(&self) -> Option<String> {
        self.logins.region()
    }

    /// The endpoint that the profile names.
    pub fn endpoint(&self) -> Option<String> {
        self.logins.endpoint()
    }

    /// Has the credentials found anew, since another program may have renewed them. The request that was refused
    /// `began` then, and of those that were under way together, only the first counts.
    pub async fn expire(&self, began: Instant) {
        let Latest { held, expired, .. } = &mut *self.latest.lock().await;
        if let Some(held) = held.as_mut().filter(|_| expired.is_none_or(|it| it < began)) {
            (held.renew_at, *expired) = (Some(SystemTime::UNIX_EPOCH), Some(Instant::now()));
        }
    }

    async fn obtain(&self) -> Result<Held, Problem> {
        let found = self.logins.credential().await?;
        let (key_id, secret_key, token) = (found.access_key_id, found.secret_access_key, found.session_token);
        let token = token.filter(|it| !it.is_empty());
        // object_store panics if it cannot put one of these in a header.
        if !token.iter().chain([&key_id]).all(|it| it.chars().all(|it| it.is_ascii_graphic())) {
            let problem = "the AWS key or token holds a space or an odd character";
            return Err(Problem::other(problem));
        }
        let (now, expires) = (SystemTime::now(), found.expires_in.map(|it| it.as_system_time()));
        let life = expires.map(|it| it.duration_since(now).unwrap_or_default());
        let renew_at = life.map(|life| now + (life - RENEWAL_MARGIN.min(life / 2)).max(SHORTEST_REST));
        let credential = Arc::new(AwsCredential { key_id, secret_key, token });
        Ok(Held { credential, expires, renew_at })
    }

    async fn current(&self) -> Result<Arc<AwsCredential>, Problem> {
        let (latest, now) = (&mut *self.latest.lock().await, SystemTime::now());
        if let Some(held) = latest.held.as_ref().filter(|it| it.renew_at.is_none_or(|time| now < time)) {
            return Ok(held.credential.clone());
        }
        if let Some((_, problem)) = latest.failure.as_ref().filter(|it| it.0.elapsed() < SHORTEST_REST) {
            return Err(problem.clone());
        }
        match (self.obtain().await, &mut latest.held) {
            (Ok(held), latest) => Ok(latest.insert(held).credential.clone()),
            (Err(_), Some(held)) if held.expires.is_some_and(|it| SystemTime::now() < it) => {
                held.renew_at = held.expires.min(Some(now + REST_AFTER_FAILURE));
                Ok(held.credential.clone())
            }
            (Err(mut problem), held) => {
                // A login that has worked before may be down for a moment only.
                problem.is_passing |= held.is_some();
                latest.failure = Some((Instant::now(), problem.clone()));
                Err(problem)
            }
        }
    }
}

#[async_trait]
impl CredentialProvider for Account {
    type Credential = AwsCredential;

    async fn get_credential(&self) -> object_store::Result<Arc<AwsCredential>> {
        self.current().await.map_err(|it| object_store::Error::Generic { store: "S3", source: it.into() })
    }
}
