//! From the environment and the options to a client for one bucket or server.

use std::collections::BTreeMap;
use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine};
use object_store::aws::{AmazonS3Builder, AmazonS3ConfigKey};
use object_store::azure::{AzureConfigKey, MicrosoftAzureBuilder};
use object_store::gcp::{GoogleCloudStorageBuilder, GoogleConfigKey};
use object_store::http::HttpBuilder;
use object_store::list::PaginatedListStore;
use object_store::multipart::MultipartStore;
use object_store::{ClientOptions, HeaderMap, HeaderValue, ObjectStore, RetryConfig};
use url::Url;

use super::RemoteOptions;
use super::address::{Root, Service};
use super::failure::Failure;

/// How long a request may make no progress. It includes sending one part.
const PATIENCE: std::time::Duration = std::time::Duration::from_secs(120);

/// What a bucket can do and a web server cannot.
pub trait Bucket: MultipartStore + PaginatedListStore {}

impl<T: MultipartStore + PaginatedListStore> Bucket for T {}

/// The ways to make requests.
pub struct Backend {
    pub objects: Arc<dyn ObjectStore>,
    pub bucket: Option<Arc<dyn Bucket>>,
    /// To be struck from every message.
    pub secrets: Vec<String>,
}

/// The environment variables of one cloud, by their names in lower case.
struct Settings(BTreeMap<String, String>);

/// Says what is wrong, and how to mend it.
type Outcome<T> = Result<T, String>;

