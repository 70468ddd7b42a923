//! The options that say how URLs are reached.

use zarrsmith_converter::parse_size;
use zarrsmith_converter::source::OpenOptions;
use zarrsmith_converter::store::RemoteOptions;

use crate::guest::Host;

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
    #[arg(long, value_name = "N", default_value_t = RemoteOptions::MOST_REQUESTS as u16)]
    #[arg(value_parser = clap::value_parser!(u16).range(1..=RemoteOptions::MOST_REQUESTS as i64))]
    max_requests: u16,
    /// How often to repeat a request after a fault that may pass
    #[arg(long, value_name = "N", default_value_t = RemoteOptions::RETRIES)]
    retries: u32,
    #[arg(skip = Host::current())]
    host: Host,
}

/// For one that also has files as sources.
#[derive(clap::Args)]
#[command(next_help_heading = HEADING)]
pub struct RemoteArgs {
    #[command(flatten)]
    pub buckets: BucketArgs,
    /// Disk space for keeping copies of remote NetCDF and HDF5 files [default: half of what is free]
    #[arg(long, value_name = "SIZE", value_parser = parse_size)]
    download_cache: Option<u64>,
}

impl BucketArgs {
    /// For the destination.
    pub fn options(&self) -> RemoteOptions {
        RemoteOptions {
            endpoint: self.endpoint.clone(),
            anonymous: self.anonymous,
            machine_identity: self.machine_identity,
            most_requests: self.max_requests.into(),
            retries: self.retries,
            variables: self.host.variables.clone(),
        }
    }

    /// For the sources.
    pub fn source_options(&self) -> RemoteOptions {
        RemoteOptions {
            endpoint: self.source_endpoint.clone().or(self.endpoint.clone()),
            anonymous: self.source_anonymous || self.anonymous,
            ..self.options()
        }
    }
}

impl RemoteArgs {
    pub fn for_sources(&self) -> OpenOptions {
        OpenOptions {
            remote: self.buckets.source_options(),
            download_cache: self.download_cache,
            cancelled: self.buckets.host.cancelled.clone(),
            ..OpenOptions::default()
        }
    }
}
