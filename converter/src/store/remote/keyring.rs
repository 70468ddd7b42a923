//! The user's passwords and tokens for web servers, and the hosts that each may go to.

use base64::prelude::{BASE64_STANDARD, Engine};
use http::HeaderValue;
use netrc::Netrc;
use url::{Host, Url};

use super::RemoteOptions;
use super::settings::Outcome;

const EARTHDATA_TOKEN: &str = "EARTHDATA_TOKEN";
/// With their subdomains. Other archives of NASA's redirect to the login host, which is among these.
const EARTHDATA_DOMAINS: [&str; 3] = ["earthdata.nasa.gov", "earthdatacloud.nasa.gov", "eosdis.nasa.gov"];

/// What `--bearer HOST=VARIABLE` says.
pub struct Bearer<'a> {
    host: String,
    /// None stands for every port.
    port: Option<u16>,
    variable: &'a str,
}

impl<'a> Bearer<'a> {
    /// No message repeats what follows the `=`, in case that is the token itself.
    pub fn parse(text: &'a str) -> Outcome<Self> {
        let usage = "--bearer takes a host and the name of the environment variable that holds its token, as \
            data.example.org=MY_TOKEN";
        let (place, variable) = text.split_once('=').ok_or(usage)?;
        let (place, variable) = (place.trim(), variable.trim());
        let place = place.split_once("://").map_or(place, |it| it.1).trim_end_matches('/');
        // A scheme without a default port keeps any port that is given.
        let url = Url::parse(&format!("any://{place}")).ok();
        let url = url.filter(|it| it.path().is_empty() && !it.authority().contains('@')).ok_or(usage)?;
        Ok(Self { host: url.host_str().ok_or(usage)?.to_lowercase(), port: url.port(), variable })
    }

    pub fn token(&self, options: &RemoteOptions) -> Outcome<String> {
        let unset = || {
            let host = &self.host;
            format!(
                "--bearer: the variable for {host} is not set. Give a variable's name, not the token itself"
            )
        };
        token_in(self.variable, options)?.ok_or_else(unset)
    }
}

fn token_in(variable: &str, options: &RemoteOptions) -> Outcome<Option<String>> {
    let value = options.variables.get(variable).cloned().or_else(|| std::env::var(variable).ok());
    let token = value.as_deref().unwrap_or_default().trim();
    let token = token.strip_prefix("Bearer ").unwrap_or(token);
    if !token.chars().all(|it| it.is_ascii_graphic()) {
        return Err(format!("{variable} holds a space or an odd character: set it again"));
    }
    Ok((!token.is_empty()).then(|| token.to_owned()))
}

fn is_earthdata(url: &Url) -> bool {
    let host = url.domain().unwrap_or_default();
    let is_in = |domain| host.strip_suffix(domain).is_some_and(|it| it.is_empty() || it.ends_with('.'));
    url.scheme() == "https" && url.port().is_none() && EARTHDATA_DOMAINS.into_iter().any(is_in)
}

pub fn is_loopback(url: &Url) -> bool {
    match url.host() {
        Some(Host::Ipv4(address)) => address.is_loopback(),
        Some(Host::Ipv6(address)) => address.is_loopback(),
        host => host == Some(Host::Domain("localhost")),
    }
}

/// S3 refuses a presigned URL that comes with a second kind of credentials.
fn is_presigned(url: &Url) -> bool {
    url.query_pairs().any(|(name, _)| ["X-Amz-Signature", "X-Goog-Signature", "Signature"].contains(&&*name))
}

/// The secrets that requests below one URL may need.
pub struct Keyring {
    /// The URL that the user gave, without its user and password.
    root: Url,
    /// The user and password that it held, encoded.
    own: Option<String>,
    /// Each with its host and port.
    bearers: Vec<(String, Option<u16>, String)>,
    earthdata: Option<String>,
    /// The hosts of `.netrc`, with their users and passwords encoded.
    passwords: Vec<(String, String)>,
    /// Set if that file cannot be read. Public data does not need it.
    netrc_problem: Option<String>,
    /// To be struck from every message.
    pub secrets: Vec<String>,
}

impl Keyring {
    /// Takes the user and password out of `root`.
    pub fn new(root: &mut Url, options: &RemoteOptions) -> Outcome<Self> {
        let mut secrets: Vec<_> = root.query_pairs().map(|(_, value)| value.into_owned()).collect();
        let own = root.authority().contains('@').then(|| {
            let pair = format!("{}:{}", root.username(), root.password().unwrap_or_default());
            BASE64_STANDARD.encode(percent_encoding::percent_decode_str(&pair).collect::<Vec<_>>())
        });
        secrets.extend(root.password().map(Into::into).into_iter().chain(own.clone()));
        let _ = (root.set_username(""), root.set_password(None));
        let (bearers, earthdata, passwords, netrc_problem) = Default::default();
        let mut keyring =
            Self { root: root.clone(), own, bearers, earthdata, passwords, netrc_problem, secrets };
        if !options.anonymous {
            keyring.add_tokens(options)?;
            keyring.add_netrc();
        }
        Ok(keyring)
    }