impl Settings {
    /// A blank variable counts as unset, and a line end that came with a pasted key is dropped.
    fn read(prefix: &str, options: &RemoteOptions) -> Outcome<Self> {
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
    fn known<K: std::str::FromStr>(&self) -> impl Iterator<Item = (K, &str)> {
        self.0.iter().filter_map(|(name, value)| Some((name.parse().ok()?, value.as_str())))
    }

    fn secrets(&self) -> Vec<String> {
        self.0.iter().filter(|(name, _)| is_secret(name)).map(|(_, value)| value.clone()).collect()
    }

    fn backend<T: ObjectStore + Bucket>(&self, built: object_store::Result<T>) -> Outcome<Backend> {
        let secrets = self.secrets();
        let client = Arc::new(built.map_err(|error| unusable(&error, &secrets))?);
        Ok(Backend { objects: client.clone(), bucket: Some(client), secrets })
    }
}

fn is_secret(name: &str) -> bool {
    ["key", "secret", "token", "connection_string"].iter().any(|it| name.to_lowercase().contains(it))
}

fn unusable(error: &object_store::Error, secrets: &[String]) -> String {
    format!("the settings are unusable: {}", std::io::Error::from(Failure::new(error, secrets)))
}

/// Retries are ours, since object_store gives up on a cut listing, a cut conditional put and some cut bodies.
fn no_retries() -> RetryConfig {
    RetryConfig { max_retries: 0, ..RetryConfig::default() }
}

fn client_options() -> ClientOptions {
    // Plain HTTP is only ever used where the user has typed http://.
    ClientOptions::new().with_timeout_disabled().with_read_timeout(PATIENCE).with_allow_http(true)
}

/// The flag's endpoint, or else the variable's, in a form that object_store will not panic over.
fn endpoint(options: &RemoteOptions, variable: Option<String>) -> Outcome<Option<String>> {
    let is_plain = |url: &Url| {
        matches!(url.scheme(), "http" | "https") && !url.authority().contains('@') && url.query().is_none()
    };
    let check = |text: String| match Url::parse(text.trim()).ok().filter(is_plain) {
        Some(url) => Ok(url.as_str().trim_end_matches('/').to_owned()),
        None => Err("write the endpoint as https://HOST or http://HOST:PORT, without credentials".into()),
    };
    options.endpoint.clone().or(variable).map(check).transpose()
}

fn is_on(value: Option<String>) -> bool {
    value.is_some_and(|it| ["1", "true", "on", "yes", "y"].contains(&&*it.to_lowercase()))
}

/// Without credentials object_store asks the machine's metadata service, which off the cloud is a long wait.
fn require_credentials(has_some: bool, options: &RemoteOptions, variables: &str) -> Outcome<()> {
    if has_some || options.machine_identity {
        return Ok(());
    }
    Err(format!(
        "there are no credentials. Set {variables}; or pass --anonymous for public data, or --machine-identity on a cloud machine that has a role"
    ))
}

fn amazon(root: &Root, options: &RemoteOptions) -> Outcome<Backend> {
    use AmazonS3ConfigKey as Key;
    let settings = Settings::read("AWS_", options)?;
    // One DELETE for each object, which every imitation of S3 has.
    let mut builder =
        AmazonS3Builder::new().with_client_options(client_options()).with_disable_bulk_delete(true);
    builder = settings.known().fold(builder, |builder, (key, value)| builder.with_config(key, value));
    let value = |key| builder.get_config_value(&key);
    let has = |key| value(key).is_some();
    let endpoint = endpoint(options, value(Key::S3Endpoint).or(value(Key::Endpoint)))?;
    let is_anonymous = options.anonymous || is_on(value(Key::SkipSignature));
    let has_credentials = has(Key::AccessKeyId)
        || (has(Key::WebIdentityTokenFile) && has(Key::RoleArn))
        || has(Key::ContainerCredentialsRelativeUri)
        || (has(Key::ContainerCredentialsFullUri) && has(Key::ContainerAuthorizationTokenFile));
    require_credentials(
        is_anonymous || has_credentials,
        options,
        "AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY",
    )?;
    if is_anonymous {
        builder = builder.with_skip_signature(true).with_access_key_id("").with_secret_access_key("");
    }
    if let Some(endpoint) = endpoint {
        builder = builder.with_config(Key::S3Endpoint, endpoint);
    }
    settings.backend(builder.with_bucket_name(&root.name).with_retry(no_retries()).build())
}

fn google(root: &Root, options: &RemoteOptions) -> Outcome<Backend> {
    use GoogleConfigKey as Key;
    let settings = Settings::read("GOOGLE_", options)?;
    let mut builder = GoogleCloudStorageBuilder::new().with_client_options(client_options());
    builder = settings.known().fold(builder, |builder, (key, value)| builder.with_config(key, value));
    let value = |key| builder.get_config_value(&key);
    let endpoint = endpoint(options, value(Key::BaseUrl))?;
    let is_anonymous = options.anonymous || is_on(value(Key::SkipSignature));
    let keys = [Key::ServiceAccount, Key::ServiceAccountKey, Key::ApplicationCredentials, Key::BearerToken];
    let login = std::env::home_dir().map(|it| it.join(".config/gcloud/application_default_credentials.json"));
    let has_credentials =
        keys.into_iter().any(|it| value(it).is_some()) || login.is_some_and(|it| it.exists());
    require_credentials(is_anonymous || has_credentials, options, "GOOGLE_APPLICATION_CREDENTIALS")?;
    if is_anonymous {
        builder = builder.with_skip_signature(true).with_bearer_token("");
    }
    if let Some(endpoint) = endpoint {
        builder = builder.with_base_url(&endpoint);
    }
    settings.backend(builder.with_bucket_name(&root.name).with_retry(no_retries()).build())
}

/// Adds the names of Azure's own tools, which object_store does not know.
fn azure_settings(root: &Root, options: &RemoteOptions) -> Outcome<Settings> {
    let mut settings = Settings::read("AZURE_", options)?;
    let connection = settings.0.get("azure_storage_connection_string").cloned().unwrap_or_default();
    let fields: BTreeMap<_, _> = connection.split(';').filter_map(|it| it.trim().split_once('=')).collect();
    for (name, field, variable) in [
        ("azure_storage_account_name", "AccountName", Some("azure_storage_account")),
        ("azure_storage_account_key", "AccountKey", Some("azure_storage_key")),
        ("azure_storage_sas_token", "SharedAccessSignature", None),
        ("azure_storage_endpoint", "BlobEndpoint", None),
    ] {
        let own = variable.and_then(|it| settings.0.get(it)).cloned();
        if let Some(value) = own.or(fields.get(field).map(|it| (*it).to_owned())) {
            settings.0.entry(name.into()).or_insert(value);
        }
    }
    if let Some(signature) = &root.signature {
        settings.set("azure_storage_sas_token", signature);
        settings.set("azure_credential_type", "sas_token");
    }
    Ok(settings)
}

fn azure(root: &Root, options: &RemoteOptions) -> Outcome<Backend> {
    use AzureConfigKey as Key;
    let settings = azure_settings(root, options)?;
    let mut builder = MicrosoftAzureBuilder::new().with_client_options(client_options());
    builder = settings.known().fold(builder, |builder, (key, value)| builder.with_config(key, value));
    let value = |key| builder.get_config_value(&key);
    let has = |key| value(key).is_some();
    if !value(Key::AccountName).is_some_and(|name| name.chars().all(|it| it.is_ascii_alphanumeric())) {
        return Err("set AZURE_STORAGE_ACCOUNT_NAME to the name of the storage account".into());
    }
    let endpoint = endpoint(options, value(Key::Endpoint))?;
    let is_anonymous = options.anonymous || is_on(value(Key::SkipSignature));
    let has_credentials = [Key::AccessKey, Key::SasKey, Key::Token].into_iter().any(has)
        || value(Key::CredentialType).is_some_and(|it| it != "auto")
        || (has(Key::ClientId)
            && has(Key::AuthorityId)
            && (has(Key::ClientSecret) || has(Key::FederatedTokenFile)))
        || is_on(value(Key::UseAzureCli))
        || is_on(value(Key::UseEmulator));
    let variables = "AZURE_STORAGE_ACCOUNT_KEY or AZURE_STORAGE_SAS_TOKEN";
    require_credentials(is_anonymous || has_credentials, options, variables)?;
    if is_anonymous {
        builder =
            builder.with_skip_signature(true).with_sas_authorization([]).with_credential_type("sas_token");
    }
    if let Some(endpoint) = endpoint {
        builder = builder.with_endpoint(endpoint);
    }
    if let Ok(identity) = std::env::var("IDENTITY_ENDPOINT") {
        builder = builder.with_msi_endpoint(identity);
    }
    settings.backend(builder.with_container_name(&root.name).with_retry(no_retries()).build())
}

fn web(root: &Root) -> Outcome<Backend> {
    let mut url = Url::parse(&root.name).map_err(|error| error.to_string())?;
    let mut secrets: Vec<_> = url.query_pairs().map(|(_, value)| value.into_owned()).collect();
    let mut client = client_options().with_allow_http(url.scheme() == "http");
    if url.authority().contains('@') {
        let user = format!("{}:{}", url.username(), url.password().unwrap_or_default());
        let token = BASE64_STANDARD.encode(percent_encoding::percent_decode_str(&user).collect::<Vec<_>>());
        let value = HeaderValue::from_str(&format!("Basic {token}")).map_err(|error| error.to_string())?;
        client = client.with_default_headers(HeaderMap::from_iter([(reqwest::header::AUTHORIZATION, value)]));
        secrets.extend(url.password().map(Into::into).into_iter().chain([token]));
        let _ = (url.set_username(""), url.set_password(None));
    }
    let built = HttpBuilder::new().with_url(url).with_client_options(client).with_retry(no_retries()).build();
    let objects = Arc::new(built.map_err(|error| unusable(&error, &secrets))?);
    Ok(Backend { objects, bucket: None, secrets })
}

impl Backend {
    /// Makes no request.
    pub fn new(root: &Root, options: &RemoteOptions) -> Outcome<Self> {
        // rustls frowns on ring for its lack of post-quantum key exchange. The call fails only if a provider is
        // installed already.
        #[allow(deprecated)]
        let _ = rustls::crypto::ring::default_provider().install_default();
        match root.service {
            Service::S3 => amazon(root, options),
            Service::Google => google(root, options),
            Service::Azure => azure(root, options),
            Service::Web => web(root),
        }
    }
}
