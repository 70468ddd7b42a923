//! The environment variables of a cloud.

use std::collections::{BTreeMap, HashMap};

use url::{Host, Url};

use super::RemoteOptions;

/// The environment variables of one cloud, by their names in lower case.
pub struct Settings(BTreeMap<String, String>);

/// Says what is wrong, and how to mend it.
pub type Outcome<T> = Result<T, String>;

impl Settings {
    /// A blank variable counts as unset, and a line end that came with a pasted key is dropped.
    pub fn read(prefix: &str, options: &RemoteOptions) -> Outcome<Self> {
        let mut settings = BTreeMap::new();
        let given: Vec<_> = options.variables.iter().filter(|(name, _)| name.starts_with(prefix)).collect();
        // A token of the environment's does not belong to a key that is given.
        let has_key = given.iter().any(|(name, _)| is_secret(name));
        let inherited =
            std::env::vars_os().filter(|(name, _)| !(has_key && is_secret(&name.to_string_lossy())));
        for (name, value) in
            inherited.chain(given.into_iter().map(|(name, value)| (name.into(), value.into())))
        {
            let (name, value) = (name.to_string_lossy(), value.to_string_lossy().trim().to_owned());
            if !name.starts_with(prefix) || value.is_empty() {
                continue;
            }
            // object_store panics if it cannot put one of these in a header or a URL.
            let is_sent = ["KEY_ID", "TOKEN", "REGION", "ACCOUNT_NAME"].iter().any(|it| name.ends_with(it));
            if is_sent && !value.chars().all(|it| it.is_ascii_graphic()) {
                return Err(format!("{name} holds a space or an odd character: set it again"));
            }
            settings.insert(name.to_lowercase(), value);
        }
        Ok(Self(settings))
    }

    fn set(&mut self, name: &str, value: &str) {
        self.0.insert(name.into(), value.into());
    }

    /// The settings that object_store knows, under its keys.
    pub fn known<K: std::str::FromStr>(&self) -> impl Iterator<Item = (K, &str)> {
        self.0.iter().filter_map(|(name, value)| Some((name.parse().ok()?, value.as_str())))
    }

    pub fn secrets(&self) -> Vec<String> {
        self.0.iter().filter(|(name, _)| is_secret(name)).map(|(_, value)| value.clone()).collect()
    }

    /// All of them, by their names in upper case.
    pub fn variables(&self) -> HashMap<String, String> {
        self.0.iter().map(|(name, value)| (name.to_uppercase(), value.clone())).collect()
    }
}

fn is_secret(name: &str) -> bool {
    ["key", "secret", "token", "connection_string"].iter().any(|it| name.to_lowercase().contains(it))
}

pub fn is_on(value: Option<String>) -> bool {
    value.is_some_and(|it| ["1", "true", "on", "yes", "y"].contains(&&*it.to_lowercase()))
}

/// The storage account that an endpoint belongs to: the start of its host, or of an emulator's path.
fn azure_account(endpoint: &str) -> Option<String> {
    let url = Url::parse(endpoint).ok()?;
    let name = match url.host()? {
        Host::Domain(host) if host.contains(".blob.") || url.path() == "/" => host.split('.').next(),
        _ => url.path_segments()?.next(),
    };
    // With a signature, the name is never sent, so that of a custom domain will do.
    Some(name?.replace(|it: char| !it.is_ascii_alphanumeric(), "")).filter(|it| !it.is_empty())
}

impl Settings {
    /// Azure's, with the names of its own tools, which object_store does not know. `signature` is the URL's.
    pub fn of_azure(signature: Option<&str>, options: &RemoteOptions) -> Outcome<Self> {
        let mut settings = Self::read("AZURE_", options)?;
        let connection = settings.0.get("azure_storage_connection_string").cloned().unwrap_or_default();
        let pairs = connection.trim_matches(['"', '\'']).split(';').filter_map(|it| it.split_once('='));
        let fields: BTreeMap<_, _> =
            pairs.map(|(name, it)| (name.trim().to_lowercase(), it.trim())).collect();
        let field = |name: &str| fields.get(name).filter(|it| !it.is_empty()).map(|it| (*it).to_owned());
        let variable = |name: &str| settings.0.get(name).cloned();
        let account = variable("azure_storage_account_name").or(variable("azure_storage_account"));
        let account = account.or(field("accountname"));
        let of_suffix = field("endpointsuffix").zip(account.as_ref()).map(|(suffix, account)| {
            format!(
                "{}://{account}.blob.{suffix}",
                field("defaultendpointsprotocol").unwrap_or("https".into())
            )
        });
        let endpoint = field("blobendpoint").or(of_suffix);
        for (name, value) in [
            ("azure_storage_account_name", account.or_else(|| azure_account(endpoint.as_ref()?))),
            ("azure_storage_account_key", variable("azure_storage_key").or(field("accountkey"))),
            ("azure_storage_sas_token", field("sharedaccesssignature")),
            ("azure_storage_endpoint", endpoint),
            ("azure_storage_use_emulator", field("usedevelopmentstorage")),
        ] {
            if let Some(value) = value {
                settings.0.entry(name.into()).or_insert(value);
            }
        }
        if let Some(signature) = signature {
            settings.set("azure_storage_sas_token", signature);
            settings.set("azure_credential_type", "sas_token");
        }
        Ok(settings)
    }
}
