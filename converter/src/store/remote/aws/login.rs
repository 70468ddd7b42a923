//! The ways to get AWS credentials, and the order in which they are looked for.

use std::process::{Command, Stdio};

use futures::FutureExt;
use futures::future::BoxFuture;
use object_store::ClientOptions;
use reqsign_aws_v4::{
    AssumeRoleCredentialProvider, AssumeRoleWithWebIdentityCredentialProvider, Credential,
    ECSCredentialProvider, IMDSv2CredentialProvider, Profile, RequestSigner, SSOCredentialProvider,
    SharedConfig, StaticCredentialProvider,
};
use reqsign_core::{Context, Error, ProvideCredential, Signer};
use serde::Deserialize;
use url::Url;

use super::system;
use crate::store::RemoteOptions;
use crate::store::remote::failure::Problem;
use crate::store::remote::keyring::is_loopback;
use crate::store::remote::settings::{Outcome, Settings, is_on};

/// Profiles that name each other as their source end here.
const LONGEST_ROLE_CHAIN: usize = 10;
const DEFAULT_REGION: &str = "us-east-1";
const SESSION_NAME: &str = "zarrsmith";
/// The services of ECS and EKS, to which a container's token may go unencrypted.
const CONTAINER_HOSTS: [&str; 3] = ["169.254.170.2", "169.254.170.23", "[fd00:ec2::23]"];
/// A profile has at least one of these, or does not exist.
const PROFILE_KEYS: [&str; 10] = [
    "aws_access_key_id",
    "aws_secret_access_key",
    "credential_process",
    "endpoint_url",
    "output",
    "region",
    "role_arn",
    "services",
    "sso_session",
    "sso_start_url",
];

/// One way to get credentials.
pub enum Login {
    Keys(Credential),
    /// A profile's `credential_process`.
    Process(Profile),
    Sso(Profile),
    WebIdentity {
        role: String,
        token_file: String,
        session: Option<String>,
    },
    /// A profile's role, and the login that may assume it.
    Role(Profile, Box<Login>),
    Container,
    Machine,
}

/// Finds and runs the user's login.
pub struct Logins {
    context: Context,
    /// The profile that an option or a variable names.
    named: Option<String>,
    /// `--profile` wins over keys in the environment, and `AWS_PROFILE` does not.
    prefers_profile: bool,
    machine_identity: bool,
    /// Kept, since it remembers a token that it has refreshed.
    sso: SSOCredentialProvider,
}

fn keys(id: Option<&str>, secret: Option<&str>, token: Option<&str>) -> Option<Login> {
    Some(Login::Keys(Credential {
        access_key_id: id?.into(),
        secret_access_key: secret?.into(),
        session_token: token.map(Into::into),
        expires_in: None,
    }))
}

impl Logins {
    pub fn new(settings: &Settings, options: &RemoteOptions, client: &ClientOptions) -> Self {
        let mut variables = settings.variables();
        let from_variable = ["AWS_PROFILE", "AWS_DEFAULT_PROFILE"].iter().find_map(|it| variables.get(*it));
        let named = options.profile.as_ref().or(from_variable).cloned();
        variables.extend(named.clone().map(|name| ("AWS_PROFILE".into(), name)));
        let mut sso = SSOCredentialProvider::new();
        if let Some(endpoint) = variables.get("AWS_ENDPOINT_URL_SSO") {
            sso = sso.with_endpoint(format!("{}/federation/credentials", endpoint.trim_end_matches('/')));
        }
        let (prefers_profile, machine_identity) = (options.profile.is_some(), options.machine_identity);
        Self { context: system::context(variables, client), named, prefers_profile, machine_identity, sso }
    }

    fn profile(&self, name: &str) -> Outcome<Profile> {
        let loaded = SharedConfig::new().with_profile(name).load(&self.context).now_or_never();
        let problem =
            "~/.aws/config or ~/.aws/credentials is no valid INI file. Check it with `aws configure list`";
        loaded.and_then(Result::ok).ok_or_else(|| problem.into())
    }

    fn chosen_profile(&self) -> Outcome<Profile> {
        self.profile(self.named.as_deref().unwrap_or("default"))
    }

    pub fn region(&self) -> Option<String> {
        Some(self.chosen_profile().ok()?.region()?.into())
    }

    pub fn endpoint(&self) -> Option<String> {
        let profile = self.chosen_profile().ok()?;
        let ignored = self.context.env_var("AWS_IGNORE_CONFIGURED_ENDPOINT_URLS");
        if is_on(ignored.or(profile.get("ignore_configured_endpoint_urls").map(Into::into))) {
            return None;
        }
        let of_service = profile.get("services").and_then(|name| self.service_endpoint(name));
        of_service.or(profile.get("endpoint_url").map(Into::into))
    }

