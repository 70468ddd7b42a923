//! What the user can say about the network.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use serde::{Deserialize, Serialize};

use super::TrafficMeter;
use super::keyring::Bearer;
use crate::{Error, Result};

/// How to reach URLs. Credentials come from the environment.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct RemoteOptions {
    /// A server that takes the cloud's place.
    pub endpoint: Option<String>,
    /// Send no credentials.
    pub anonymous: bool,
    /// Without other credentials, ask the metadata service of the cloud machine that this runs on.
    pub machine_identity: bool,
    /// The AWS profile.
    #[serde(default)]
    pub profile: Option<String>,
    /// Each is `HOST=VARIABLE`: a web server, and the environment variable that holds its token.
    #[serde(default)]
    pub bearers: Vec<String>,
    /// The user's word that an object which is refused with 403 does not exist.
    #[serde(default)]
    pub forbidden_is_absent: bool,
    /// How many requests to one bucket may be under way at once.
    pub most_requests: usize,
    /// How often a request is repeated after a fault that may pass.
    pub retries: u32,
    /// Take the place of environment variables of the same names. They may be secret, and are never saved.
    #[serde(skip)]
    pub variables: BTreeMap<String, String>,
    /// Counts the requests that are made with these options.
    #[serde(skip)]
    pub traffic: Arc<TrafficMeter>,
    /// Once set, no request waits for as long as a server has asked.
    #[serde(skip)]
    pub cancelled: Arc<AtomicBool>,
}

impl RemoteOptions {
    /// The default of [`Self::most_requests`], and the most that [`super::NETWORK_BYTES`] has room for.
    pub const MOST_REQUESTS: usize = 64;
    /// The default of [`Self::retries`], which outlasts a fault of about 25 seconds.
    pub const RETRIES: u32 = 8;

    /// Fails unless each of [`Self::bearers`] names a variable, so that no token gets into a plan by mistake.
    pub fn checked(self) -> Result<Self> {
        let check = |text: &String| Bearer::parse(text)?.token(&self).map(drop);
        self.bearers.iter().try_for_each(check).map_err(|problem: String| Error::Usage(problem + "."))?;
        Ok(self)
    }
}

impl Default for RemoteOptions {
    fn default() -> Self {
        let (most_requests, retries) = (Self::MOST_REQUESTS, Self::RETRIES);
        Self {
            endpoint: None,
            anonymous: false,
            machine_identity: false,
            profile: None,
            bearers: Vec::new(),
            forbidden_is_absent: false,
            most_requests,
            retries,
            variables: BTreeMap::new(),
            traffic: Arc::default(),
            cancelled: Arc::default(),
        }
    }
}
