//! The flags that say how URLs are reached.

use serde::Serialize;

const HEADING: &str = "Object storage and web servers";

/// For a subcommand that reads and writes stores only.
#[derive(clap::Args, Serialize)]
#[command(next_help_heading = HEADING)]
pub struct BucketArgs {
    /// A server that takes the cloud's place, as in http://localhost:9000
    #[arg(long, value_name = "URL")]
    endpoint: Option<String>,
    /// Send no credentials, for public data
    #[arg(long)]
    anonymous: bool,
    /// The AWS profile to use. Other logins come from AWS_*, GOOGLE_* and AZURE_* variables, and from .netrc
    /// [default: AWS_PROFILE]
    #[arg(long, value_name = "NAME")]
    profile: Option<String>,
    /// Send the token in this environment variable to this web server. Repeatable
    #[arg(long, value_name = "HOST=VARIABLE")]
    bearer: Vec<String>,
    /// --endpoint for the sources alone, or for the first of two stores
    #[arg(long, value_name = "URL")]
    source_endpoint: Option<String>,
    /// --anonymous for the sources alone, or for the first of two stores
    #[arg(long)]
    source_anonymous: bool,
    /// --profile for the sources alone, or for the first of two stores
    #[arg(long, value_name = "NAME")]
    source_profile: Option<String>,
    /// Read a source's chunks that are refused with 403 as absent. For buckets that you may read in full, but not
    /// list
    #[arg(long)]
    forbidden_is_absent: bool,
    /// Without other credentials, use the role of the cloud machine that this runs on
    #[arg(long)]
    machine_identity: bool,
    /// Requests under way at once, to each bucket [default: 64]
    #[arg(long, value_name = "N")]
    max_requests: Option<String>,
    /// How often to repeat a request after a fault that may pass [default: 8]
    #[arg(long, value_name = "N")]
    retries: Option<String>,
}

/// For a subcommand that also has files as sources.
#[derive(clap::Args, Serialize)]
#[command(next_help_heading = HEADING)]
pub struct RemoteArgs {
    #[command(flatten)]
    #[serde(flatten)]
    buckets: BucketArgs,
    /// Disk space for copies of remote and unpacked files, and for fetched ranges [default: half of what is free]
    #[arg(long, value_name = "SIZE")]
    download_cache: Option<String>,
}