    /// S3's endpoint in the section `[services NAME]`, which reqsign reads for STS alone.
    fn service_endpoint(&self, name: &str) -> Option<String> {
        let path = self.context.env_var("AWS_CONFIG_FILE").unwrap_or("~/.aws/config".into());
        let text = std::fs::read_to_string(self.context.expand_home_dir(&path)?).ok()?;
        let title = format!("[services {name}]");
        let section = text.lines().skip_while(|it| it.trim() != title).skip(1);
        let is_s3 = |line: &str| line.split_once('=').is_some_and(|(key, _)| key.trim_end() == "s3");
        let s3 = section.take_while(|it| !it.starts_with('[')).skip_while(|it| !is_s3(it)).skip(1);
        let mut pairs = s3.take_while(|it| it.starts_with([' ', '\t'])).filter_map(|it| it.split_once('='));
        pairs.find(|(key, _)| key.trim() == "endpoint_url").map(|(_, url)| url.trim().into())
    }

    /// The first login that is set up, in the order of AWS's own tools.
    pub fn find(&self) -> Outcome<Option<Login>> {
        if !self.prefers_profile
            && let Some(login) = self.of_variables()?
        {
            return Ok(Some(login));
        }
        let (profile, variable) = (self.chosen_profile()?, |name| self.context.env_var(name));
        if self.named.is_some() && PROFILE_KEYS.iter().all(|key| profile.get(key).is_none()) {
            let name = profile.name();
            return Err(format!(
                "there is no AWS profile {name:?}. `aws configure list-profiles` lists them"
            ));
        }
        let identity = variable("AWS_ROLE_ARN").zip(variable("AWS_WEB_IDENTITY_TOKEN_FILE"));
        if let Some((role, token_file)) = identity
            && !self.prefers_profile
            && profile.get("role_arn").is_none()
        {
            return Ok(Some(Login::WebIdentity {
                role,
                token_file,
                session: variable("AWS_ROLE_SESSION_NAME"),
            }));
        }
        self.of_profile(profile, 0)?.map_or_else(|| self.of_container(), |it| Ok(Some(it)))
    }

    fn of_variables(&self) -> Outcome<Option<Login>> {
        let [id, secret, token] = ["AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN"]
            .map(|name| self.context.env_var(name));
        if id.is_some() != secret.is_some() {
            return Err("set both AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or neither".into());
        }
        let token = token.or(self.context.env_var("AWS_TOKEN"));
        Ok(keys(id.as_deref(), secret.as_deref(), token.as_deref()))
    }

    fn of_container(&self) -> Outcome<Option<Login>> {
        let variable = "AWS_CONTAINER_CREDENTIALS_FULL_URI";
        let Some(full) = self.context.env_var(variable) else {
            return Ok(self
                .context
                .env_var("AWS_CONTAINER_CREDENTIALS_RELATIVE_URI")
                .map(|_| Login::Container));
        };
        let is_safe = |url: Url| {
            url.scheme() == "https"
                || is_loopback(&url)
                || url.host_str().is_some_and(|it| CONTAINER_HOSTS.contains(&it))
        };
        match Url::parse(&full).is_ok_and(is_safe) {
            true => Ok(Some(Login::Container)),
            false => Err(format!(
                "{variable} must start with https://, or name this machine or its container service"
            )),
        }
    }

    /// `depth` counts the roles that lead here.
    fn of_profile(&self, profile: Profile, depth: usize) -> Outcome<Option<Login>> {
        let (name, value) = (profile.name(), |key| profile.get(key).filter(|it| !it.is_empty()));
        let own =
            keys(value("aws_access_key_id"), value("aws_secret_access_key"), value("aws_session_token"));
        let role = value("role_arn").filter(|_| depth == 0 || own.is_none());
        let Some(role) = role else {
            return Ok(match own {
                _ if value("sso_account_id").is_some() => Some(Login::Sso(profile)),
                None if value("credential_process").is_some() => Some(Login::Process(profile)),
                own => own,
            });
        };
        let problem = |what: &str| format!("the AWS profile {name:?} {what}");
        if let Some(token_file) = value("web_identity_token_file") {
            let session = value("role_session_name").map(Into::into);
            return Ok(Some(Login::WebIdentity {
                role: role.into(),
                token_file: token_file.into(),
                session,
            }));
        }
        let source = match (value("source_profile"), value("credential_source")) {
            _ if value("mfa_serial").is_some() => {
                let remedy = "Run `eval \"$(aws configure export-credentials --format env)\"` with it first";
                return Err(problem(&format!("asks for an MFA code. {remedy}")));
            }
            _ if depth == LONGEST_ROLE_CHAIN => {
                return Err(problem("is its own source_profile, through others"));
            }
            (Some(source), _) if source == name => own,
            (Some(source), _) => self.of_profile(self.profile(source)?, depth + 1)?,
            (None, Some("Environment")) => self.of_variables()?,
            (None, Some("EcsContainer")) => self.of_container()?,
            (None, Some("Ec2InstanceMetadata")) if self.machine_identity => Some(Login::Machine),
            (None, Some("Ec2InstanceMetadata")) => {
                return Err(problem(
                    "takes its credentials from this machine's role. Pass --machine-identity",
                ));
            }
            _ => None,
        };
        let source = source.ok_or_else(|| problem("has a role_arn, but its source has no credentials"))?;
        Ok(Some(Login::Role(profile, source.into())))
    }