    fn add_tokens(&mut self, options: &RemoteOptions) -> Outcome<()> {
        for text in &options.bearers {
            let bearer = Bearer::parse(text)?;
            let token = bearer.token(options)?;
            self.secrets.push(token.clone());
            self.bearers.push((bearer.host, bearer.port, token));
        }
        self.earthdata = token_in(EARTHDATA_TOKEN, options)?;
        self.secrets.extend(self.earthdata.clone());
        Ok(())
    }

    /// The file's `default` entry is left out, since it would go to any host that a server redirects to.
    fn add_netrc(&mut self) {
        let Some(path) = Netrc::get_file() else { return };
        // The parser's message would quote the word that it stumbles over, which may be a password.
        let Ok(netrc) = Netrc::from_file(&path) else {
            let form = "machine HOST login USER password PASSWORD";
            self.netrc_problem =
                Some(format!("{} cannot be read: its lines must be `{form}`", path.display()));
            return;
        };
        for (host, entry) in netrc.hosts.into_iter().filter(|(host, _)| host != "default") {
            let encoded = BASE64_STANDARD.encode(format!("{}:{}", entry.login, entry.password));
            self.passwords.push((host.to_lowercase(), encoded));
            self.secrets.push(entry.password);
        }
    }

    /// The values of `Authorization` that are meant for `url`, in the order in which to try them.
    pub fn authorizations(&self, url: &Url) -> Vec<HeaderValue> {
        let (host, is_own) = (url.host_str().unwrap_or_default(), url.origin() == self.root.origin());
        let mut values = Vec::from_iter(self.own.iter().filter(|_| is_own).map(|it| format!("Basic {it}")));
        // A secret crosses the network unencrypted only to a server that the user has named with http://.
        if (url.scheme() == "https" || is_own || is_loopback(url)) && !is_presigned(url) {
            let is_port = |port: &Option<u16>| port.is_none() || *port == url.port_or_known_default();
            let given = self.bearers.iter().filter(|it| it.0 == host && is_port(&it.1)).map(|it| &it.2);
            let tokens = given.chain(self.earthdata.iter().filter(|_| is_earthdata(url)));
            values.extend(tokens.map(|it| format!("Bearer {it}")));
            let passwords = self.passwords.iter().filter(|it| it.0 == host || it.0 == url.authority());
            values.extend(passwords.map(|it| format!("Basic {}", it.1)));
        }
        let values = values.into_iter().filter_map(|it| HeaderValue::try_from(it).ok());
        values.map(sensitive).collect()
    }

    /// What to do when `url` does not let us in.
    pub fn advice(&self, url: &Url) -> String {
        let host = url.host_str().unwrap_or_default();
        match &self.netrc_problem {
            Some(problem) => problem.clone(),
            None if !self.authorizations(url).is_empty() => {
                format!("{host} does not accept your password or token, which may be wrong or expired")
            }
            None if is_earthdata(url) => format!(
                "to log in, set {EARTHDATA_TOKEN}, or put your password for urs.earthdata.nasa.gov in ~/.netrc"
            ),
            None => format!(
                "to log in, put your password for {host} in ~/.netrc, or pass --bearer {host}=VARIABLE"
            ),
        }
    }
}

fn sensitive(mut value: HeaderValue) -> HeaderValue {
    value.set_sensitive(true);
    value
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_secret_is_offered_to_its_own_host_alone() {
        let keyring = Keyring {
            root: Url::parse("http://typed.test/").unwrap(),
            own: None,
            bearers: vec![("data.test".into(), Some(8443), "given".into())],
            earthdata: Some("nasa".into()),
            passwords: ["typed.test", "login.test"].map(|it| (it.into(), "word".into())).into(),
            netrc_problem: None,
            secrets: Vec::new(),
        };
        for (url, expected) in [
            ("https://urs.earthdata.nasa.gov/oauth", Some("Bearer nasa")),
            ("https://archive.podaac.earthdata.nasa.gov/a.nc", Some("Bearer nasa")),
            ("https://data.lpdaac.earthdatacloud.nasa.gov/a.nc", Some("Bearer nasa")),
            ("http://urs.earthdata.nasa.gov/oauth", None),
            ("https://notearthdata.nasa.gov/", None),
            ("https://earthdata.nasa.gov.test/", None),
            ("https://data.test:8443/", Some("Bearer given")),
            ("https://data.test/", None),
            ("https://more.data.test:8443/", None),
            ("http://typed.test/a", Some("Basic word")),
            ("https://login.test/", Some("Basic word")),
            ("http://login.test/", None),
            ("https://login.test/a?X-Amz-Signature=0", None),
        ] {
            let offered = keyring.authorizations(&Url::parse(url).unwrap());
            assert_eq!(offered, Vec::from_iter(expected.map(HeaderValue::from_static)), "{url}");
        }
    }
}
