//! Flags that a command repeats in the command line that it suggests.

use clap::parser::ValueSource;
use clap::{ArgMatches, Command, FromArgMatches};

/// A group of options, with the words that would give it again.
pub struct WithWords<T> {
    pub parsed: T,
    pub words: Vec<String>,
}

impl<T: clap::Args> FromArgMatches for WithWords<T> {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        let mut words = Vec::new();
        for option in T::augment_args(Command::new("")).get_arguments() {
            let id = option.get_id().as_str();
            let (Some(long), Some(ValueSource::CommandLine)) = (option.get_long(), matches.value_source(id))
            else {
                continue;
            };
            for value in matches.get_raw(id).into_iter().flatten().map(|value| value.to_string_lossy()) {
                match option.get_action().takes_values() {
                    true if value.starts_with('-') => words.push(format!("--{long}={value}")),
                    true => words.extend([format!("--{long}"), value.into()]),
                    false => words.push(format!("--{long}")),
                }
            }
        }
        Ok(Self { parsed: T::from_arg_matches(matches)?, words })
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        Self::from_arg_matches(matches).map(|new| *self = new)
    }
}

impl<T: clap::Args> clap::Args for WithWords<T> {
    fn augment_args(command: Command) -> Command {
        T::augment_args(command)
    }

    fn augment_args_for_update(command: Command) -> Command {
        T::augment_args_for_update(command)
    }
}
