//! The flags that describe a commit to an Icechunk repository.

use serde::Serialize;

#[derive(clap::Args, Serialize)]
#[command(next_help_heading = "Icechunk")]
pub struct CommitArgs {
    /// The branch of a repository to commit to [default: main]
    #[arg(long, value_name = "NAME")]
    branch: Option<String>,
    /// The commit's message [default: it names the sources]
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    message: Option<String>,
}
