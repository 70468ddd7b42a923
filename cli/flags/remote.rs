//! The options that say how URLs are reached.

use zarrsmith_converter::{BucketOptions, RemoteOptions, parse_size};

const HEADING: &str = "Object storage (credentials come from AWS_*, GOOGLE_* and AZURE_* variables)";

/// For a subcommand that reads and writes stores only.
#[derive(clap::Args)]
#[command(next_help_heading = HEADING)]
pub struct BucketArgs {
    /// A server that takes the cloud's place, as http://localhost:9000
    #[arg(long, value_name = "URL")]
    endpoint: Option<String>,
    /// Send no credentials, for public data
    #[arg(long)]
    anonymous: bool,
    /// --endpoint for the sources alone
    #[arg(long, value_name = "URL")]
    source_endpoint: Option<String>,
    /// --anonymous for the sources alone
    #[arg(long)]
    source_anonymous: bool,
    /// Without other credentials, use the role of the cloud machine that this runs on
    #[arg(long)]
    machine_identity: bool,
    /// Requests under way at once, to each bucket
    #[arg(long, value_name = "N", default_value_t = RemoteOptions::MOST_REQUESTS)]
    max_requests: usize,
    /// How often to repeat a request after a fault that may pass
    #[arg(long, value_name = "N", default_value_t = RemoteOptions::RETRIES)]
    retries: u32,
}

/// For a subcommand that also has files as sources.
#[derive(clap::Args)]
#[command(next_help_heading = HEADING)]
pub struct RemoteArgs {
    #[command(flatten)]
    pub buckets: BucketArgs,
    /// Disk space for copies of remote and unpacked files [default: half of what is free]
    #[arg(long, value_name = "SIZE", value_parser = parse_size)]
    pub download_cache: Option<u64>,
}

impl BucketArgs {
    pub fn options(&self) -> BucketOptions {
        BucketOptions {
            endpoint: self.endpoint.clone(),
            anonymous: self.anonymous,
            source_endpoint: self.source_endpoint.clone(),
            source_anonymous: self.source_anonymous,
            machine_identity: self.machine_identity,
            max_requests: Some(self.max_requests),
            retries: Some(self.retries),
        }
    }
}
