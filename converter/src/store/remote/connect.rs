//! From the environment and the options to a client for one bucket or server.

use std::sync::Arc;

use object_store::aws::{AmazonS3Builder, AmazonS3ConfigKey};
use object_store::azure::{AzureConfigKey, MicrosoftAzureBuilder};
use object_store::gcp::{GoogleCloudStorageBuilder, GoogleConfigKey};
use object_store::http::HttpBuilder;
use object_store::list::PaginatedListStore;
use object_store::multipart::MultipartStore;
use object_store::{ClientOptions, ObjectStore, RetryConfig};
use url::Url;

use super::RemoteOptions;
use super::address::{Root, Service};
use super::aws::Account;
use super::failure::Failure;
use super::keyring::Keyring;
use super::settings::{Outcome, Settings, is_on};
use super::transport::Transport;
use super::web::{Session, WebLogin};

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
    /// Where S3's credentials come from, unless they are none or the machine's.
    pub account: Option<Arc<Account>>,
    /// For an S3 bucket, which may turn out to be in another region.
    amazon: Option<AmazonS3Builder>,
}

fn unusable(error: &object_store::Error, secrets: &[String]) -> String {
    format!("the settings are unusable: {}", std::io::Error::from(Failure::new(error, None, secrets)))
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

/// Without credentials object_store asks the machine's metadata service, which off the cloud is a long wait.
fn require_credentials(has_some: bool, options: &RemoteOptions, variables: &str) -> Outcome<()> {
    if has_some || options.machine_identity {
        return Ok(());
    }
    Err(format!(
        "there are no credentials. Set {variables}; or pass --anonymous for public data, or --machine-identity on a cloud machine that has a role"
    ))
}

fn amazon(root: &Root, options: &RemoteOptions, transport: Transport) -> Outcome<Backend> {
    use AmazonS3ConfigKey as Key;
    let settings = Settings::read("AWS_", options)?;
    let client = settings.known().fold(client_options(), |client, (key, value)| match key {
        Key::Client(key) => client.with_config(key, value),
        _ => client,
    });
    let account = Arc::new(Account::new(&settings, options, &client));
    // One DELETE for each object, which every imitation of S3 has.
    let mut builder = AmazonS3Builder::new().with_client_options(client).with_disable_bulk_delete(true);
    builder = settings.known().fold(builder, |builder, (key, value)| builder.with_config(key, value));
    let value = |key| builder.get_config_value(&key);
    let of_variable = value(Key::S3Endpoint).or(value(Key::Endpoint));
    let endpoint = endpoint(options, of_variable.or_else(|| account.endpoint()))?;
    let is_anonymous = options.anonymous || is_on(value(Key::SkipSignature));
    let has_login = !is_anonymous && account.has_login()?;
    let variables = "AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or name a profile with --profile";
    require_credentials(is_anonymous || has_login, options, variables)?;
    if is_anonymous {
        builder = builder.with_skip_signature(true).with_access_key_id("").with_secret_access_key("");
    } else if has_login {
        builder = builder.with_credentials(account.clone());
    }
    if let Some(region) = account.region() {
        if !region.chars().all(|it| it.is_ascii_alphanumeric() || "-_.".contains(it)) {
            return Err(format!("the AWS region {region:?} holds a space or an odd character: set it again"));
        }
        builder = builder.with_region(region);
    }
    if let Some(endpoint) = endpoint {
        builder = builder.with_config(Key::S3Endpoint, endpoint);
    }
    let builder =
        builder.with_bucket_name(&root.name).with_retry(no_retries()).with_http_connector(transport);
    let backend = Backend::of_bucket(builder.clone().build(), settings.secrets())?;
    Ok(Backend { account: has_login.then_some(account), amazon: Some(builder), ..backend })
}

fn google(root: &Root, options: &RemoteOptions, transport: Transport) -> Outcome<Backend> {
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
    let builder =
        builder.with_bucket_name(&root.name).with_retry(no_retries()).with_http_connector(transport);
    Backend::of_bucket(builder.build(), settings.secrets())
}

fn azure(root: &Root, options: &RemoteOptions, transport: Transport) -> Outcome<Backend> {
    use AzureConfigKey as Key;
    let settings = Settings::of_azure(root.signature.as_deref(), options)?;
    let mut builder = MicrosoftAzureBuilder::new().with_client_options(client_options());
    builder = settings.known().fold(builder, |builder, (key, value)| builder.with_config(key, value));
    let value = |key| builder.get_config_value(&key);
    let has = |key| value(key).is_some();
    let is_name = |name: String| name.chars().all(|it| it.is_ascii_alphanumeric());
    if !value(Key::AccountName).map_or(is_on(value(Key::UseEmulator)), is_name) {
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
    let builder =
        builder.with_container_name(&root.name).with_retry(no_retries()).with_http_connector(transport);
    Backend::of_bucket(builder.build(), settings.secrets())
}

fn web(root: &Root, options: &RemoteOptions, session: &Arc<Session>) -> Outcome<Backend> {
    let mut url = Url::parse(&root.name).map_err(|error| error.to_string())?;
    let keyring = Keyring::new(&mut url, options)?;
    let secrets = keyring.secrets.clone();
    let login = Some(Arc::new(WebLogin::new(&url, keyring, session.clone())));
    let builder =
        HttpBuilder::new().with_url(url).with_client_options(client_options()).with_retry(no_retries());
    let built = builder.with_http_connector(Transport { meter: options.traffic.clone(), login }).build();
    let objects = Arc::new(built.map_err(|error| unusable(&error, &secrets))?);
    Ok(Backend { objects, bucket: None, secrets, account: None, amazon: None })
}

impl Backend {
    fn of_bucket<T: ObjectStore + Bucket>(
        built: object_store::Result<T>,
        secrets: Vec<String>,
    ) -> Outcome<Self> {
        let client = Arc::new(built.map_err(|error| unusable(&error, &secrets))?);
        Ok(Self { objects: client.clone(), bucket: Some(client), secrets, account: None, amazon: None })
    }

    /// The same S3 bucket in `region`, unless it is there already.
    pub fn in_region(&self, region: &str) -> Option<Self> {
        let builder = self.amazon.clone()?;
        let own = builder.get_config_value(&AmazonS3ConfigKey::Region);
        let moved = (own.as_deref() != Some(region)).then(|| builder.with_region(region).build())?;
        Self::of_bucket(moved, Vec::new()).ok()
    }

    /// Makes no request.
    pub fn new(root: &Root, options: &RemoteOptions, session: &Arc<Session>) -> Outcome<Self> {
        // rustls frowns on ring for its lack of post-quantum key exchange. The call fails only if a provider is
        // installed already.
        #[allow(deprecated)]
        let _ = rustls::crypto::ring::default_provider().install_default();
        let transport = Transport { meter: options.traffic.clone(), login: None };
        match root.service {
            Service::S3 => amazon(root, options, transport),
            Service::Google => google(root, options, transport),
            Service::Azure => azure(root, options, transport),
            Service::Web => web(root, options, session),
        }
    }
}
