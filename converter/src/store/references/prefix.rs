//! Files that are read in one place and served from another.

use std::str::FromStr;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};

use crate::store::{is_url, local_path, redact, resolved};
use crate::{Error, Result};

/// What a URL's path must escape. S3 reads a bare `+` as a space.
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'/').remove(b'-').remove(b'.').remove(b'_').remove(b'~');

/// `OLD=NEW`: the files below one folder or URL are referred to below another.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PrefixChange {
    old: String,
    new: String,
}

/// Whether `location` is on a web server. Only there is a path escaped: the keys of a bucket are taken as typed.
pub fn is_web(location: &str) -> bool {
    location.starts_with("http://") || location.starts_with("https://")
}

pub fn escaped(path: &str) -> String {
    utf8_percent_encode(path, ESCAPED).to_string()
}

pub fn unescaped(path: &str) -> String {
    percent_decode_str(path).decode_utf8_lossy().into_owned()
}

/// One spelling of a folder or a URL, as stamps have it: without secrets, links, `..` or a slash at its end.
pub(super) fn normalised(location: &str) -> Result<String> {
    let location = location.strip_prefix("file://").unwrap_or(location);
    let whole = match location.trim().split_once("://").filter(|_| is_url(location)) {
        Some((scheme, rest)) => {
            let url = format!("{}://{rest}", scheme.to_lowercase().replace("gcs", "gs"));
            match url::Url::parse(&url).ok().filter(|_| is_web(&url)) {
                Some(url) => format!("{}{}", url.origin().ascii_serialization(), url.path()),
                None => redact(&url),
            }
        }
        None => resolved(&local_path(location)?).map_err(Error::io("find", location))?.display().to_string(),
    };
    Ok(whole.trim_end_matches('/').to_owned())
}

/// The part of `location` after `folder`, with its slash, if it is that folder or lies in it.
pub(super) fn below<'a>(location: &'a str, folder: &str) -> Option<&'a str> {
    location.strip_prefix(folder).filter(|rest| rest.is_empty() || rest.starts_with('/'))
}

fn moved(location: &str, from: &str, to: &str) -> Option<String> {
    let rest = below(location, from)?;
    Some(match (is_web(from), is_web(to)) {
        (false, true) => format!("{to}{}", escaped(rest)),
        (true, false) => format!("{to}{}", unescaped(rest)),
        _ => format!("{to}{rest}"),
    })
}

impl PrefixChange {
    /// Where the file at `location` is served, if it lies below the old prefix.
    pub fn apply(&self, location: &str) -> Option<String> {
        moved(location, &self.old, &self.new)
    }

    /// The reverse of [`Self::apply`].
    pub fn undo(&self, location: &str) -> Option<String> {
        moved(location, &self.new, &self.old)
    }

    /// The old prefix, as locations are compared with it.
    pub fn old(&self) -> &str {
        &self.old
    }
}

impl FromStr for PrefixChange {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        // A folder's name can hold the sign too, as in year=2020, so the one before a URL or a root is preferred.
        let starts_location = |at: &usize| is_url(&text[at + 1..]) || text[at + 1..].starts_with('/');
        let signs = || text.match_indices('=').map(|(at, _)| at);
        let at = signs().find(starts_location).or_else(|| signs().next());
        let pair =
            at.map(|at| (&text[..at], &text[at + 1..])).filter(|it| !it.0.is_empty() && !it.1.is_empty());
        let Some((old, new)) = pair else {
            return Err(Error::Usage("give OLD=NEW, as in /data=https://example.org/data".into()));
        };
        if is_url(new) && (redact(new) != new || new.contains('?')) {
            return Err(Error::Usage(
                "a reference holds no password or query. Leave that out of the URL".into(),
            ));
        }
        // A folder of another machine must not be resolved through the links of this one.
        let new = if new.starts_with('/') { new.trim_end_matches('/').to_owned() } else { normalised(new)? };
        Ok(Self { old: normalised(old)?, new })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_prefix_is_whole_names_and_the_rest_is_escaped_for_the_web_alone() {
        let web: PrefixChange = "/no such/year=2020/=HTTPS://host/a%20b/".parse().unwrap();
        let url = web.apply("/no such/year=2020/c d+#.nc").unwrap();
        assert_eq!(url, "https://host/a%20b/c%20d%2B%23.nc");
        assert_eq!(web.undo(&url).unwrap(), "/no such/year=2020/c d+#.nc");
        assert_eq!(web.apply("/no such/year=20201/a.nc"), None);
        let bucket: PrefixChange = "/none=s3://b/year=1".parse().unwrap();
        assert_eq!(bucket.apply("/none/c d.nc").unwrap(), "s3://b/year=1/c d.nc");
        for bad in ["/data", "=x", "/a=https://me:pw@host/a", "/a=https://host/a?sig=1"] {
            assert!(bad.parse::<PrefixChange>().is_err(), "{bad}");
        }
    }
}
