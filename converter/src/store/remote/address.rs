//! URLs, and the secrets that people put in them.

use object_store::path::Path;
use url::Url;

use crate::{Error, Result};

/// The kinds of server.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Service {
    S3,
    Google,
    Azure,
    Web,
}

/// All of a URL that decides how to connect. It may hold secrets.
#[derive(Clone, PartialEq, Eq)]
pub struct Root {
    pub service: Service,
    /// A bucket, or the URL of a web server.
    pub name: String,
    /// An Azure shared access signature.
    pub signature: Option<String>,
}

/// A URL, taken apart.
pub struct Address {
    pub root: Root,
    /// Where the URL points below its root, without a slash at either end.
    pub path: String,
    /// The URL for messages and records: without secrets, and without a slash at its end.
    pub shown: String,
}

/// Whether `location` is a URL and not a path.
pub fn is_url(location: &str) -> bool {
    let is_scheme = |text: &str| text.len() > 1 && text.chars().all(|it| it.is_ascii_alphanumeric());
    location.trim_start().split_once("://").is_some_and(|(scheme, _)| is_scheme(scheme))
}

/// `text` without the user, password and query of any URL in it.
pub fn redact(text: &str) -> String {
    let redact_word = |word: &str| {
        let Some((scheme, rest)) = word.split_once("://") else { return word.to_owned() };
        let url = rest.trim_end_matches(|it: char| it.is_whitespace() || "\"'`,:;.)".contains(it));
        format!("{scheme}://{}{}", split_query(without_user(url)).0, &rest[url.len()..])
    };
    text.split_inclusive(char::is_whitespace).map(redact_word).collect()
}

/// Secret keys hold slashes, so one that was pasted in unescaped ends only at the last `@`.
fn without_user(url: &str) -> &str {
    let authority = url.split(['/', '?']).next().unwrap_or(url);
    let port = authority.rsplit(']').next().and_then(|it| it.split_once(':')).map(|(_, port)| port);
    let end = match authority.rfind('@') {
        None if port.is_some_and(|it| it.parse::<u16>().is_err()) => url.rfind('@'),
        end => end,
    };
    end.map_or(url, |end| &url[end + 1..])
}

/// A `?` starts a query if a name and `=` follow it. Any other is a wildcard.
fn split_query(url: &str) -> (&str, Option<&str>) {
    let is_name = |name: &str| name.chars().all(|it| it.is_ascii_alphanumeric() || "_-.&%".contains(it));
    let is_query = |start: &usize| url[start + 1..].split_once('=').is_some_and(|(name, _)| is_name(name));
    match url.match_indices('?').map(|(start, _)| start).find(is_query) {
        Some(start) => (&url[..start], Some(&url[start + 1..])),
        None => (url, None),
    }
}

impl Address {
    pub fn parse(location: &str) -> Result<Self> {
        let (scheme, rest) = location.trim().split_once("://").unwrap_or(("", location));
        // One spelling, so that URLs can be compared.
        let scheme = scheme.to_lowercase().replace("gcs", "gs");
        let shown = format!("{scheme}://{}", split_query(without_user(rest)).0.trim_end_matches('/'));
        let parsed = match scheme.as_str() {
            "s3" => Self::in_bucket(Service::S3, rest, &shown),
            "gs" => Self::in_bucket(Service::Google, rest, &shown),
            "az" => Self::in_bucket(Service::Azure, rest, &shown),
            "http" | "https" => Self::on_web(location.trim()),
            _ => Err("give a path, or a URL that starts with s3://, gs://, az:// or https://"),
        };
        parsed.map_err(|problem| Error::Usage(format!("{shown}: {problem}.")))
    }

    /// As in the clouds' own tools, the key is taken as it is typed, without decoding.
    fn in_bucket(service: Service, rest: &str, shown: &str) -> Result<Self, &'static str> {
        let (url, signature) = split_query(rest);
        if without_user(rest) != rest || (signature.is_some() && service != Service::Azure) {
            return Err("credentials go in environment variables, not in this kind of URL");
        }
        let (bucket, path) = url.split_once('/').unwrap_or((url, ""));
        if bucket.is_empty() || !bucket.chars().all(|it| it.is_ascii_alphanumeric() || "-_.$".contains(it)) {
            return Err("the URL must start with the name of a bucket");
        }
        let path = Path::parse(path.trim_end_matches('/')).ok().filter(|_| !path.starts_with('/'));
        let path = path.ok_or("a key may not hold //, a part that is . or .., or a control character")?;
        let root = Root { service, name: bucket.into(), signature: signature.map(Into::into) };
        Ok(Self { root, path: path.into(), shown: shown.into() })
    }

    fn on_web(location: &str) -> Result<Self, &'static str> {
        let mut url = Url::parse(location).map_err(|_| "this is no valid URL")?;
        url.set_fragment(None);
        url.set_path(url.clone().path().trim_end_matches('/'));
        let shown = format!("{}{}", url.origin().ascii_serialization(), url.path().trim_end_matches('/'));
        // A signature covers the path as it is spelled, so a URL with a query is sent as it is. So is an escaped slash.
        let is_plain = url.query().is_none() && !url.path().to_lowercase().contains("%2f");
        let path = Path::from_url_path(url.path()).ok().filter(|_| is_plain);
        if path.is_some() {
            url.set_path("");
        }
        let root = Root { service: Service::Web, name: url.into(), signature: None };
        Ok(Self { root, path: path.unwrap_or_default().into(), shown })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn secrets_are_cut_from_text() {
        for (text, expected) in [
            ("read https://me:pw@host/a?sig=x&se=y: gone.", "read https://host/a: gone."),
            ("'s3://KEY:se/cr+et@bucket/a'", "'s3://bucket/a'"),
            ("az://box/a.zarr?sv=2020&sig=a%2Fb", "az://box/a.zarr"),
            ("http://host:8080/me@home/a", "http://host:8080/me@home/a"),
            ("http://[::1]:80/me@home", "http://[::1]:80/me@home"),
            ("s3://b/year=20??/day=*/a?.nc", "s3://b/year=20??/day=*/a?.nc"),
            ("Did you mean a@b?x=1", "Did you mean a@b?x=1"),
        ] {
            assert_eq!(redact(text), expected);
        }
    }

    #[test]
    fn urls_are_taken_apart() {
        for (url, root, path, shown) in [
            (" S3://b/a%20b/c d/ ", "b", "a%20b/c d", "s3://b/a%20b/c d"),
            ("gs://b", "b", "", "gs://b"),
            ("https://u:p@h/a%20b/#top", "https://u:p@h/", "a b", "https://h/a%20b"),
            ("https://h/a%3Db?token", "https://h/a%3Db?token", "", "https://h/a%3Db"),
        ] {
            let address = Address::parse(url).unwrap();
            assert_eq!((&*address.root.name, &*address.path, &*address.shown), (root, path, shown));
        }
    }

    #[test]
    fn bad_urls_are_refused_without_their_secrets() {
        for url in [
            "s3://k:hush/h@b/a",
            "s3://b/a?X-Sig=hush",
            "ftp://u:hush@h/a",
            "s3:///a",
            "s3://b/a//c",
            "s3://b/../a",
        ] {
            let refusal = Address::parse(url).err().unwrap();
            assert!(matches!(&refusal, Error::Usage(message) if !message.contains("hush")), "{refusal}");
        }
    }
}
