//! The `zarrsmith` command. Each subcommand turns words into a request of the library, and its report into text.

mod commands;
mod flags;
mod help;
mod print;

use std::ffi::OsString;

use clap::{CommandFactory, FromArgMatches, Parser, Subcommand};
use commands::{
    advise, append, bench, convert, diff, finish, inspect, log, manifest, plan, reset, run, sync, update,
    verify,
};
use print::output::{self, Output, Status};
use zarrsmith_converter::{Error, ErrorReport, Result, redact};

const EXAMPLES: &str = "\
Examples:
  zarrsmith inspect sst.nc
  zarrsmith advise sst.nc --mix timeseries=3,map=1
  zarrsmith convert sst.nc sst.zarr --chunks time=120,lat=10,lon=10 --verify
  zarrsmith convert 'days/*.nc' s3://bucket/cube.zarr --shards auto --memory 2GB

`zarrsmith COMMAND -h` shows a command's common options, and `--help` all of them.
Exit status: 0 done or equal, 1 failed or different, 2 wrong usage.";

/// Convert HDF5 and NetCDF files to Zarr: exactly, quickly and within a memory budget.
#[derive(Parser)]
#[command(name = "zarrsmith", version, after_help = EXAMPLES, max_term_width = 110)]
struct Cli {
    #[command(subcommand)]
    command: Command,
    /// Print one JSON document on stdout
    #[arg(long, global = true, help_heading = "Output")]
    json: bool,
    /// Print only errors, and warnings of what was lost
    #[arg(long, short, global = true, help_heading = "Output")]
    quiet: bool,
}

#[derive(Subcommand)]
enum Command {
    Inspect(inspect::Args),
    Advise(advise::Args),
    Convert(convert::Args),
    Verify(verify::Args),
    Append(append::Args),
    Update(update::Args),
    Log(log::Args),
    Reset(reset::Args),
    Diff(diff::Args),
    Sync(sync::Args),
    Manifest(manifest::Args),
    Bench(bench::Args),
    Plan(plan::Args),
    Run(run::Args),
    Finish(finish::Args),
    /// Print a script that completes commands and options in a shell
    #[command(after_help = "Example:\n  source <(zarrsmith completions bash)")]
    Completions {
        shell: clap_complete::Shell,
    },
}

fn run(command: Command, output: &Output) -> Result<Status> {
    match command {
        Command::Inspect(args) => inspect::run(args, output),
        Command::Convert(args) => convert::run(args, output),
        Command::Verify(args) => verify::run(args, output),
        Command::Manifest(args) => manifest::run(args, output),
        Command::Append(args) => append::run(args, output),
        Command::Update(args) => update::run(args, output),
        Command::Advise(args) => advise::run(args, output),
        Command::Bench(args) => bench::run(args, output),
        Command::Log(args) => log::run(args, output),
        Command::Reset(args) => reset::run(args, output),
        Command::Diff(args) => diff::run(args, output),
        Command::Sync(args) => sync::run(args, output),
        Command::Plan(args) => plan::run(args, output),
        Command::Run(args) => run::run(args, output),
        Command::Finish(args) => finish::run(args, output),
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "zarrsmith", &mut script);
            let script = String::from_utf8_lossy(&script).into_owned();
            output.answer(&serde_json::json!({ "script": script }), || script.clone())?;
            Ok(Status::Done)
        }
    }
}

/// Runs a command line, whose first word is the program, as the whole work of this process. Gives the exit status.
pub fn main(words: Vec<OsString>) -> u8 {
    let cli = match parse(&words).map_err(without_secrets) {
        Ok(cli) => cli,
        Err(error) => {
            if error.use_stderr() && words.iter().any(|word| word == "--json") {
                let usage = Error::Usage(error.to_string().trim().into());
                let _ = output::print_json(&ErrorReport::from(&usage));
            }
            let _ = error.print();
            return error.exit_code() as u8;
        }
    };
    let output = Output::new(words, cli.json, cli.quiet);
    run(cli.command, &output).unwrap_or_else(|error| output.fail(&error)) as u8
}

fn parse(words: &[OsString]) -> Result<Cli, clap::Error> {
    let cli =
        if words.iter().any(|word| word == "-h") { help::brief(Cli::command()) } else { Cli::command() };
    Cli::from_arg_matches(&cli.try_get_matches_from(words)?)
}

/// clap quotes the argument at fault, which may be a URL with a secret.
fn without_secrets(error: clap::Error) -> clap::Error {
    let message = redact(&error.to_string());
    if message == error.to_string() {
        return error;
    }
    clap::Error::raw(error.kind(), message.trim_start_matches("error: "))
}
