//! The lines of Python that open references. Credentials come from the reader's environment.

use super::ReferenceForm;
use crate::store::{RemoteOptions, anywhere, redact};

/// References, and how we have reached them and their files.
pub(crate) struct Opening<'a> {
    pub form: ReferenceForm,
    pub location: &'a str,
    pub own: &'a RemoteOptions,
    pub sources: &'a RemoteOptions,
    /// In a repository: the branch, and the prefixes of the virtual chunk containers.
    pub branch: &'a str,
    pub containers: Vec<String>,
    /// The location of a file that was pointed into before this command.
    pub earlier: Option<&'a String>,
}

/// `text` as Python spells it, which is as JSON does.
fn quoted(text: &str) -> String {
    serde_json::Value::from(text).to_string()
}

fn scheme(location: &str) -> Option<&str> {
    Some(location.split_once("://")?.0)
}

/// The keywords with which fsspec reaches a bucket as we did, if it needs any.
fn fsspec_options(scheme: &str, remote: &RemoteOptions) -> Option<String> {
    let anonymous = if scheme == "gs" { "\"token\": \"anon\"" } else { "\"anon\": True" };
    let endpoint = remote.endpoint.as_ref().map(|it| format!("\"endpoint_url\": {}", quoted(&redact(it))));
    let keywords: Vec<_> =
        remote.anonymous.then(|| anonymous.to_owned()).into_iter().chain(endpoint).collect();
    (!["file", "http", "https"].contains(&scheme) && !keywords.is_empty())
        .then(|| format!("{{{}}}", keywords.join(", ")))
}

fn icechunk_login(remote: &RemoteOptions) -> &'static str {
    if remote.anonymous { "anonymous=True" } else { "from_env=True" }
}

impl<'a> Opening<'a> {
    /// For references without containers or earlier files.
    pub fn new(
        form: ReferenceForm,
        location: &'a str,
        own: &'a RemoteOptions,
        sources: &'a RemoteOptions,
    ) -> Self {
        Self { form, location, own, sources, branch: "", containers: Vec::new(), earlier: None }
    }

    /// For references into the files at these locations.
    pub(super) fn lines<'f>(&self, mut files: impl Iterator<Item = &'f str>) -> String {
        let location = anywhere(self.location).unwrap_or_else(|_| self.location.into());
        match self.form {
            ReferenceForm::Icechunk => self.icechunk(&location),
            _ => self.kerchunk(&location, files.find_map(scheme)),
        }
    }

    fn kerchunk(&self, location: &str, protocol: Option<&str>) -> String {
        let mut options = Vec::new();
        // To guess the protocol, fsspec would go through the files of rows, which fails where there are groups.
        if let Some(protocol) = protocol.or((self.form == ReferenceForm::Parquet).then_some("file")) {
            options.push(format!("\"remote_protocol\": {}", quoted(protocol)));
            options
                .extend(fsspec_options(protocol, self.sources).map(|it| format!("\"remote_options\": {it}")));
        }
        let target = scheme(location).and_then(|it| fsspec_options(it, self.own));
        options.extend(target.map(|it| format!("\"target_options\": {it}")));
        let options = (!options.is_empty()).then(|| format!(", storage_options={{{}}}", options.join(", ")));
        let (location, options) = (quoted(location), options.unwrap_or_default());
        format!("import xarray as xr\nds = xr.open_dataset({location}, engine=\"kerchunk\"{options})")
    }

    fn icechunk(&self, location: &str) -> String {
        let access = |prefix: &String| {
            let credentials = match scheme(prefix) {
                Some("file") => "icechunk.credentials.LocalFileSystemAccess".into(),
                Some("http" | "https") => "icechunk.credentials.HttpAccess".into(),
                _ => format!("icechunk.s3_credentials({})", icechunk_login(self.sources)),
            };
            format!("{}: {credentials}", quoted(prefix))
        };
        let access = self.containers.iter().map(access).collect::<Vec<_>>().join(", ");
        [
            "import icechunk, xarray as xr".into(),
            format!("storage = icechunk.{}", self.storage(location)),
            format!("access = icechunk.containers_credentials({{{access}}})"),
            "repo = icechunk.Repository.open(storage, authorize_virtual_chunk_access=access)".into(),
            format!(
                "ds = xr.open_zarr(repo.readonly_session({}).store, consolidated=False)",
                quoted(self.branch)
            ),
        ]
        .join("\n")
    }

    fn storage(&self, location: &str) -> String {
        let Some((scheme, rest)) = location.split_once("://") else {
            return format!("local_filesystem_storage({})", quoted(location));
        };
        let (bucket, prefix) = rest.split_once('/').unwrap_or((rest, ""));
        let place = format!("{}, prefix={}, {}", quoted(bucket), quoted(prefix), icechunk_login(self.own));
        let (endpoint, region) = self.own.s3_server();
        let server = endpoint.map(|url| {
            let plain = if url.starts_with("http:") { ", allow_http=True" } else { "" };
            format!(", endpoint_url={}, force_path_style=True{plain}", quoted(&url))
        });
        match scheme {
            "gs" => format!("gcs_storage(bucket={place})"),
            "az" => format!("azure_storage(account=input(\"Storage account: \"), container={place})"),
            _ => format!(
                "s3_storage(bucket={place}, region={}{})",
                quoted(&region),
                server.unwrap_or_default()
            ),
        }
    }
}
