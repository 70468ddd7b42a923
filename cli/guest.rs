//! Runs a subcommand inside another program, which gets its JSON document, its warnings and its progress.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::ffi::OsString;
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Mutex};

use clap::{CommandFactory, Parser};
use zarrsmith_converter::lock;
use zarrsmith_converter::store::redact;
use zarrsmith_converter::{Error, Observer};

use crate::Cli;
use crate::print::output::Output;

/// What the calling program adds to the options. It is no part of the command line, which reports repeat.
#[derive(Clone, Default)]
pub struct Host {
    /// Credentials and settings, in place of environment variables of these names.
    pub variables: BTreeMap<String, String>,
    /// Its own memory, which `--memory` does not cover.
    pub resident_bytes: u64,
    /// Set to stop the opening of sources, which no observer follows.
    pub cancelled: Arc<AtomicBool>,
}

thread_local! {
    /// Set while a command line is parsed, since clap can pass nothing to the groups of options.
    static CURRENT: RefCell<Host> = RefCell::default();
}

impl Host {
    pub(crate) fn current() -> Self {
        CURRENT.with_borrow(Self::clone)
    }
}

/// Where an [`Output`] leaves what it would print.
pub(crate) struct Guest {
    pub observer: Arc<dyn Observer + Send>,
    pub document: Mutex<String>,
    pub warnings: Mutex<Vec<String>>,
}

/// Why a [`call`] failed.
#[derive(Debug)]
pub struct Failure {
    /// Without secrets.
    pub message: String,
    /// None if it is not the converter's.
    pub cause: Option<Error>,
}

/// Runs a command line without printing, and gives its JSON document and its warnings.
pub fn call(
    words: Vec<OsString>,
    host: Host,
    observer: Arc<dyn Observer + Send>,
) -> Result<(String, Vec<String>), Failure> {
    CURRENT.set(host);
    let parsed = Cli::try_parse_from(&words);
    CURRENT.take();
    let cli = parsed.map_err(|error| {
        // The rest is the usage of the command.
        let text = redact(&error.to_string());
        let message = text.split("\n\n").next().unwrap_or_default().trim_start_matches("error: ").to_owned();
        Failure { cause: Some(Error::Usage(message.clone())), message }
    })?;
    let guest = Arc::new(Guest { observer, document: Mutex::default(), warnings: Mutex::default() });
    crate::run(cli.command, &Output::for_guest(words, guest.clone()))
        .map_err(|error| Failure { message: redact(&error.to_string()), cause: error.downcast().ok() })?;
    Ok((std::mem::take(&mut lock(&guest.document)), std::mem::take(&mut lock(&guest.warnings))))
}

/// The long options of a subcommand, each with whether it takes a value.
pub fn options_of(subcommand: &str) -> BTreeMap<String, bool> {
    let command = Cli::command();
    let options = command.find_subcommand(subcommand).into_iter().flat_map(clap::Command::get_arguments);
    options.filter_map(|it| Some((it.get_long()?.to_owned(), it.get_action().takes_values()))).collect()
}