    /// Finds the login anew, as its files may have changed, and runs it.
    pub async fn credential(&self) -> Result<Credential, Problem> {
        let login = self
            .find()
            .and_then(|it| it.ok_or("the AWS credentials are gone".into()))
            .map_err(Problem::other)?;
        self.run(&login).await
    }

    fn run<'a>(&'a self, login: &'a Login) -> BoxFuture<'a, Result<Credential, Problem>> {
        let (context, region) = (&self.context, self.region().unwrap_or(DEFAULT_REGION.into()));
        Box::pin(async move {
            let (outcome, what, remedy) = match login {
                Login::Keys(keys) => return Ok(keys.clone()),
                Login::Process(profile) => return run_process(profile).await,
                Login::Sso(profile) => {
                    let sso = self.sso.clone().with_profile(profile.name());
                    let name = shlex::try_quote(profile.name()).unwrap_or_default();
                    let remedy = format!("; run `aws sso login --profile {name}`");
                    (sso.provide_credential(context).await, "the AWS SSO login".into(), remedy)
                }
                Login::WebIdentity { role, token_file, session } => {
                    let provider = AssumeRoleWithWebIdentityCredentialProvider::new()
                        .with_role_arn(role)
                        .with_web_identity_token_file(token_file)
                        .with_role_session_name(session.clone().unwrap_or(SESSION_NAME.into()))
                        .with_region(region)
                        .with_regional_sts_endpoint();
                    (provider.provide_credential(context).await, format!("assuming {role}"), String::new())
                }
                Login::Role(profile, source) => {
                    let role = profile.get("role_arn").unwrap_or_default();
                    let provider = self.assuming(role, profile, &self.run(source).await?, region);
                    (provider.provide_credential(context).await, format!("assuming {role}"), String::new())
                }
                Login::Container => {
                    let outcome = ECSCredentialProvider::new().provide_credential(context).await;
                    (outcome, "the container's AWS login".into(), String::new())
                }
                Login::Machine => {
                    let outcome = IMDSv2CredentialProvider::new().provide_credential(context).await;
                    (outcome, "the machine's AWS login".into(), String::new())
                }
            };
            outcome.and_then(|it| it.ok_or_else(|| Error::unexpected("it gives no credentials"))).map_err(
                |error| {
                    // The service's own words follow the colon, and may quote a token.
                    let reason = error.to_string();
                    let reason = reason.split(':').next().unwrap_or_default();
                    Problem {
                        is_passing: error.is_retryable(),
                        ..Problem::other(format!("{what} failed ({reason}){remedy}"))
                    }
                },
            )
        })
    }

    fn assuming(
        &self,
        role: &str,
        profile: &Profile,
        source: &Credential,
        region: String,
    ) -> AssumeRoleCredentialProvider {
        let mut keys = StaticCredentialProvider::new(&source.access_key_id, &source.secret_access_key);
        if let Some(token) = &source.session_token {
            keys = keys.with_session_token(token);
        }
        let signer = Signer::new(self.context.clone(), keys, RequestSigner::new("sts", &region));
        let mut provider = AssumeRoleCredentialProvider::new(role.into(), signer)
            .with_role_session_name(profile.get("role_session_name").unwrap_or(SESSION_NAME).into())
            .with_region(region)
            .with_regional_sts_endpoint();
        if let Some(id) = profile.get("external_id") {
            provider = provider.with_external_id(id.into());
        }
        match profile.get("duration_seconds").and_then(|it| it.parse().ok()) {
            Some(seconds) => provider.with_duration_seconds(seconds),
            None => provider,
        }
    }
}

/// reqsign's own provider knows no single quotes, and puts the program's output into its errors.
async fn run_process(profile: &Profile) -> Result<Credential, Problem> {
    #[derive(Deserialize)]
    #[serde(rename_all = "PascalCase")]
    struct Printed {
        access_key_id: String,
        secret_access_key: String,
        session_token: Option<String>,
        expiration: Option<String>,
    }
    let failed = |what: &str| {
        let name = profile.name();
        Problem::other(format!(
            "the credential_process of the AWS profile {name:?} {what}; run it yourself to see why"
        ))
    };
    let words = profile.get("credential_process").and_then(shlex::split).unwrap_or_default();
    let (program, arguments) = words.split_first().ok_or_else(|| failed("has an unclosed quote"))?;
    let mut command = Command::new(program);
    command.args(arguments).stdin(Stdio::null());
    let output = tokio::task::spawn_blocking(move || command.output()).await;
    let output =
        output.unwrap_or_else(|it| Err(it.into())).map_err(|it| failed(&format!("cannot start ({it})")))?;
    if !output.status.success() {
        return Err(failed(&format!("failed ({})", output.status)));
    }
    let printed: Printed =
        serde_json::from_slice(&output.stdout).map_err(|_| failed("prints no credentials"))?;
    let expires_in = printed.expiration.map(|it| it.parse()).transpose();
    Ok(Credential {
        access_key_id: printed.access_key_id,
        secret_access_key: printed.secret_access_key,
        session_token: printed.session_token,
        expires_in: expires_in
            .map_err(|_| failed("prints an Expiration that is no date with a time zone"))?,
    })
}
