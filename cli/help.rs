//! `-h`: a command's common options on one screen. `--help` shows them all.

use clap::{Arg, Command};

/// The options that `-h` shows, in its order. A command that is not here shows all of its own.
const COMMON: &[(&str, &str)] = &[
    ("inspect", "attributes vars sel concat label anonymous json"),
    (
        "convert",
        "chunks shards codec zarr-format vars sel concat label icechunk virtual memory verify dry-run resume overwrite",
    ),
    ("verify", "vars memory anonymous json"),
    ("append", "replace dry-run vars drop concat memory quiet"),
    ("update", "region dry-run vars memory quiet"),
    ("log", "at anonymous json"),
    ("reset", "to branch"),
    ("manifest", "hash overwrite json"),
    ("bench", "out var layout workload client storage codec with-source"),
    ("advise", "mix var client storage max-objects"),
    ("plan", "out parts slurm memory threads chunks shards dry-run resume overwrite"),
    ("diff", "at anonymous json"),
    ("sync", "dry-run verify overwrite endpoint json"),
];
const MOST_EXAMPLES: usize = 2;

/// `cli` with the short help of each subcommand. It parses as before.
pub fn brief(mut cli: Command) -> Command {
    // This hands the global options down to the subcommands.
    cli.build();
    COMMON.iter().fold(cli, |cli, (name, common)| cli.mut_subcommand(name, |it| shortened(it, common)))
}

fn shortened(command: Command, common: &str) -> Command {
    let notes = command.get_after_help().map(ToString::to_string).unwrap_or_default();
    let examples: Vec<_> = notes.lines().take_while(|it| !it.is_empty()).take(1 + MOST_EXAMPLES).collect();
    let ending = format!(
        "{}\n\n`zarrsmith {} --help` explains every option.",
        examples.join("\n"),
        command.get_name()
    );
    command.after_help(ending).mut_args(|arg| {
        match arg.get_long().map(|long| common.split(' ').position(|it| it == long)) {
            None => first_sentence(arg),
            Some(Some(place)) => first_sentence(arg).help_heading(None).display_order(place),
            Some(None) => arg.hide(true),
        }
    })
}

fn first_sentence(arg: Arg) -> Arg {
    let help = arg.get_help().map(ToString::to_string).unwrap_or_default();
    arg.help(help.split(". ").next().unwrap_or_default().to_owned())
}
