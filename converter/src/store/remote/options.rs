//! What the user can say about the network.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

/// How to reach URLs. Credentials come from the environment.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct RemoteOptions {
    /// A server that takes the cloud's place.
    pub endpoint: Option<String>,
    /// Send no credentials.
    pub anonymous: bool,
    /// Without other credentials, ask the metadata service of the cloud machine that this runs on.
    pub machine_identity: bool,
    /// How many requests to one bucket may be under way at once.
    pub most_requests: usize,
    /// How often a request is repeated after a fault that may pass.
    pub retries: u32,
    /// Take the place of environment variables of the same names. They may be secret, and are never saved.
    #[serde(skip)]
    pub variables: BTreeMap<String, String>,
}

impl RemoteOptions {
    /// The default of [`Self::most_requests`], and the most that [`super::NETWORK_BYTES`] has room for.
    pub const MOST_REQUESTS: usize = 64;
    /// The default of [`Self::retries`], which outlasts a fault of about 25 seconds.
    pub const RETRIES: u32 = 8;
}

impl Default for RemoteOptions {
    fn default() -> Self {
        let (most_requests, retries) = (Self::MOST_REQUESTS, Self::RETRIES);
        Self {
            endpoint: None,
            anonymous: false,
            machine_identity: false,
            most_requests,
            retries,
            variables: BTreeMap::new(),
        }
    }
}
